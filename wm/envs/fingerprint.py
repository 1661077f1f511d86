"""A digest for each piece of the user's own code behind an environment or a function.

Definitions count as they are written, so that state which changes as they run does not. Only what
an object was made with counts by its value.
"""

import ast
import dis
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from wm import files
from wm.envs.definitions import Dotted, Source, canonical, is_own, used, written

Fingerprint = dict[str, dict[str, str]]
"""By the name of a piece: each of its digests, and the file that it is in."""

_ID = r"[\w.:/-]+-v\d+|[\w.]+:\w+"


def fingerprint(*things: Any) -> Fingerprint:
    """Of functions, classes, instances, registered ids and names such as `module:function`."""
    walk = _Walk(things)
    for thing in things:
        if isinstance(thing, str):
            walk.named(thing)
        else:
            walk.plain(thing)
        if isinstance(thing, gymnasium.Env):
            layers = re.findall(r"<(\w+)", str(thing))
            walk.note("the list of wrappers", layers[:-1], type(thing.unwrapped).__module__)
    for owner, name, value, module in walk.arguments:
        if name not in walk.state:
            walk.note(f"{name} of {owner}", value, module)
    return walk.pieces


def imported_fingerprint(env_id: str) -> Fingerprint:
    """For a worker, as the module may be slow to import. Empty where that fails."""
    try:
        importlib.import_module(env_id.rpartition(":")[0])
    except Exception:
        return {}
    return fingerprint(env_id)


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            yield from _instructions(each.argval)
        elif each.opname != "NOP":
            yield each.opname, None if each.opcode in dis.hasjrel else each.argval


class _Walk:
    def __init__(self, roots: tuple[Any, ...]) -> None:
        """What the `roots` were made with counts even if their classes are a library's."""
        self._roots = set(map(id, roots))
        self.pieces: Fingerprint = {}
        self.arguments: list[tuple[str, str, Any, str]] = []
        self.state: set[str] = {"render_mode"}
        """Names whose values say nothing about how an object was made."""
        self._seen: dict[Any, Any] = {}
        self._source = cache(Source)
        self._is_own = cache(is_own)

    def note(self, name: str, value: Any, module: str) -> None:
        file = self._source(module if self._is_own(module) else "__main__").file
        self.pieces.setdefault(name, {})[files.digest([value])[:16]] = file

    def _is_new(self, key: Any, keep_alive: Any = None) -> bool:
        new = key not in self._seen
        self._seen[key] = keep_alive
        return new

    def named(self, text: str) -> None:
        module, _, name = text.rpartition(":")
        specs = [x for x in gymnasium.registry.values() if name in (x.id, x.id.rpartition("-v")[0])]
        if not specs:
            self._imported(text.replace(":", "."))
        elif self._is_new(text):
            self._registered(max(specs, key=lambda spec: spec.version or 0), module)

    def _registered(self, spec: EnvSpec, module: str) -> None:
        makers = [spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)]
        homes = [x.partition(":")[0] if isinstance(x, str) else _module_of(x) for x in makers]
        if home := next(filter(self._is_own, [module, *homes]), None):
            for maker in (x for x in makers if isinstance(x, str)):
                self._imported(maker.replace(":", "."))
            names = [x.rpartition(":")[2] if isinstance(x, str) else x for x in makers]
            options = [spec.kwargs, *(wrapper.kwargs for wrapper in spec.additional_wrappers)]
            value = self.plain([names, options, spec.max_episode_steps])
            self.note(f"the registration of {spec.id}", value, home)

    def _imported(self, path: str) -> None:
        """A module that is used whole counts whole."""
        module, *rest = path.split(".")
        if not self._is_own(module):
            return
        while rest and self._is_own(f"{module}.{rest[0]}"):
            module += f".{rest.pop(0)}"
        names = [(x,) for x in self._source(module).statements if x.isidentifier()]
        for name in [tuple(rest)] if rest else names:
            self._defined(module, "", name)

    def _defined(self, module: str, scope: str, path: Dotted) -> bool:
        """Note the statements behind a name, as code in that scope sees it, if there are any."""
        source = self._source(module)
        while scope and scope + path[0] not in source.statements:
            scope = re.sub(r"[^.]+\.(<locals>\.)?$", "", scope)
        nodes = source.statements.get(scope + path[0])
        if self._is_new((module, scope, path)):
            for node in source.statements.get("*", []) if nodes is None else nodes:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    self._follow(module, node, path)
            own = [x for x in nodes or () if not isinstance(x, ast.Import | ast.ImportFrom)]
            if own and self._is_new((module, scope + path[0])):
                self._code(module, scope, path[0], own)
        return nodes is not None

    def _follow(self, module: str, node: ast.AST, path: Dotted) -> None:
        for name, target in self._source(module).imports(node):
            if name == "*":
                self._imported(".".join([*target[:-1], *path]))
            elif name == path[0]:
                if name != target[-1]:
                    self.note(name, target[-1], module)
                self._imported(".".join([*target, *path[1:]]))

    def _code(self, module: str, scope: str, name: str, nodes: list[Any]) -> None:
        self.note(name, canonical(nodes), module)
        for node in nodes:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.state.update(part for path in written(node) for part in path[1:])
            for path in used(node):
                self._defined(module, scope, path)
                self._follow(module, node, path)
            for each in ast.walk(node):
                if isinstance(each, ast.Nonlocal):
                    self.state.update(each.names)
                if isinstance(each, ast.Constant) and re.fullmatch(_ID, str(each.value)):
                    self.named(str(each.value))

    def plain(self, value: Any, inside: tuple[int, ...] = ()) -> Any:
        """The value as JSON. Any code in it is noted, and stands there by its name."""
        if isinstance(value, np.ndarray | np.generic):
            return [] if value.dtype == object else files.digest(value.tobytes())
        if isinstance(value, str | os.PathLike):
            return re.sub(r"^([A-Z]:)?[/\\].*", "a path", str(value))  # Folders may move.
        if value is None or isinstance(value, int | float):
            return repr(value)
        if id(value) in inside:
            return "itself"
        inside = (*inside, id(value))
        if isinstance(value, list | tuple):
            return [self.plain(item, inside) for item in value]
        if isinstance(value, dict):
            return {str(self.plain(key)): self.plain(item, inside) for key, item in value.items()}
        if self._is_new(id(value), value):
            self._object(value)
        return getattr(value, "__name__", type(value).__name__)

    def _object(self, value: Any) -> None:
        module = _module_of(value)
        given: dict[str, Any] = {}
        owner = type(value).__name__
        if isinstance(value, partial):
            owner = self.plain(value.func)
            given = {f"argument {n}": x for n, x in enumerate(value.args, 1)} | value.keywords
        elif inspect.ismethod(value):
            self.plain([value.__self__, value.__func__])
        elif hasattr(value, "__wrapped__"):
            self.plain(value.__wrapped__)
        if isinstance(value, type) and self._is_own(module):
            self.plain(value.__bases__)
            if not self._found(value):
                self.plain([getattr(x, "fget", x) for x in vars(value).values()])
        elif inspect.isfunction(value) and self._is_own(module):
            owner = value.__name__
            with suppress(ValueError):  # A variable that has no value yet.
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                given = {name: cell.cell_contents for name, cell in cells}
            if not self._found(value):
                given |= self._compiled(value)
            given = {name: x for name, x in given.items() if not isinstance(x, list | dict)}
        elif (
            isinstance(value, gymnasium.Env)
            or self._is_own(type(value).__module__)
            or (id(value) in self._roots and not (given or isinstance(value, type)))
        ):
            self.plain(type(value))
            makers = (vars(x).get("__init__") for x in type(value).__mro__)
            codes = (x.__code__ for x in makers if inspect.isfunction(x))
            names = {n for x in codes for n in x.co_varnames[: x.co_argcount + x.co_kwonlyargcount]}
            held = getattr(value, "__dict__", {})
            given = {name: x for name, x in held.items() if name.lstrip("_") in names}
        self.arguments += [(owner, name, self.plain(x), module) for name, x in given.items()]

    def _found(self, value: Any) -> bool:
        """Note the source of a function or a class, if it has any."""
        module = _module_of(value)
        scope, name = re.findall(r"(.*<locals>\.|)([^.]*)", value.__qualname__)[0]
        if name != "<lambda>":
            return self._defined(module, scope, (name,))
        code, source = value.__code__, self._source(module)
        spans = {(line, column) for line, _, column, _ in code.co_positions() if column}
        nodes = [x for x in source.lambdas if x.lineno == code.co_firstlineno]
        nodes = [x for x in nodes if (x.body.lineno, x.body.col_offset) in spans]
        if found := bool(nodes) and code.co_filename == source.file:
            self._code(module, scope, "a lambda", nodes)
        return found

    def _compiled(self, function: Any) -> dict[str, Any]:
        """Without source, bytecode has to do, for one version of Python. Returns its globals."""
        code = list(_instructions(function.__code__))
        name = f"{function.__qualname__} (Python {sys.version_info[0]}.{sys.version_info[1]})"
        self.note(name, self.plain([code, function.__defaults__]), _module_of(function))
        if function.__name__ != "__init__":
            self.state.update(x for op, x in code if re.fullmatch("STORE_(ATTR|GLOBAL|DEREF)", op))
        names = [x for op, x in code if op == "LOAD_GLOBAL" and x in function.__globals__]
        module = _module_of(function)
        return {x: function.__globals__[x] for x in names if not self._defined(module, "", (x,))}


def _module_of(value: Any) -> str:
    return str(getattr(value.func if isinstance(value, partial) else value, "__module__", ""))
