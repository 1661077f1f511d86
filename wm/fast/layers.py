"""Dense layers with SiLU between them, and their gradients, for batches of one size on the CPU."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.fast.compiler import bound, compiled
from wm.fast.product import Call, multiplier

WIDE = 128
"""Rows of a batch from which this is the faster. No timing decides, so results repeat."""
_MOST_FOR_ONE_CORE = 2**27
"""Rows times weights. Larger batches learn by torch, which has threads."""


class Layers:
    """Features are rows, as in `layout`. What a call returns is valid until the next.

    It reads the weights where they lie, so they may change in place. `normed`: a layer norm without
    weights of its own follows the first layer.
    """

    def __init__(
        self, layers: Sequence[nn.Linear], grid: Sequence[int], normed: bool = False
    ) -> None:
        size, features = math.prod(grid), layers[0].in_features
        # The inputs lie in memory as they come, so that copying them is fast: by feature from
        # dreams `[P, R]`, and by step from a table `[N]`.
        inputs = rows = torch.empty(features, size) if grid[1:] else torch.empty(size, features).T
        self._calls: list[Call] = []
        for layer in layers:
            before, rows = rows, torch.empty(layer.out_features, size)
            self._multiply(layer, before, rows)
            if normed and layer is layers[0]:
                rows = self._normalise(rows)
            if layer is not layers[-1]:
                self._activate(rows)
        self.outputs = rows
        self._views = [x.unflatten(1, grid).movedim(0, -1) for x in (inputs, rows)]

    def _multiply(self, layer: nn.Linear, before: Tensor, rows: Tensor) -> None:
        self._calls.append(multiplier(layer.weight.detach(), before, rows, layer.bias.detach()))

    def _normalise(self, rows: Tensor) -> Tensor:
        # No call may hold `self`: in a cycle, the buffers would wait long for the collector.
        self._scales = scales = torch.empty(rows.shape[1])
        squares = torch.empty_like(rows)

        def call() -> None:
            torch.square(rows.sub_(rows.mean(0)), out=squares)
            rows.mul_(torch.rsqrt(squares.mean(0).add_(1e-5), out=scales))

        self._calls.append(call)
        return rows

    def _activate(self, rows: Tensor) -> None:
        plain = partial(functional.silu, rows, inplace=True)
        self._calls.append(bound("activate", rows.numel(), rows) if compiled() else plain)

    def __call__(self, *parts: Tensor) -> Tensor:
        """The input's parts and the output are `[*grid, ...]`."""
        inputs, outputs = self._views
        places = inputs.split_with_sizes([part.shape[-1] for part in parts], -1)
        for place, part in zip(places, parts, strict=True):
            place.copy_(part)
        for call in self._calls:
            call()
        return outputs


def learns_faster(model: nn.Module, size: int) -> bool:
    """Whether `LearningLayers` should train this model, in batches of `size`."""
    weights = list(model.parameters())
    small = size * sum(map(Tensor.numel, weights)) <= _MOST_FOR_ONE_CORE
    return small and size >= WIDE and weights[0].is_cpu and bool(compiled())


class LearningLayers(Layers):
    """With backpropagation written out. Autograd's bookkeeping would take longer than the sums.

    Each step of the forward pass notes its own steps back, which run last to first and work in
    place on the slopes of the loss. While they are noted, `slopes` are those of the latest layer.
    The slopes of the outputs `apart` reach the last layer's weights, and go no further.
    """

    def __init__(
        self, layers: Sequence[nn.Linear], size: int, normed: bool = False, apart: slice = slice(0)
    ) -> None:
        self._back: list[Call] = []
        self._gradients: dict[Tensor, Tensor] = {}
        self._first, self._last, self._apart = layers[0], layers[-1], apart
        super().__init__(layers, [size], normed)

    def _multiply(self, layer: nn.Linear, before: Tensor, rows: Tensor) -> None:
        super()._multiply(layer, before, rows)
        slopes, of_weight, of_bias = map(torch.empty_like, (rows, layer.weight, layer.bias))
        if layer is not self._first:
            self._back.append(multiplier(layer.weight.detach().T, slopes, self.slopes))
        if layer is self._last:
            self._back.append(slopes[self._apart].zero_)
        self._back.append(multiplier(slopes, before.T, of_weight))
        self._back.append(partial(torch.sum, slopes, 1, out=of_bias))
        self._gradients |= {layer.weight: of_weight, layer.bias: of_bias}
        self.slopes: Tensor = slopes
        """Of the loss, for each of `outputs`: the caller fills them in."""

    def _normalise(self, rows: Tensor) -> Tensor:
        super()._normalise(rows)
        slopes, scales, copy = self.slopes, self._scales, torch.empty_like(rows)

        def back() -> None:
            along = (slopes * rows).mean(0)
            slopes.sub_(slopes.mean(0)).addcmul_(rows, along, value=-1).mul_(scales)

        self._calls.append(partial(copy.copy_, rows))
        self._back.append(back)
        return copy

    def _activate(self, rows: Tensor) -> None:
        steepness = torch.empty_like(rows)
        self._calls.append(bound("activate_and_derive", rows.numel(), rows, steepness))
        self._back.append(partial(self.slopes.mul_, steepness))

    def backward(self) -> None:
        """Give each weight its gradient, from `slopes` and the last call."""
        for call in reversed(self._back):
            call()
        for weights, gradient in self._gradients.items():
            weights.grad = gradient
