"""The rows that the stages of a dream share."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wm.fast.layout import Buffers
from wm.fast.stages import Stages, fetch, new_rows, stage, store, width
from wm.method.interfaces import Noise, State
from wm.method.starts import noise_sizes
from wm.models import RnnShape


class Tile(Buffers):
    """A controller reads `seen` and fills `outputs` and `action`. A world reads `action` and the
    noise, changes the state, and fills `reward` and `survival`."""

    def __init__(self, shape: RnnShape) -> None:
        super().__init__(shape, (1, width()), torch.device("cpu"))
        self.seen, self.outputs = self.for_controller[:-1], new_rows(shape.action.features)
        self.gumbel, self.normal, self.uniform = map(new_rows, noise_sizes(shape))
        self.reward, self.survival = new_rows(1), new_rows(1)
        self._score, unscored = new_rows(2), new_rows(2)
        self.total, self.alive = self._score.split(1)
        unscored[1] = 1
        self._unscored = stage("copy_rows", 2, unscored, self._score)

    def started(self, state: State) -> Stages:
        stages = self._unscored + fetch(self.z, state.z, "prf")
        if self.shape.hidden:
            stages += fetch(self.h, state.h, "prf") + fetch(self.c, -2 * state.cell, "prf")
        return stages

    def paused(self, grid: tuple[int, int]) -> tuple[Stages, Stages]:
        """The stages that put a batch's dreams aside, and those that take them up again."""
        aside, again = Stages(), Stages()
        for rows in (self.seen, self.c, self._score):
            kept = torch.empty(len(rows), *grid)
            aside, again = aside + store(rows, kept), again + fetch(rows, kept, "fpr")
        return aside, again

    def drawn(self, noise: Noise) -> Stages:
        """Each step's own, from `noise_of_steps`."""
        stages = fetch(self.normal, noise.normal, "sfr") + fetch(self.uniform, noise.uniform, "sfr")
        if self.shape.gaussians > 1:
            stages += fetch(self.gumbel, noise.gumbel.flatten(1, 2), "sfr")
        return stages

    def outcome(self, least: float = -math.inf, most: float = math.inf) -> Stages:
        """`reward`, within these limits, and `survival`, from the first rows of `head`."""
        return stage("expect_outcome", least, most, self.head, self.reward, self.survival)

    def choices(self, sharpness: float | None) -> Stages:
        """The categories of `action`: the best, or drawn by so many times their logits."""
        stages, first = Stages(), 0
        for count, uniform in zip(self.shape.action.categories, self.uniform, strict=False):
            logits, out = self.outputs[first : first + count], self.action[first : first + count]
            if sharpness is None:
                stages += stage("choose_best", count, logits, out)
            else:
                stages += stage("choose_by_chance", count, sharpness, logits, uniform, out)
            first += count
        return stages

    def amounts(self, rows: Tensor) -> Tensor:
        """Those of `action`, `outputs` or `uniform` that belong to no category."""
        return rows[len(rows) - self.shape.action.amounts :]


class TiledWorld(NamedTuple):
    """A `Dynamics` as stages."""

    tile: Tile
    step: Stages
    end: Stages = Stages()
    """Adds what is still to come to the tile's `total`."""
