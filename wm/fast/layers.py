"""Dense layers with SiLU between them, for batches of one size on the CPU."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.fast.compiler import bound, compiled
from wm.fast.fused import Call, multiplier

WIDE = 128
"""Rows of a batch from which this is the faster. No timing decides, so results repeat."""


class Layers:
    """Features are rows, as in `layout`. What a call returns is valid until the next."""

    def __init__(self, layers: Sequence[nn.Linear], grid: tuple[int, int]) -> None:
        size = grid[0] * grid[1]
        rows = torch.ones(layers[0].in_features + 1, size)  # The last row carries the bias.
        self._inputs = rows[:-1].unflatten(1, grid).permute(1, 2, 0)
        self._calls: list[Call] = []
        for layer in layers:
            before, rows = rows, torch.ones(layer.out_features + 1, size)
            matrix, out = torch.cat([layer.weight, layer.bias[:, None]], 1), rows[:-1]
            self._calls.append(multiplier(matrix, before, out))
            if layer is not layers[-1]:
                plain = partial(functional.silu, out, inplace=True)
                self._calls.append(bound("activate", out.numel(), out) if compiled() else plain)
        self._outputs = out.unflatten(1, grid).permute(1, 2, 0)

    def __call__(self, *parts: Tensor) -> Tensor:
        """The input's parts and the output are `[P, R, ...]`."""
        places = self._inputs.split([part.shape[-1] for part in parts], -1)
        for place, part in zip(places, parts, strict=True):
            place.copy_(part)
        for call in self._calls:
            call()
        return self._outputs
