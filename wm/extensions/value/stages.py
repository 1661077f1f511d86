"""`ValueDynamics` and the value as stages for the C kernels."""

import torch
from torch import Tensor

from wm.extensions.value import JITTER, LARGE_OUTPUT, SHARPNESS, Value, ValueDynamics
from wm.fast.stages import SILU, Stages, dense, fetch, new_rows, run, silu, stage, store, tanh
from wm.fast.tile import Tile, TiledWorld


class TiledValueDynamics(ValueDynamics):
    def tiled(self) -> TiledWorld | None:
        if not (inner := self.inner.tiled()):
            return None
        tile, value, count = inner.tile, self.value, len(inner.tile.outputs)
        uniform, amounts = tile.amounts(tile.uniform), tile.amounts(tile.action)
        step = tile.choices(SHARPNESS)
        step += stage("jitter_amounts", len(amounts), JITTER, uniform, amounts) + inner.step
        costs = (LARGE_OUTPUT, self.restraint * float(value.scale) / count, float(value.discount))
        rows = (tile.outputs, tile.reward, tile.survival)
        step += stage("restrain_and_discount", count, *costs, *rows)
        return TiledWorld(tile, step, _remaining(tile, value))


def _remaining(tile: Tile, value: Value) -> Stages:
    stages, seen, gains = Stages(), tile.z, value.gains
    if hidden := len(tile.h):  # As `value_inputs`. The tile holds -2 times the cell.
        seen, gains = new_rows(2 * hidden), gains * torch.tensor([1, 0.5]).repeat_interleave(hidden)
        stages += stage("copy_rows", hidden, tile.h, seen) + tanh(tile.c, seen[hidden:], -0.5)
    layers, last = _layers(value, seen, gains)
    adding = stage("add_value", *value.limits.tolist(), last, tile.alive, tile.total)
    return stages + layers + adding


def tiled_values(value: Value, seen: Tensor) -> Tensor:
    """What `value` gives for `[N, F]`."""
    rows, values = new_rows(seen.shape[1]), torch.empty(1, len(seen))
    layers, last = _layers(value, rows, value.gains)
    run((1, len(seen)), 1, fetch(rows, seen, "rf"), layers, store(last, values))
    return values[0].clamp_(*value.limits)


def _layers(value: Value, seen: Tensor, gains: Tensor) -> tuple[Stages, Tensor]:
    """`Value.unbounded`, and the row that it fills."""
    first, second, last = (new_rows(layer.out_features) for layer in value.layers)
    stages = dense(value.first.weight * gains, value.first.bias, seen, first)
    stages += stage("normalise_rows", len(first), first) + silu(first)
    stages += dense(value.second.weight, value.second.bias, first, second, SILU)
    head = (value.scale * value.head.weight, value.centre + value.scale * value.head.bias)
    return stages + dense(*head, second, last), last
