"""Convolutions and dense layers with their gradients, for batches of one size on the CPU.

Arrays are `[tiles, pixels, channels, width()]`: a tile's samples lie side by side. A layer is then
a list of links, each a small matrix product from one pixel to another by one tap of the kernel.
The outputs, the slopes of the inputs and those of the weights are sums over the same links.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from wm.fast.compiler import bound, strided
from wm.fast.product import Call
from wm.fast.stages import width


class Links(NamedTuple):
    """Each is int64 `[N]`. Pixels are counted through all tiles."""

    source: Tensor
    target: Tensor
    tap: Tensor


def pixel_by_pixel(x: Tensor) -> Links:
    pixels = torch.arange(x.shape[0] * x.shape[1])
    return Links(pixels, pixels, 0 * pixels)


def links_of(layer: nn.Conv2d | nn.ConvTranspose2d, tiles: int, fine: tuple[int, int]) -> Links:
    """`fine` is the larger of its two grids. No link is spent on the padding."""
    numbers = torch.arange(1, tiles * fine[0] * fine[1] + 1, dtype=torch.float64)
    window = (layer.kernel_size, 1, tuple(map(int, layer.padding)), layer.stride)
    seen = nn.functional.unfold(numbers.view(tiles, 1, *fine), *window).mT.flatten(0, 1).long()
    coarse, tap = seen.nonzero(as_tuple=True)
    ends = (seen[coarse, tap] - 1, coarse)
    return Links(ends[1], ends[0], tap) if layer.transposed else Links(*ends, tap)


def _sums(
    left: tuple[Tensor, Tensor],
    right: tuple[Tensor, Tensor],
    out: tuple[Tensor, Tensor],
    bias: Tensor | None = None,
) -> Call:
    """Each comes as its blocks `[count, ...]`, and the number of each link's block.

    Those of `right` are `[squares, depth, width()]`, for so many squares across those of `out`.
    """
    (lefts, of_left), (rights, of_right), (outs, of_out) = left, right, out
    (count, rows, columns), squares = outs.shape, torch.arange(rights.shape[1])
    starts = torch.arange(count)[:, None] * outs.stride(0) + squares * width()
    facts = (starts, columns - squares * width(), of_out.bincount(minlength=count)[:, None])
    blocks = torch.stack(torch.broadcast_tensors(*facts), -1).flatten(0, 1)
    places = (of_left * lefts.stride(0), of_right * rights.stride(0))
    pairs = (places[0][:, None], places[1][:, None] + squares * rights.stride(1))
    order = (of_out[:, None] * len(squares) + squares).flatten().argsort(stable=True)
    terms = torch.stack(torch.broadcast_tensors(*pairs), -1).flatten(0, 1)[order]
    bias = torch.zeros(rows) if bias is None else bias
    assert lefts.shape[1:] == (rows, rights.shape[2]) and (columns == 1 or outs.stride(2) == 1)
    factors = (*lefts.shape[1:], *strided(lefts[0]), rights, bias)
    return bound("sum_products", len(blocks), blocks, terms, *factors, *strided(outs[0])[:2])


class Network:
    """Layers one after another. What it holds is valid until the next pass.

    As in `LearningLayers`, each step forward notes its own steps back, which run last to first.
    """

    def __init__(self, inputs: Tensor, input_slopes: Tensor | None = None) -> None:
        self.inputs = self.outputs = inputs
        self.input_slopes = self._slopes = input_slopes
        self._forward: list[Call] = []
        self._back: list[Call] = []

    @property
    def slopes(self) -> Tensor:
        """Of the loss, for each of `outputs`: the caller fills them in."""
        assert self._slopes is not None
        return self._slopes

    def connect(self, links: Links, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Add a layer, whose weights `[taps, outputs, inputs]` it reads where they lie.

        Returns where the gradients of both will be, in the same layout.
        """
        (source, target, tap), x, tiles = links, self.outputs.flatten(0, 1), len(self.outputs)
        y, slopes = (torch.empty(int(target.max()) + 1, len(bias), width()) for _ in range(2))
        self._forward.append(_sums((weights, tap), (x[:, None], source), (y, target), bias))
        if self._slopes is not None:
            before = (self._slopes.flatten(0, 1), source)
            self._back.append(_sums((weights.mT, tap), (slopes[:, None], target), before))
        self.outputs, self._slopes = (each.unflatten(0, (tiles, -1)) for each in (y, slopes))

        of_weights, of_bias = torch.empty_like(weights), torch.empty_like(bias)
        left, right, out = (slopes, target), (x, source), of_weights
        if of_weights.stride(2) != 1 and of_weights.shape[2] > 1:  # The kernel writes whole rows.
            left, right, out = right, left, out.mT
        count, channels, _ = right[0].shape
        squares = torch.empty(count, -(-channels // width()), width(), width())
        self._back.append(_sums(left, (squares, right[1]), (out, tap)))
        self._back.append(bound("transpose_squares", count, channels, right[0], squares))
        self._back.append(lambda: torch.sum(slopes.sum(0), 1, out=of_bias))
        return of_weights, of_bias

    def activate(self) -> None:
        """SiLU."""
        y, slopes, steepness = self.outputs, self.slopes, torch.empty_like(self.outputs)
        self._forward.append(bound("activate_and_derive", y.numel(), y, steepness))
        self._back.append(lambda: slopes.mul_(steepness))

    def reorder(self, outer: int, pixels: int) -> None:
        """Read a tile's rows as `[outer, inner]`, swap the two, and deal them out to `pixels`."""
        x, of_x = (a.view(len(a), outer, -1, width()) for a in (self.outputs, self.slopes))
        y, of_y = (torch.empty(x.transpose(1, 2).shape) for _ in range(2))
        self._forward.append(lambda: y.copy_(x.transpose(1, 2)))
        self._back.append(lambda: of_x.copy_(of_y.transpose(1, 2)))
        self.outputs, self._slopes = (a.view(len(a), pixels, -1, width()) for a in (y, of_y))

    def forward(self) -> Tensor:
        for call in self._forward:
            call()
        return self.outputs

    def backward(self) -> None:
        for call in reversed(self._back):
            call()
