"""Which application to run and how, checked before any process starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral, Real
from os import PathLike
from typing import Any

from wm.errors import BadInput, missing_extra

Cover = str | PathLike[str] | Sequence[str | PathLike[str]]

MAX_SIDE = 8192
MAX_TIMEOUT = 86_400


@dataclass(frozen=True)
class Settings:
    factory: str
    cover: tuple[str, ...]
    size: tuple[int, int] | None  # height, width
    timeout: float

    @classmethod
    def checked(
        cls, factory: Any, cover: Any, size: Any, timeout: Any, program: bool = False
    ) -> "Settings":
        """Settings from values that a user wrote. A program needs no callable. Raises BadInput."""
        source, _, name = factory.rpartition(":") if isinstance(factory, str) else ("", "", "")
        if not (source and name) and not (program and isinstance(factory, str) and factory):
            forms = "'module:callable' or 'path/to/file.py:callable'"
            raise BadInput(f"factory must be {forms}, not {factory!r}")
        is_pair = isinstance(size, list | tuple) and len(size) == 2
        if size is not None and not (
            is_pair and all(_in_range(x, Integral, MAX_SIDE) for x in size)
        ):
            form = f"[height, width], each from 1 to {MAX_SIDE} pixels"
            raise BadInput(f"size must be {form}, not {size!r}")
        if not _in_range(timeout, Real, MAX_TIMEOUT):
            form = f"above 0 and at most {MAX_TIMEOUT} seconds"
            raise BadInput(f"timeout must be {form}, not {timeout!r}")
        pixels = None if size is None else (int(size[0]), int(size[1]))
        return cls(factory, cover_entries(cover), pixels, float(timeout))


def cover_entries(cover: Any) -> tuple[str, ...]:
    entries = [cover] if isinstance(cover, str | PathLike) else cover
    listed = isinstance(entries, list | tuple) and entries
    if not (listed and all(isinstance(entry, str | PathLike) and str(entry) for entry in entries)):
        raise BadInput(f"cover must list source files, folders or module names, not {cover!r}")
    return tuple(str(entry) for entry in entries)


def require(*modules: str) -> None:
    """Raise BadInput unless these parts of the 'gui' extra are installed."""
    if any(find_spec(module) is None for module in modules):
        raise missing_extra("gui", "Testing a Qt application")


def _in_range(value: Any, kind: type, limit: int) -> bool:
    return not isinstance(value, bool) and issubclass(type(value), kind) and 0 < value <= limit
