"""The state of all that an application may have read, so that no result outlives a change to it.

Qt, C code and child processes read where Python cannot see, and a file can matter by being absent.
So every file in the application's folders counts, whether it was opened or not.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from wm import files
from wm.gui.own_folders import is_foreign

State = dict[str, str]
"""A stamp for each file, by its path from the current directory."""

MAX_FILES = 100_000
_HASHED_FILES = 5_000
_HASHED_BYTES = 200_000_000


def state(roots: list[Path], run: Path) -> State | None:
    """Of the files at or under the roots, apart from the run's. None if there are too many.

    The smallest go by their content, which a new checkout keeps. The rest go by size and times.
    """
    walked = {run.resolve()}
    found = dict(islice((each for root in roots for each in _files(root, walked)), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        return None
    stamps = {}
    total = 0
    by_size = sorted(found.items(), key=lambda item: (item[1].st_size, item[0]))
    for count, (path, facts) in enumerate(by_size):
        total += facts.st_size
        if not (stat.S_ISREG(facts.st_mode) and facts.st_size):
            stamp = "empty"
        elif count < _HASHED_FILES and total <= _HASHED_BYTES:
            stamp = files.file_digest(path) or "unreadable"
        else:
            stamp = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
        stamps[os.path.relpath(path)] = f"{stat.filemode(facts.st_mode)[:4]} {stamp}"
    return stamps


def own_output(now: State) -> list[str]:
    """The files among these that this command's output is redirected to."""
    names = (os.path.relpath(Path(f"/proc/self/fd/{number}").resolve()) for number in (1, 2))
    return [name for name in names if name in now]


def difference(before: State, now: State) -> str | None:
    """The first, in words."""
    for name in sorted(before.keys() | now.keys()):
        if name not in before:
            return f"{name} is new to this run"
        if name not in now:
            return f"{name} is gone"
        if before[name] != now[name]:
            return f"{name} has changed"
    return None


def _files(root: Path, walked: set[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    """Links are followed, and an empty folder counts as a file."""
    waiting = [root]
    while waiting:
        path = waiting.pop()
        with suppress(OSError):  # The application cannot read it either.
            facts = path.stat()
            if not stat.S_ISDIR(facts.st_mode):
                yield path, facts
            elif path.resolve() not in walked and (path == root or not is_foreign(path)):
                walked.add(path.resolve())
                entries = sorted(path.iterdir())
                waiting += entries
                if not entries:
                    yield path, facts
