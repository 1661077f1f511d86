"""A dream step by the C kernels, on the CPU. It computes what `Eager` does."""

import copy
from collections.abc import Callable
from ctypes import c_void_p
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from wm.compute.products import product
from wm.fast.compiler import bound, compiled, strided
from wm.fast.layout import OUTCOMES, Kernels, Matrices
from wm.models import Controllers
from wm.models.rnn import LOG_STD_RANGE

Call = Callable[[], object]


class Fused(Kernels):
    def __init__(self, matrices: Matrices, grid: tuple[int, int]) -> None:
        super().__init__(matrices, grid)
        buffers = self.buffers
        shape, z, layer = buffers.shape, buffers.z, buffers.layer
        dreams, size = buffers.grid[1], z.shape[1]
        dense = OUTCOMES + shape.heads[0]
        self._network = [
            multiplier(matrices.input, buffers.for_input, layer),
            bound("activate", layer.numel(), layer),
            multiplier(matrices.gates, buffers.for_gates, buffers.gates),
            bound("remember", buffers.c.numel(), buffers.gates, buffers.c, buffers.h),
            multiplier(matrices.head[:dense], buffers.for_head, buffers.head[:dense]),
        ]
        chosen, scratch = torch.empty_like(z, dtype=torch.int32), z.new_zeros(3 * size + 16)
        sizes, logits = (shape.latents, dreams, size), buffers.head[OUTCOMES:]
        choosing = (shape.gaussians, shape.draws, *sizes, logits, matrices.keep, scratch, chosen, z)
        self._choose = bound("choose", *choosing)
        components = matrices.head[dense:].view(2, shape.gaussians, shape.latents, -1)
        drawn = buffers.head[dense : dense + 2 * shape.latents]
        self._components = chooser(components.transpose(0, 2), chosen, buffers.for_head, drawn)
        least, most = map(float, LOG_STD_RANGE)
        limits = (least, most, matrices.low, matrices.high)
        self._draw = bound("draw", *sizes, *limits, matrices.noise_scale, drawn, scratch, z)

    def accelerate(self, controllers: Controllers) -> Controllers:
        """A first layer that reads `[z, h]` is computed in C, straight from the buffers."""
        buffers, weights = self.buffers, torch.cat(controllers.layers[0], -1)
        (candidates, dreams), units = buffers.grid, weights.shape[1]
        if weights.shape[2] != len(buffers.for_controller):
            return controllers
        pairs = functional.pad(weights, (0, 0, 0, units % 2)).unflatten(1, (-1, 2)).transpose(0, 1)
        owners = _owners(candidates, dreams, len(pairs))
        out = buffers.rows(2 * len(pairs))
        fill = chooser(pairs, owners, buffers.for_controller, out)
        result, faster = buffers.by_dream(out[:units]).mT, copy.copy(controllers)

        def first_layer(features: Tensor) -> Tensor:
            if features is not buffers.views["seen"]:
                return controllers.first_layer(features)
            fill()
            return result

        faster.first_layer = first_layer  # type: ignore[method-assign]
        return faster

    def advance(self, gumbel: Tensor, normal: Tensor) -> None:
        for call in self._network:
            call()
        assert gumbel.is_contiguous() and normal.is_contiguous()
        self._choose(c_void_p(gumbel.data_ptr()))
        self._components()
        self._draw(c_void_p(normal.data_ptr()))


@lru_cache(8)
def _owners(candidates: int, dreams: int, rows: int) -> Tensor:
    """Each column's candidate."""
    return (torch.arange(candidates * dreams, dtype=torch.int32) // dreams).repeat(rows, 1)


def multiplier(left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None = None) -> Call:
    """Each call puts `left @ right`, plus a `bias` for each row, into `out`."""
    library = compiled()
    if not (library and hasattr(library, "multiply")):
        plain, column = partial(product, left, right, out), None if bias is None else bias[:, None]
        return plain if column is None else lambda: plain().add_(column)
    (rows, depth), columns = left.shape, right.shape[1]
    bias = left.new_zeros(rows) if bias is None else bias
    assert len(right) == depth and out.shape == (rows, columns) and len(bias) == rows
    panel = left.new_zeros(depth, library.panel_columns())
    factors = (*strided(left), *strided(right))
    return bound("multiply", rows, depth, columns, *factors, bias, panel, out)


def chooser(options: Tensor, chosen: Tensor, right: Tensor, out: Tensor) -> Call:
    """As `multiplier`, but each column chooses the weights for each pair of rows.

    `options` is `[pairs, choices, 2, depth]`, `chosen` `[pairs, N]` and `out` `[2 * pairs, N]`.
    """
    (pairs, choices, _, depth), columns = options.shape, right.shape[1]
    assert len(right) == depth and out.shape == (2 * pairs, columns)
    assert chosen.shape == (pairs, columns) and chosen.dtype == torch.int32
    lanes = bound("chosen_lanes")()
    padded = functional.pad(options, (0, -depth % lanes))
    table = padded.unflatten(3, (-1, lanes)).transpose(2, 3).contiguous()
    panel = right.new_zeros(bound("chosen_panel_columns")(), padded.shape[3])
    sizes = (pairs, choices, depth, columns)
    return bound("multiply_chosen", *sizes, table, chosen, right, panel, out)
