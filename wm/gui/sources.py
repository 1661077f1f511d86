"""The files that `cover` names, and their statements as coverage.py counts them."""

import os
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from wm.errors import BadInput


def source_files(cover: Iterable[str]) -> list[str]:
    """The real, absolute names of the Python files under each path or module name."""
    files: set[str] = set()
    for entry in cover:
        path = absolute(entry)
        roots = [path] if os.path.exists(path) else module_paths(entry)  # noqa: PTH110
        found = {str(file.resolve()) for root in roots for file in _python_files(root)}
        if not found:
            advice = "give a file, a folder or the name of an importable module"
            raise BadInput(f"cover entry '{entry}' matches no Python file: {advice}")
        files |= found
    return sorted(files)


def absolute(path: str) -> Path:
    # Path.expanduser raises for an unknown user, where a missing file is the better message.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


class Statements:
    """The statements of the measured files."""

    def __init__(self, files: Iterable[str]) -> None:
        from coverage import Coverage, CoverageException
        from coverage.python import PythonFileReporter

        rules = Coverage(data_file=None, config_file=False)
        self._reporters = {file: PythonFileReporter(file, rules) for file in files}
        self._lines: dict[str, set[int]] = {}
        for file, reporter in self._reporters.items():
            try:
                self._lines[file] = reporter.lines()
            except (CoverageException, SyntaxError, ValueError, OSError) as error:
                raise BadInput(f"cover includes {file}, which cannot be parsed: {error}") from None
        self.total = sum(map(len, self._lines.values()))
        if not self.total:
            raise BadInput("the files under cover hold no statements to measure")

    def of(self, file: str) -> list[int]:
        return sorted(self._lines[file])

    def at(self, file: str, executed: Iterable[int]) -> set[int]:
        """The first lines of the statements that these executed lines belong to."""
        if file not in self._lines:
            return set()
        return self._reporters[file].translate_lines(executed) & self._lines[file]


def module_paths(name: str) -> list[Path]:
    """Where a module or package lies, found without running any of the application's code."""
    top, *rest = parts = name.split(".")
    if not all(part.isidentifier() for part in parts):
        return []
    try:
        # `find_spec` alone would answer with a namesake that this process has loaded.
        spec = PathFinder.find_spec(top)
        spec = spec if spec and spec.origin else find_spec(top)
    except ValueError:
        return []
    for part in rest:
        if spec is None or not spec.submodule_search_locations:
            return []
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.origin else []


def _python_files(root: Path) -> Iterator[Path]:
    """Python files at or under `root`, leaving out hidden folders and virtual environments."""
    if root.is_file() and root.suffix in (".py", ".pyw", ""):
        yield root
    walked: set[Path] = set()
    # A worker's directory consists of links.
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if Path(folder).resolve() in walked:
            subfolders.clear()
            continue
        walked.add(Path(folder).resolve())
        visible = [name for name in subfolders if not name.startswith(".")]
        subfolders[:] = [name for name in visible if not Path(folder, name, "pyvenv.cfg").exists()]
        paths = (Path(folder, name) for name in names if name.endswith(".py"))
        yield from (path for path in paths if path.is_file())
