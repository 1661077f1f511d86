"""Draw a real episode above the dream of the same actions: picture.py RUN FILE."""

import sys

from PIL import Image

from wm.data.pictures import grid
from wm.run.folder import Run
from wm.tools.report.evidence import WARMUP, Evidence

if __name__ == "__main__":
    real, dream = Evidence(Run.open(sys.argv[1])).real_beside_dream()
    shown = slice(WARMUP - 2, WARMUP + 8)
    picture = Image.fromarray(grid([real["image"][shown], dream["image"][shown]]))
    picture.resize((2 * picture.width, 2 * picture.height), Image.Resampling.NEAREST).save(
        sys.argv[2], optimize=True
    )
