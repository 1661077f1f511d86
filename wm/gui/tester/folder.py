"""The folder of a `wm test-gui` run: whose it is, and what happens when the code has changed."""

import logging
from itertools import count
from pathlib import Path
from typing import Any

from wm import files
from wm.errors import BadInput, DamagedFile

log = logging.getLogger(__name__)

MARKER = "test-gui.json"
JOURNAL = "steps.log"
FINDINGS = "findings"
RESULTS = "results.json"
REPORT = "report.html"
PAGES = "coverage"
COBERTURA = "coverage.xml"
JUNIT = "junit.xml"
SET_ASIDE = "set-aside"
TESTS = "test_findings.py"

_OPTIONS = {"app": "APP", "cover": "--cover", "seed": "--seed", "strategy": "--strategy"}


def check(folder: Path, options: dict[str, Any]) -> dict[str, Any] | None:
    """The marker of the run in this folder, if any. Raises BadInput if it is not this run's."""
    advice = "choose another folder with -o"
    try:
        if not (folder / MARKER).exists():
            ours = {".lock", files.temporary_name(folder / MARKER).name}
            if folder.exists() and any(entry.name not in ours for entry in folder.iterdir()):
                raise BadInput(f"{folder} exists and is not a run of wm test-gui; {advice}")
            return None
        marker = files.read_json(folder / MARKER)
    except OSError as error:
        raise BadInput(f"{folder} cannot be a run folder: {error.strerror}") from None
    except DamagedFile as error:
        raise BadInput(f"{error}; {advice}") from None
    if not (isinstance(marker, dict) and isinstance(marker.get("format"), int)):
        raise BadInput(f"{folder / MARKER} is damaged; {advice}")
    files.check_format(folder / MARKER, marker["format"])
    for key in options.keys() & _OPTIONS.keys():
        if marker.get(key) != options[key]:
            was = f"{_OPTIONS[key]} {marker.get(key)}"
            raise BadInput(f"{folder} holds a run with {was}, not {options[key]}; {advice}")
    return marker


def earlier_findings(folder: Path) -> list[Path]:
    """Of the runs that were set aside, the latest file for each crash."""
    paths = sorted(folder.glob(f"{SET_ASIDE}/*/{FINDINGS}/*.json"))
    return list({path.name: path for path in paths}.values())


def claim(folder: Path, options: dict[str, Any], sources: list[str]) -> None:
    """Mark the folder. A run on other source code is set aside: its line numbers are void."""
    marker = check(folder, options)
    code = files.digest([files.file_digest(Path(file)) for file in sources])
    if marker is not None and marker.get("code") != code:
        places = (folder / SET_ASIDE / f"{number:04d}" for number in count())
        aside = next(place for place in places if not place.exists())
        with files.writing(aside):
            aside.mkdir(parents=True)
            for name in (JOURNAL, FINDINGS, RESULTS, REPORT, PAGES, COBERTURA, JUNIT):
                if (folder / name).exists():
                    (folder / name).rename(aside / name)
        log.info("The code has changed, so the test begins again. The last one is in %s", aside)
    files.write_json(folder / MARKER, {"format": files.FORMAT, **options, "code": code})
