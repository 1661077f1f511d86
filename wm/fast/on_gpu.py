"""A dream step by Triton kernels, on CUDA. It computes what `Eager` does.

There, every elementwise operation is a launch and a pass over memory. These two kernels stand for
twenty, and read only the component that a dream has chosen.
"""

import torch
import triton
from torch import Tensor
from torch.nn import functional
from triton import language as tl

from wm.fast.layout import OUTCOMES, Kernels
from wm.models.rnn import LOG_STD_RANGE

_BLOCK = tl.constexpr(512)
_LEAST, _MOST = (tl.constexpr(limit) for limit in LOG_STD_RANGE)


@triton.jit(do_not_specialize=["size"])
def _remember(gates: tl.tensor, c: tl.tensor, h: tl.tensor, size: tl.int64) -> None:
    """`gates` is `[4, size]`. See `layout` for the factors of 2."""
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    inside = at < size
    input_gate = tl.sigmoid(tl.load(gates + at, inside))
    forget_gate = tl.sigmoid(tl.load(gates + size + at, inside))
    update = 2 * tl.sigmoid(tl.load(gates + 2 * size + at, inside)) - 1
    output_gate = tl.sigmoid(tl.load(gates + 3 * size + at, inside))
    cell = forget_gate * tl.load(c + at, inside) - 2 * input_gate * update
    tl.store(c + at, cell, inside)
    tl.store(h + at, output_gate * (1 - 2 * tl.sigmoid(cell)), inside)


@triton.jit(do_not_specialize=["columns", "dreams"])
def _draw(
    head: tl.tensor,
    z: tl.tensor,
    gumbel: tl.tensor,
    normal: tl.tensor,
    keep: tl.tensor,
    scale: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    columns: tl.int64,
    dreams: tl.int32,
    gaussians: tl.constexpr,
    draws: tl.constexpr,
    latents: tl.constexpr,
) -> None:
    """One latent, in a block of columns. `head` holds the logits, steps and log deviations."""
    latent, column = tl.program_id(1), tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    inside, dream = column < columns, column % dreams
    best, chosen = tl.full([_BLOCK], -float("inf"), tl.float32), tl.zeros([_BLOCK], tl.int32)
    for component in tl.static_range(gaussians):
        row = component * draws + latent % draws
        score = tl.load(head + row * columns + column, inside)
        score += tl.load(gumbel + row * dreams + dream)
        best, chosen = tl.maximum(best, score), tl.where(score >= best, component, chosen)
    own = chosen * latents + latent
    step = head + (gaussians * draws + own) * columns + column
    log_std = tl.load(step + gaussians * latents * columns, inside)
    std = tl.exp(_clamp(log_std, _LEAST, _MOST)) * tl.load(scale + latent)
    place = z + latent * columns + column
    mean = tl.load(keep + own) * tl.load(place, inside) + tl.load(step, inside)
    drawn = mean + std * tl.load(normal + latent * dreams + dream)
    tl.store(place, _clamp(drawn, tl.load(low + latent), tl.load(high + latent)), inside)


@triton.jit
def _clamp(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """NaN stays NaN."""
    return tl.where(x < low, low, tl.where(x > high, high, x))


class OnGpu(Kernels):
    def advance(self, gumbel: Tensor, normal: Tensor) -> None:
        matrices, buffers = self.matrices, self.buffers
        shape, z, size = buffers.shape, buffers.z, buffers.c.numel()
        arrays = (buffers.head[OUTCOMES:], z, gumbel.contiguous(), normal.contiguous())
        constants = (matrices.keep, matrices.noise_scale, matrices.low, matrices.high)
        sizes = (z.shape[1], buffers.grid[1], shape.gaussians, shape.draws, shape.latents)
        with torch.cuda.device_of(z):  # Triton launches on the current GPU.
            torch.mm(matrices.input, buffers.for_input, out=buffers.layer)
            functional.silu(buffers.layer, inplace=True)
            torch.mm(matrices.gates, buffers.for_gates, out=buffers.gates)
            _remember[_blocks(size),](buffers.gates, buffers.c, buffers.h, size)
            torch.mm(matrices.head, buffers.for_head, out=buffers.head)
            _draw[_blocks(z.shape[1]), shape.latents](*arrays, *constants, *sizes)


def _blocks(count: int) -> int:
    return triton.cdiv(count, _BLOCK.value)


def launch_once(device: torch.device) -> None:
    """It raises if Triton cannot run here: it needs a C compiler, and a GPU that is not too old."""
    gates, state = torch.zeros(64, device=device), torch.zeros(2, 16, device=device)
    with torch.cuda.device_of(gates):
        _remember[1,](gates, *state, 16)
