"""Charts and pictures as data URIs, so that the page needs no other file."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

COLOURS = {"real": "#0b6e99", "dream": "#c2571a", "random": "#7a828c", "suggested": "#3d8b5f"}

_STYLE: Any = {"font.size": 9, "lines.linewidth": 1.5, "svg.hashsalt": "wm"}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": "#aab1ba"}
_STYLE |= {"axes.grid": True, "axes.axisbelow": True, "grid.color": "#eceef1"}
_STYLE |= dict.fromkeys(["axes.labelcolor", "xtick.color", "ytick.color"], "#48505a")
_STYLE |= {"legend.frameon": False, "legend.fontsize": 8, "text.parse_math": False}
# Fixed margins halve the time to draw. Longer numbers get a common factor, and so fit them.
_STYLE |= {"figure.subplot.left": 0.21, "figure.subplot.right": 0.96}
_STYLE |= {"figure.subplot.bottom": 0.17, "figure.subplot.top": 0.93}
_STYLE |= {"axes.formatter.limits": (-3, 5)}


@dataclass(frozen=True)
class Panel:
    title: str
    uri: str
    note: str = ""
    pixels: bool = False


def _uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


@contextmanager
def chart(panels: list[Panel], title: str, x: str, y: str = "", note: str = "") -> Iterator[Any]:
    """Draw on the axes that this yields; the finished chart joins `panels`."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.2, 2.7))
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        yield axes
        if axes.get_legend_handles_labels()[0]:
            axes.legend()
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    panels.append(Panel(title, _uri("svg+xml", buffer.getvalue()), note))


def picture(title: str, pixels: np.ndarray, note: str = "") -> Panel:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return Panel(title, _uri("png", buffer.getvalue()), note, pixels=True)
