"""The record of a crash: what it holds, how it is read back, and how it is replayed."""

import copy
import json
import os
import shlex
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from wm.errors import BadInput
from wm.gui import steps
from wm.gui.access import CLOSED, Access
from wm.gui.application import Application
from wm.gui.crashes import Crash
from wm.gui.programs import is_script, searching, split
from wm.gui.settings import MAX_TIMEOUT, Settings
from wm.gui.sources import absolute, module_paths

FORMAT = "wm-finding"
VERSION = 2
"""Version 1 has the `clicks` on a factory's window, and version 2 the `steps` in a program."""
WAIT = 0.3
"""Seconds after the last step for a crash in a timer or a thread, unless a finding has `wait`."""

Finding = dict[str, Any]


def describe(
    crash: Crash, route: list[Any], settings: Settings, access: Access = CLOSED
) -> Finding:
    """A crash and all that replaying it takes, ready for JSON. A route is clicks or steps."""
    what = {"format": FORMAT, "version": 2 if isinstance(route[0], dict) else 1, **vars(crash)}
    what[route_key(what)] = copy.deepcopy(route)
    how = json.loads(json.dumps(vars(settings)))  # Tuples become lists, as in a file.
    if access != CLOSED:
        how["options"] = access.options()
    return what | how | {"directory": str(Path.cwd())}


def route_key(finding: Finding) -> str:
    return "steps" if finding["version"] > 1 else "clicks"


def read(path: Path) -> Finding:
    """The finding in a JSON file. Raises BadInput unless it has all that replay needs."""
    try:
        finding = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is damaged or not JSON: {error}") from None
    if not isinstance(finding, dict) or finding.get("format") != FORMAT:
        raise BadInput(f"{path} is not a finding. Those are in a run's findings folder.")
    version = finding.get("version")
    if type(version) is int and version > VERSION:
        formats = f"format {version}; this one reads {VERSION}"
        raise BadInput(f"{path} was written by a newer wm ({formats}).")
    try:
        _check(finding)
    except BadInput as error:
        raise BadInput(f"{path} is damaged: {error}") from None
    return finding


def replay(path: Path, access: Access = CLOSED) -> Finding | None:
    """Play a finding on a fresh application; return the finding that occurs, if any.

    A file opens nothing by itself. Without what was open when it was found, the crash may be out of
    reach and would seem fixed, so that is refused.
    """
    finding = read(path)
    given = {option.partition("=")[0] for option in access.options()} | {"--unconfined"}
    lacking = [each for each in finding.get("options", []) if each.partition("=")[0] not in given]
    if lacking and not access.unconfined:
        options = steps.printable(shlex.join(lacking))
        raise BadInput(f"{path} was found with {options}. Give wm replay the same.")
    checkout, is_program = _checkout(finding, path), finding["version"] > 1
    settings = _relocated(_relocated(_settings(finding), checkout), Path(finding["directory"]))
    others = [Path.cwd(), checkout, finding["directory"], *finding.get("module_folders", [])]
    with searching([checkout] if is_program else [], others):
        app = Application(settings, checkout if is_program else None, access)
    with closing(app):
        return play(app, finding)[0]


def play(app: Application, finding: Finding) -> tuple[Finding | None, int]:
    """Start anew and take a finding's route. Returns the finding that occurs, and the steps."""
    app.start()
    route, count = finding[route_key(finding)], 0
    for move in route:
        outcome = app.perform(move) if isinstance(move, dict) else app.click(*move)
        count += 1
        if outcome.ended:
            break
    if app.running and finding["version"] > 1:
        outcome = app.wait(finding.get("wait", WAIT))
    crash = outcome.crash
    return describe(crash, route[:count], app.settings, app.access) if crash else None, count


def _checkout(finding: Finding, path: Path) -> Path:
    """The directory with the application: the current one, the run's, or one above the finding."""
    source, recorded, here = split(finding["factory"])[0], Path(finding["directory"]), Path.cwd()
    top = source.partition(".")[0]
    names = [source] if is_script(source) else [f"{top}.py", f"{top}/__init__.py"]
    places = () if Path(source).is_absolute() else (here, recorded, *path.resolve().parents)
    holders = (place for place in places for name in names if os.path.isfile(place / name))  # noqa: PTH113
    if (holder := next(holders, None)) is None:
        return recorded if os.path.isdir(recorded) else here  # noqa: PTH112
    # A module on the search path goes before the copy that another checkout has.
    found = not is_script(source) and top not in sys.stdlib_module_names and module_paths(source)
    return here if found and not found[0].is_relative_to(holder) else holder


def _settings(finding: Finding) -> Settings:
    values = {key: finding.get(key) for key in ("factory", "cover", "size", "timeout")}
    return Settings.checked(**values, program=finding["version"] > 1)


def _check(finding: Finding) -> None:
    if finding.get("version") not in (1, VERSION):
        raise BadInput(f"version must be 1 or {VERSION}")
    for key in ("name", "kind", "traceback", "directory"):
        if not isinstance(finding.get(key), str):
            raise BadInput(f"{key} must be a string")
    for key in ("module_folders", "options"):
        texts = finding.get(key, [])
        if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
            raise BadInput(f"{key} must list strings")
    wait = finding.get("wait", WAIT)
    if not (type(wait) in (int, float) and 0 <= wait <= MAX_TIMEOUT):
        raise BadInput(f"wait must be from 0 to {MAX_TIMEOUT} seconds")
    size = _settings(finding).size
    if size is None:
        raise BadInput("size is missing")
    if finding["version"] > 1:
        if not (isinstance(finding.get("steps"), list) and finding["steps"]):
            raise BadInput("steps must list one or more steps")
        for step in finding["steps"]:
            steps.check(step)
        return
    clicks = finding.get("clicks")
    if not (isinstance(clicks, list) and clicks and all(_inside(click, size) for click in clicks)):
        raise BadInput("clicks must list one or more [x, y] pixels inside the window")


def _inside(click: Any, size: tuple[int, int]) -> bool:
    is_pixel = isinstance(click, list) and [type(value) for value in click] == [int, int]
    return is_pixel and 0 <= click[0] < size[1] and 0 <= click[1] < size[0]


def _relocated(settings: Settings, directory: Path) -> Settings:
    """Relative paths mean the current checkout if it has them, or else the recorded one."""

    def locate(entry: str) -> str:
        here, there = map(os.path.exists, (absolute(entry), directory / entry))
        return str(directory / entry) if there and not here else entry

    source, _ = split(settings.factory)
    located = locate(source) if is_script(source) else source
    factory = located + settings.factory.removeprefix(source)
    return replace(settings, factory=factory, cover=tuple(map(locate, settings.cover)))
