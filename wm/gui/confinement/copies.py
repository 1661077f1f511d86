"""Copies of an application's folders, from which it runs where they cannot be overlaid.

The copy of `/a/b` is `ROOT/a/b`, so taking `ROOT` out of a text gives the user's own paths back.
Whatever is not copied is linked, and can be read but not changed.
"""

import os
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wm.gui.access import Access
from wm.gui.data_files import MAX_BYTES, MAX_FILES
from wm.gui.own_folders import is_foreign

FOLDER = "copy"


def make(folders: list[Path], root: Path, access: Access) -> Callable[[str], str]:
    """Returns a function from a path to its copy, or to itself if it has none."""

    def copy_of(path: Path) -> Path:
        return root / path.relative_to("/")

    def locate(path: str) -> str:
        copy = copy_of(Path(path).resolve())
        return str(copy) if copy.exists() and copy.resolve() == copy else path

    for folder in folders:
        copy_of(folder).mkdir(parents=True, exist_ok=True)
    for parent in {parent for folder in folders for parent in folder.parents}:
        for path in _entries(parent):
            with suppress(FileExistsError):
                copy_of(path).symlink_to(path)

    files_left = MAX_FILES
    bytes_left = MAX_BYTES
    waiting = deque(path for folder in folders for path in _entries(folder))
    while waiting:  # What lies nearest to the script comes first.
        path = waiting.popleft()
        copy = copy_of(path)
        files_left -= 1
        with suppress(OSError):
            if files_left < 0 or access.opens(path) or root.is_relative_to(path):
                pass
            elif path.is_symlink():
                copy.symlink_to(copy_of(path.resolve()))
            elif path.is_dir() and not is_foreign(path):
                copy.mkdir()
                waiting += _entries(path)
            elif path.is_file() and (state := path.stat()).st_size <= bytes_left:
                bytes_left -= state.st_size
                _copy_file(path, copy, state.st_mode)
        if not os.path.lexists(copy):
            copy.symlink_to(path)
    return locate


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _copy_file(source: Path, target: Path, mode: int) -> None:
    """The mode is given at creation, since changing it may do nothing here."""
    content = source.read_bytes()
    target.touch(mode | stat.S_IRUSR | stat.S_IWUSR)
    target.write_bytes(content)
