"""Copies of the files that a program opens by a relative path, for its working directory."""

import ast
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from wm.gui.access import Access
from wm.gui.own_folders import is_foreign
from wm.gui.programs import syntax

MAX_FILES = 1000
MAX_BYTES = 50_000_000
"""In all, since they are copied at each start."""


def named_in(sources: Iterable[str], directory: Path) -> list[str]:
    """The files in a directory that strings in the source name, or whose folder they name."""
    nodes = (node for file in sources for node in syntax(file) if isinstance(node, ast.Constant))
    paths = {Path(node.value) for node in nodes if isinstance(node.value, str)}
    paths = {p for p in paths if p.parts and not p.is_absolute() and ".." not in p.parts}
    present = {entry.name for entry in directory.glob("[!.]*")}
    named = {each for p in paths if p.parts[0] in present for each in (p, Path(p.parts[0]))}
    sizes: dict[str, int] = {}
    for path in sorted(named, key=lambda p: (os.path.isdir(directory / p), p)):  # noqa: PTH112
        more = sizes | dict(islice(_data_files(directory, path), MAX_FILES + 1))
        if len(more) <= MAX_FILES and sum(more.values()) <= MAX_BYTES:
            sizes = more
    return sorted(sizes)


def copy_here(names: list[str], directory: Path, access: Access) -> None:
    """What the user has opened for writing is not copied: a relative path leads to the real one."""
    if access.opens(directory):
        os.chdir(directory)
        os.environ["PWD"] = str(directory)
        return
    for name in names:
        if not access.opens(directory / name):
            with suppress(FileNotFoundError, PermissionError):  # Nor would the program get it.
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(directory / name, name)
    for path in map(Path, access.allow_write):
        if path.is_relative_to(directory) and not access.opens(path.parent):
            link = path.relative_to(directory)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)  # A sample file may have its name.
            link.symlink_to(path)


def _data_files(directory: Path, path: Path) -> Iterator[tuple[str, int]]:
    """The name and size of each file at or under a path, apart from code and what tools keep."""
    top = directory / path
    is_folder = os.path.isdir(top)  # noqa: PTH112 (Path's raises on an overlong name)
    for file in _files_under(top) if is_folder else [top]:
        if os.path.isfile(file) and file.suffix not in (".py", ".pyc"):  # noqa: PTH113
            yield str(file.relative_to(directory)), file.stat().st_size


def _files_under(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        if is_foreign(Path(folder)):
            subfolders.clear()
        else:
            yield from (Path(folder, name) for name in names)
