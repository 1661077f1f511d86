"""What can be told of a program without running it: its files and its Qt binding."""

import ast
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from wm.errors import BadInput
from wm.gui.sources import absolute, module_paths, source_files

BINDINGS = ("PySide6", "PyQt6")
_OLD_BINDINGS = ("PyQt5", "PySide2")


def split(entry: str) -> tuple[str, str]:
    """A script or module, and the callable in it or ''."""
    source, colon, name = entry.rpartition(":")
    return (source, name) if colon and not entry.endswith(".py") else (entry, "")


def is_script(source: str) -> bool:
    """Not a module. One without a suffix is told by its slash: `bin/tool` or `./tool`."""
    return source.endswith((".py", ".pyw")) or ("/" in source and not source.endswith("/"))


def package_root(file: Path) -> Path:
    """The outermost package that holds a file, or else the file."""
    while (file.parent / "__init__.py").exists() and file.parent != file:
        file = file.parent
    return file


def own_code(entry: str) -> list[str]:
    """The program's package or file, and the files and packages of its project that it imports.

    Its project is what lies beside it, and what is in the current directory but not installed.
    """
    start = _root(split(entry)[0])
    beside = [] if installed(start) and start.parent.name.endswith("-packages") else [start.parent]
    roots = [start]
    for root in roots:  # It grows.
        for name in sorted({n for file in source_files([str(root)]) for n in _imports(file)}):
            path = _project_path(name, beside)
            if path is not None and path not in roots:
                roots.append(path)
    here = Path.cwd().resolve()
    return [str(root.relative_to(here) if root.is_relative_to(here) else root) for root in roots]


def own_files(entry: str) -> list[str]:
    return source_files(own_code(entry))


@contextmanager
def searching(first: Iterable[Path], last: Iterable[Path | str] = ()) -> Iterator[None]:
    """Find modules in these folders too. Keep it short: they may hide modules that we need."""
    before = sys.path[:]
    sys.path[:] = [*map(str, first), *before, *map(str, last)]
    try:
        yield
    finally:
        sys.path[:] = before


def binding_of(entry: str, files: Iterable[str]) -> str:
    """The installed binding that the program's files import most."""
    imported = Counter(name for file in {*own_files(entry), *files} for name in _imports(file))
    named = sorted((name for name in BINDINGS if imported[name]), key=lambda n: -imported[n])
    if not named and (old := [name for name in _OLD_BINDINGS if imported[name]]):
        raise BadInput(f"'{entry}' uses {old[0]}. Only PySide6 and PyQt6 can be tested.")
    binding = next((name for name in named or BINDINGS if find_spec(name)), None)
    if binding is None and named == ["PyQt6"]:
        raise BadInput(f"'{entry}' imports PyQt6, which is not installed: pip install PyQt6")
    return binding or BINDINGS[0]


def syntax(file: str) -> list[ast.AST]:
    """All nodes of a file. One that cannot be parsed has none, and is reported later."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(Path(file).read_bytes())))
    except (SyntaxError, ValueError, OSError, RecursionError):
        return []


def _root(source: str) -> Path:
    """The outermost package that holds a script or module, or else its file."""
    if not is_script(source):
        if not (found := module_paths(source)):
            forms = "a script (app.py), a module (app.main) or a callable (app.py:create_window)"
            raise BadInput(f"There is no module '{source}'. Name {forms}.")
        return (module_paths(source.partition(".")[0]) or found)[0].resolve()
    root = absolute(source)
    if not os.path.isfile(root):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        raise BadInput(f"There is no file {root}")
    return package_root(root.resolve())


def _project_path(name: str, beside: list[Path]) -> Path | None:
    spec = PathFinder.find_spec(name, list(map(str, beside)))
    if spec is not None and (spec.origin or not find_spec(name)):
        paths = [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""]]
    else:
        paths = [p for p in module_paths(name) if p.is_relative_to(Path.cwd()) and not installed(p)]
    sources = (p for p in paths if p.suffix == ".py" or (p.is_dir() and any(p.rglob("*.py"))))
    return next((path.resolve() for path in sources), None)


def installed(path: Path) -> bool:
    library = Path(os.__file__).parent
    return path.is_relative_to(library) or bool({"site-packages", "dist-packages"} & {*path.parts})


def _imports(file: str) -> set[str]:
    """The top-level names that a file imports."""
    nodes = syntax(file)
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level]
    return {name.partition(".")[0] for name in names} - {"__main__"}
