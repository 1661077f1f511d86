"""The folders in which an application lies, and what in them is not the application's."""

import os
from collections.abc import Iterable
from pathlib import Path

from wm.gui.programs import installed, is_script, package_root, split
from wm.gui.sources import module_paths

RUN_MARKER = "test-gui.json"

_TOOLS = {".git", ".hg", ".svn", "__pycache__"}
_MARKS = ([RUN_MARKER], ["run.json", ".lock"], ["pyvenv.cfg"], ["conda-meta"], ["CACHEDIR.TAG"])


def own_folders(entry: str, files: Iterable[str]) -> list[Path]:
    """Those that hold the script, the source files or their packages. None lies in another."""
    source = split(entry)[0]
    starts = [Path(source)] if is_script(source) else module_paths(source)
    folders = {Path(source).parent.resolve()} if is_script(source) else set()
    for root in {package_root(path.resolve()) for path in [*starts, *map(Path, files)]}:
        if not installed(root):
            folders.add(root.parent)
        elif root.is_dir():
            folders.add(root)
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def is_foreign(folder: Path) -> bool:
    """Whether it is a run of wm, a Python environment, a cache or version control."""
    marked = (all(os.path.lexists(folder / name) for name in names) for names in _MARKS)
    return folder.name in _TOOLS or any(marked)
