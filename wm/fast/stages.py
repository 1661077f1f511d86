"""Work as lists of C functions, which run on one tile of dreams after another.

A tile is so few dreams that all their layers stay in the processor's nearest caches, through all
steps, and no Python runs in between. Its arrays are `[rows, width()]`. A stage is a C function,
declared by `STAGE` of `tile.h`, together with its arguments. Lists of stages are joined by `+`.
"""

import struct
from ctypes import CDLL, c_int64, c_void_p, cast
from dataclasses import dataclass
from functools import cache, lru_cache

import torch
from torch import Tensor

from wm.fast.compiler import compiled

SILU, TANH = 1, 2
_END = bytes(8)


@dataclass(slots=True)
class Stages:
    code: bytes = b""
    tensors: tuple[Tensor, ...] = ()
    """Those that `code` points to, which must stay alive."""

    def __add__(self, other: "Stages") -> "Stages":
        return Stages(self.code + other.code, self.tensors + other.tensors)


def width() -> int:
    """The dreams in a tile, or 0 where there are no stages."""
    library = compiled()
    return int(library.tile_width()) if library else 0


def new_rows(count: int) -> Tensor:
    return torch.zeros(count, width(), dtype=torch.float32, device="cpu")


def stage(name: str, *arguments: int | float | Tensor) -> Stages:
    """They become `int64_t`, `double` and pointers, to contiguous numbers."""
    tensors = tuple(x for x in arguments if isinstance(x, Tensor))
    assert all(x.is_cpu and x.is_contiguous() and x.dtype == torch.float32 for x in tensors)
    words = [x.data_ptr() if isinstance(x, Tensor) else x for x in arguments]
    kinds = "".join("d" if isinstance(word, float) else "q" for word in words)
    return Stages(_heading(compiled(), name, len(words)) + struct.pack(kinds, *words), tensors)


@cache
def _heading(library: CDLL, name: str, arguments: int) -> bytes:
    return struct.pack("Qq", cast(getattr(library, name), c_void_p).value, arguments)


def fetch(out: Tensor, source: Tensor, axes: str) -> Stages:
    """Fill a tile's rows from an array of the whole batch, with any strides.

    `axes` names the array's: s for steps, p for candidates, r for their dreams and f for the rows.
    It is shared along those that it lacks.
    """
    assert source.is_cpu and source.dtype == torch.float32
    layout = _layout(out.shape[0], axes, source.shape, source.stride())
    addresses = struct.pack("QQ", out.data_ptr(), source.data_ptr())
    return Stages(_heading(compiled(), "fetch_rows", 8) + addresses + layout, (out, source))


@lru_cache(256)
def _layout(rows: int, axes: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> bytes:
    assert shape[axes.index("f")] == rows
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    named = dict(zip(axes, strides, strict=True))
    return struct.pack("6q", rows, *(named.get(axis, 0) for axis in "sprf"), last)


def store(rows: Tensor, to: Tensor) -> Stages:
    """Copy a tile's rows to their place in `[rows, P * R]`, or in `[rows, P, R]`."""
    assert len(rows) == len(to)
    return stage("store_rows", len(rows), rows, to)


def dense(weights: Tensor, bias: Tensor, x: Tensor, out: Tensor, activation: int = 0) -> Stages:
    """`out = activation(weights @ x + bias)`. The weights may have any strides."""
    assert weights.shape == (len(out), len(x)) and bias.shape == (len(out),)
    first = weights[:1, :1]
    return stage(
        "dense", *weights.shape, first, *weights.stride(), bias.contiguous(), x, out, activation
    )


def silu(rows: Tensor) -> Stages:
    return stage("silu_rows", len(rows), rows)


def tanh(x: Tensor, out: Tensor, factor: float = 1.0) -> Stages:
    return stage("tanh_rows", len(x), factor, x, out)


def run(grid: tuple[int, int], steps: int, before: Stages, each: Stages, after: Stages) -> None:
    """For each tile of P candidates in R dreams: `before`, so many times `each`, and `after`."""
    library, lists = compiled(), (part.code + _END for part in (before, each, after))
    assert library
    library.run_stages(*map(c_int64, (*grid, steps)), *lists)
