"""Find the statements that define a name in the user's own source, without importing it."""

import ast
import importlib.util
import symtable
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

Dotted = tuple[str, ...]

_LIBRARIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_WITHOUT_EFFECT = {"ctx", "kind", "annotation", "returns"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _location(module: str) -> tuple[str | None, list[str]]:
    """A module's file, and the folders of its submodules."""
    if loaded := sys.modules.get(module):
        return vars(loaded).get("__file__"), list(vars(loaded).get("__path__", ()))
    package, _, name = module.rpartition(".")
    with suppress(ImportError, ValueError):
        find = PathFinder.find_spec
        if spec := find(name, _location(package)[1]) if package else importlib.util.find_spec(name):
            file = spec.origin if spec.has_location else None
            return file, list(spec.submodule_search_locations or ())
    return None, []


def is_own(module: str) -> bool:
    file, folders = _location(module)
    paths = [Path(place).resolve() for place in ([file] if file else folders)]
    return module == "__main__" or any(
        {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        and not any(map(path.is_relative_to, _LIBRARIES))
        for path in paths
    )


def canonical(node: Any) -> Any:
    """Without docstrings, types and empty fields, of which each version of Python adds some."""
    if isinstance(node, list):
        texts = [x for x in node if isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant)]
        return [canonical(x) for x in node if not (x in texts or isinstance(x, ast.Pass))]
    if not isinstance(node, ast.AST):
        return None if node is None else repr(node)
    fields = {k: canonical(v) for k, v in ast.iter_fields(node) if k not in _WITHOUT_EFFECT}
    return [type(node).__name__, {key: value for key, value in fields.items() if value}]


def _dotted(node: ast.AST) -> Dotted:
    """`a.b[0].c` gives a, b and c."""
    if isinstance(node, ast.Attribute):
        return (*_dotted(node.value), node.attr)
    if isinstance(node, ast.Subscript):
        return _dotted(node.value)
    return (node.id,) if isinstance(node, ast.Name) else ("",)


def written(node: ast.AST) -> Iterator[Dotted]:
    """What the code assigns to, or changes in place, outside constructors."""
    if isinstance(getattr(node, "ctx", None), ast.Store):
        yield _dotted(node)
    elif isinstance(node, ast.Call) and _dotted(node.func)[-1] in _MUTATORS:
        yield _dotted(node.func)
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.FunctionDef) and child.name == "__init__"):
            yield from written(child)


def used(node: ast.AST) -> set[Dotted]:
    """The dotted names that the code takes from outside itself, or imports."""
    tables = [symtable.symtable(ast.unparse(node).replace("nonlocal ", "global "), "", "exec")]
    for table in tables:
        tables += table.get_children()
    symbols = (symbol for table in tables for symbol in table.get_symbols())
    outer = {x.get_name() for x in symbols if x.is_global() or x.is_imported()}
    parts = {x.value for x in ast.walk(node) if isinstance(x, ast.Attribute)}
    reads = (x for x in ast.walk(node) if isinstance(getattr(x, "ctx", None), ast.Load))
    return {name for x in reads if x not in parts and (name := _dotted(x))[0] in outer}


class Source:
    """A module's statements, by the name that each defines: `f.<locals>.x` inside a function."""

    def __init__(self, module: str) -> None:
        file, folders = _location(module)
        self.file = file or "this Python session"
        self.package = module if folders else module.rpartition(".")[0]
        self.statements: dict[str, list[ast.AST]] = {}
        self.lambdas: list[ast.Lambda] = []
        # IPython keeps a notebook's cells. Of those that define a name, the last one counts.
        for cell in [file] if file else getattr(sys.modules.get(module), "_ih", []):
            with suppress(OSError, SyntaxError, ValueError):
                tree = ast.parse(Path(cell).read_bytes() if file else cell)
                self._stale = set(self.statements)
                self._index(tree, "", [])
                self.lambdas += [x for x in ast.walk(tree) if isinstance(x, ast.Lambda)]

    def _add(self, name: str, nodes: list[ast.AST], anew: bool = True) -> None:
        if anew and name in self._stale:
            self._stale.remove(name)
            del self.statements[name]
        self.statements.setdefault(name, []).extend(nodes)

    def _index(self, parent: ast.AST, scope: str, conditions: list[ast.AST]) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _DEFINITIONS):
                self._add(scope + node.name, [node])
                if not isinstance(node, ast.ClassDef):
                    self._index(node, f"{scope}{node.name}.<locals>.", [])
            elif isinstance(node, ast.arguments):
                for parameter in (*node.posonlyargs, *node.args, *node.kwonlyargs):
                    self._add(scope + parameter.arg, [])
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for name, _ in self.imports(node):
                    self._add(scope + name, [node])
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr):
                for name in {name[0] for name in written(node)}:
                    anew = isinstance(node, ast.Assign) and (name,) not in used(node)
                    self._add(scope + name, [*conditions, node], anew)
            elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
                heads = (getattr(node, field, None) for field in ("test", "iter"))
                own = [x for x in heads if x and ("__name__",) not in used(x)]
                self._index(node, scope, [*conditions, *own])

    def imports(self, node: ast.AST) -> Iterator[tuple[str, Dotted]]:
        """Each name that the code imports, and what it stands for."""
        for each in ast.walk(node):
            if isinstance(each, ast.Import):
                for alias in each.names:
                    path = tuple(alias.name.split("."))
                    yield (alias.asname, path) if alias.asname else (path[0], path[:1])
            elif isinstance(each, ast.ImportFrom):
                with suppress(ImportError):
                    relative = "." * each.level + (each.module or "")
                    path = tuple(importlib.util.resolve_name(relative, self.package).split("."))
                    yield from ((x.asname or x.name, (*path, x.name)) for x in each.names)
