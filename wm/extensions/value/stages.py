"""`ValueDynamics` as stages for the C kernels."""

import torch

from wm.extensions.value import JITTER, LARGE_OUTPUT, SHARPNESS, Value, ValueDynamics
from wm.fast.stages import SILU, Stages, dense, new_rows, silu, stage, tanh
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
    first, second, last = (new_rows(layer.out_features) for layer in value.layers)
    stages += dense(value.first.weight * gains, value.first.bias, seen, first)
    stages += stage("normalise_rows", len(first), first) + silu(first)
    stages += dense(value.second.weight, value.second.bias, first, second, SILU)
    head = (value.scale * value.head.weight, value.centre + value.scale * value.head.bias)
    stages += dense(*head, second, last)
    return stages + stage("add_value", *value.limits.tolist(), last, tile.alive, tile.total)
