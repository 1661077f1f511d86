"""A dream step's arithmetic: by torch, or by kernels that the machine's C compiler builds."""

import ctypes
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wm.models.products import product
from wm.models.rnn import LOG_STD_RANGE, MdnRnn
from wm.pool import patience

log = logging.getLogger(__name__)

WORTH_COMPILING = 5000
"""Dreamt steps in one batch. No timing decides, so results repeat."""
_FLAGS = (
    "-x c -O2 -march=native -fopenmp-simd -fno-fast-math -fno-trapping-math -ffp-contract=fast "
    "-shared -fPIC"
)
"""Fast math, which some compilers default to, would undo the rounding in `exponential`."""
_COMPILER_SECONDS = 60


class Buffers(NamedTuple):
    """Those without a note are `[rows, P * R]`."""

    scale: Tensor
    """`[Z]`: the unit of the normal noise."""
    gates: Tensor
    c: Tensor
    """-2 times the LSTM's cell, as tanh(c) = 1 - 2 sigmoid(-2 c)."""
    h: Tensor
    head: Tensor
    z: Tensor
    """`[Z, P, R]`."""


class Eager:
    """Works in place, on any device."""

    def __init__(self, rnn: MdnRnn, buffers: Buffers) -> None:
        scale, gates, c, h, head, z = buffers
        shape, grid = rnn.shape, z.shape[1:]
        self._gates, self._each_gate, self._c, self._h, self._z = gates, gates.chunk(4), c, h, z
        logits, components = head[:-3].tensor_split([shape.heads[0]])
        self._logits = logits.view(shape.gaussians, shape.draws, *grid)
        self._highest = torch.empty_like(self._logits[0])
        self._components = components.view(2, shape.gaussians, *z.shape)
        self._constants = [x[..., None, None] for x in (rnn.keep, scale, rnn.low, rnn.high)]

    @staticmethod
    def multiplier(left: Tensor, right: Tensor, out: Tensor) -> Callable[[], object]:
        """Each call puts `left @ right` into `out`. `left` must not change."""
        return partial(product, left, right, out)

    def remember(self) -> None:
        """The next `c` and `h`, from `gates`."""
        self._gates.sigmoid_()
        (input_gate, forget_gate, cell, output_gate), c, h = self._each_gate, self._c, self._h
        c.mul_(forget_gate).addcmul_(input_gate, cell, value=-4).add_(input_gate, alpha=2)
        torch.addcmul(output_gate, output_gate, torch.sigmoid(c, out=h), value=-2, out=h)

    def draw(self, gumbel: Tensor, normal: Tensor) -> None:
        """The next `z`, from `head` and the noise `[K, G, R]` and `[Z, R]`."""
        (keep, scale, low, high), logits, z = self._constants, self._logits, self._z
        self._components[0].addcmul_(keep, z)
        logits.add_(gumbel.unsqueeze(-2)).ge_(torch.amax(logits, 0, out=self._highest))
        chosen, *others = self._components.unbind(1)
        for component, won in zip(others, logits[1:], strict=True):
            chosen.lerp_(component, won)
        std = chosen[1].clamp_(*LOG_STD_RANGE).exp_()
        torch.addcmul(chosen[0], std, normal.unsqueeze(-2) * scale, out=z)
        z.clamp_(min=low).clamp_(max=high)


class Fused:
    """The same as `Eager`, for contiguous float32 tensors on the CPU."""

    def __init__(self, rnn: MdnRnn, buffers: Buffers) -> None:
        scale, gates, c, h, head, z = buffers
        library, shape, size = compiled(), rnn.shape, z[0].numel()
        assert library
        sizes = (shape.gaussians, shape.draws, shape.latents, z.shape[-1], size)
        drawing = (head, rnn.keep, scale, rnn.low, rnn.high, z.new_zeros(4 * size + 16), z)
        self.remember = partial(
            library.remember, ctypes.c_int64(c.numel()), *map(_Address, (gates, c, h))
        )
        self._draw = partial(
            library.draw,
            *(*map(ctypes.c_int64, sizes), *map(ctypes.c_float, LOG_STD_RANGE)),
            *map(_Address, drawing),
        )

    @staticmethod
    def multiplier(left: Tensor, right: Tensor, out: Tensor) -> Callable[[], object]:
        library = compiled()
        if not (library and hasattr(library, "multiply")):
            return Eager.multiplier(left, right, out)
        (rows, depth), tile = left.shape, library.tile_rows()
        assert len(right) == depth and out.shape == (rows, right.shape[1])
        tiles = functional.pad(left, (0, 0, 0, -rows % tile)).view(-1, tile, depth).mT.contiguous()
        return partial(
            library.multiply,
            *map(ctypes.c_int64, (rows, depth, right.shape[1])),
            *map(_Address, (tiles, right, left.new_zeros(depth, library.panel_columns()), out)),
        )

    def draw(self, gumbel: Tensor, normal: Tensor) -> None:
        self._draw(_Address(gumbel), _Address(normal))


class _Address(ctypes.c_void_p):
    """It keeps its tensor alive."""

    def __init__(self, tensor: Tensor) -> None:
        assert tensor.is_cpu and tensor.is_contiguous() and tensor.dtype == torch.float32
        super().__init__(tensor.data_ptr())
        self.tensor = tensor


def _run(*command: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMPILER_SECONDS
    )


def _installed(compiler: str) -> bool:
    """On a Mac without its developer tools, `cc` exists and opens an installer's window."""
    if sys.platform == "darwin" and _run("xcode-select", "--print-path").returncode:
        return False
    return bool(shutil.which(compiler))


@cache
def compiled() -> ctypes.CDLL | None:
    """Built once in each process by `$CC` or `cc`, which takes a fraction of a second."""
    try:
        compiler = shlex.split(os.environ.get("CC", "").strip() or "cc")
        if not _installed(compiler[0]):
            return None
        with patience(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            source, target = Path(__file__).with_suffix(".c"), f"{folder}/kernels.so"
            _run(*compiler, *_FLAGS.split(), str(source), "-o", target).check_returncode()
            return ctypes.CDLL(target)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("Dreams are slower and round differently, as the C compiler failed: %s", error)
        return None


def kernels(device: torch.device, steps: int) -> type[Eager | Fused]:
    """The kind for a batch that dreams so many steps in all."""
    return Fused if device.type == "cpu" and steps >= WORTH_COMPILING and compiled() else Eager
