"""The record of a crash: what it holds, how it is read back, and how it is replayed."""

import json
import os
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from wm.errors import BadInput
from wm.gui.application import Application
from wm.gui.crashes import Crash
from wm.gui.settings import Settings
from wm.gui.sources import absolute

FORMAT = "wm-finding"
VERSION = 1

Finding = dict[str, Any]


def describe(crash: Crash, clicks: list[list[int]], settings: Settings) -> Finding:
    """A crash and everything that replaying it takes, ready for JSON."""
    what = {"format": FORMAT, "version": VERSION, **vars(crash), "clicks": list(map(list, clicks))}
    how = json.loads(json.dumps(vars(settings)))  # Tuples become lists, as in a file.
    return what | how | {"directory": str(Path.cwd())}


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


def replay(path: Path) -> Finding | None:
    """Play a finding's clicks on a fresh application; return the finding that occurs, if any."""
    finding = read(path)
    settings = _relocated(_settings(finding), Path(finding["directory"]))
    search_path = sys.path[:]
    sys.path += [str(Path.cwd()), finding["directory"], *finding.get("module_folders", [])]
    try:
        app = Application(settings)
    finally:
        sys.path[:] = search_path
    with closing(app):
        app.start()
        for count, click in enumerate(finding["clicks"], 1):
            outcome = app.click(*click)
            if outcome.crash is not None:
                return describe(outcome.crash, finding["clicks"][:count], settings)
            if outcome.ended:
                break
    return None


def _settings(finding: Finding) -> Settings:
    return Settings.checked(*(finding.get(key) for key in ("factory", "cover", "size", "timeout")))


def _check(finding: Finding) -> None:
    if finding.get("version") != VERSION:
        raise BadInput(f"version must be {VERSION}")
    for key in ("name", "kind", "traceback", "directory"):
        if not isinstance(finding.get(key), str):
            raise BadInput(f"{key} must be a string")
    folders = finding.get("module_folders", [])
    if not (isinstance(folders, list) and all(isinstance(folder, str) for folder in folders)):
        raise BadInput("module_folders must list strings")
    size = _settings(finding).size
    if size is None:
        raise BadInput("size is missing")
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

    source, _, name = settings.factory.rpartition(":")
    factory = f"{locate(source)}:{name}" if source.endswith(".py") else settings.factory
    return replace(settings, factory=factory, cover=tuple(map(locate, settings.cover)))
