"""The folder of a `wm test-gui` run: whose it is, and what happens when the code has changed."""

import logging
import os
from itertools import count
from pathlib import Path
from typing import Any

from wm import files
from wm.errors import BadInput, DamagedFile
from wm.gui.application import Application
from wm.gui.own_folders import RUN_MARKER
from wm.gui.steps import printable
from wm.gui.tester import evidence

log = logging.getLogger(__name__)

MARKER = RUN_MARKER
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
    if not _is_marker(marker):
        raise BadInput(f"{folder / MARKER} is damaged; {advice}")
    files.check_format(folder / MARKER, marker["format"])
    for key in options.keys() & _OPTIONS.keys():
        if marker.get(key) != options[key]:
            was = f"{_OPTIONS[key]} {marker.get(key)}"
            raise BadInput(f"{folder} holds a run with {was}, not {options[key]}; {advice}")
    return marker


def _is_marker(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("format"), int)):
        return False
    logs = value.get("logs", [])
    named = isinstance(logs, list) and all(isinstance(name, str) for name in logs)
    return named and isinstance(value.get("files"), dict | None)


def earlier_findings(folder: Path) -> list[Path]:
    """Of the runs that were set aside, the latest file for each crash."""
    paths = sorted(folder.glob(f"{SET_ASIDE}/*/{FINDINGS}/*.json"))
    return list({path.name: path for path in paths}.values())


def claim(folder: Path, options: dict[str, Any], app: Application) -> None:
    """Mark the folder. A run on other code, other files or with other access is set aside."""
    before = check(folder, options)
    state = evidence.state(app.inputs, folder)
    logs = sorted({*(before or {}).get("logs", []), *evidence.own_output(state or {})})
    apart = {*logs, *map(os.path.relpath, app.files)}
    marker = {
        "format": files.FORMAT,
        **options,
        "code": files.digest([files.file_digest(Path(file)) for file in sorted(app.files)]),
        "options": app.access.options(),
        "logs": logs,
        "files": state and {name: state[name] for name in sorted(state.keys() - apart)},
    }
    if before is not None and (change := _change(before, marker)):
        places = (folder / SET_ASIDE / f"{number:04d}" for number in count())
        aside = next(place for place in places if not place.exists())
        with files.writing(aside):
            aside.mkdir(parents=True)
            for name in (JOURNAL, FINDINGS, RESULTS, REPORT, PAGES, COBERTURA, JUNIT):
                if (folder / name).exists():
                    (folder / name).rename(aside / name)
        log.info("%s, so the test begins again. The last one is in %s", printable(change), aside)
    files.write_json(folder / MARKER, marker)


def _change(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    """Why the stored steps say nothing about the application as it is now, if that is so."""
    if before.get("code") != now["code"]:
        return "The code has changed"
    if before.get("options", []) != now["options"]:
        return "What the application may reach has changed"
    known = before.get("files", {})
    if known is None or now["files"] is None:
        return (
            f"The application's folder has over {evidence.MAX_FILES:,} files, too many to compare"
        )
    known = {name: stamp for name, stamp in known.items() if name not in now["logs"]}
    return evidence.difference(known, now["files"])
