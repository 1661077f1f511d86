"""Controllers as stages, from a tile's `seen` to its `outputs`."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from wm.fast.stages import TANH, Stages, dense, fetch, new_rows, run, stage, store, tanh
from wm.fast.tile import Tile
from wm.models import Controllers, ControllerShape


class TiledNetwork:
    def __init__(self, tile: Tile, shape: ControllerShape) -> None:
        self.stages = Stages()

    def load(self, weights: Any) -> Stages:
        """Take a batch's weights. A tile must run what this returns before its first step."""
        raise NotImplementedError


class OwnNetwork(TiledNetwork):
    """`Controllers`. Each dream holds a copy of its candidate's weights."""

    MOST_WEIGHTS = 4096
    """More would not stay in the cache."""

    def __init__(self, tile: Tile, shape: ControllerShape) -> None:
        super().__init__(tile, shape)
        self._rows, x, first = new_rows(shape.size), tile.seen, 0
        for out in [*map(new_rows, shape.widths[1:-1]), tile.outputs]:
            self.stages += stage("own_dense", len(out), len(x), self._rows[first:], x, out)
            self.stages += Stages() if out is tile.outputs else tanh(out, out)
            x, first = out, first + (len(x) + 1) * len(out)

    def load(self, weights: Tensor) -> Stages:
        return fetch(self._rows, weights, "pf")


class PairedNetwork(TiledNetwork):
    """The low-rank strategy's mirrored pairs: shared layers, and each dream's own `u v'`."""

    def __init__(self, tile: Tile, shape: ControllerShape) -> None:
        super().__init__(tile, shape)
        self._layers = [torch.zeros(ins + 1, outs) for ins, outs in pairwise(shape.widths)]
        (*hidden, last), x = self._layers, tile.seen
        for layer in hidden:
            before, x = x, new_rows(layer.shape[1])
            self.stages += dense(layer[:-1].T, layer[-1], before, x, TANH)
        self._v, self._u = new_rows(len(last)), new_rows(shape.outputs)
        factors = (last, self._v, self._u, x)
        self.stages += stage("mutated_dense", shape.outputs, len(x), *factors, tile.outputs)

    def load(self, weights: list[Tensor]) -> Stages:
        """The mean's layers, `v` `[pairs, inputs + 1]`, and `u` `[2, pairs, outputs]`."""
        *layers, v, u = weights
        for own, given in zip(self._layers, layers, strict=True):
            own.copy_(given)
        return fetch(self._v, v, "rf") + fetch(self._u, u, "prf")


class LoneController(Controllers):
    """One controller in very many dreams. Its hidden layer never leaves the cache."""

    def network(self, features: Tensor) -> Tensor:
        x = new_rows(features.shape[2])
        grid, stages = (1, features.shape[1]), fetch(x, features, "prf")
        for number, ((weights,), (bias,)) in enumerate(self.layers, 1):
            before, x = x, new_rows(len(weights))
            stages += dense(weights, bias[:, 0], before, x, TANH * (number < len(self.layers)))
        outputs = torch.empty(len(x), *grid)
        run(grid, 1, Stages(), stages, store(x, outputs))
        return outputs.permute(1, 2, 0)
