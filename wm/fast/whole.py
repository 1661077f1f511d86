"""Whole dreams by the C kernels. They return what `Dreamer.returns` does."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from wm.fast.layers import WIDE
from wm.fast.networks import OwnNetwork, TiledNetwork
from wm.fast.stages import fetch, run, stage, store, tanh, width
from wm.fast.tile import Tile, TiledWorld
from wm.method.dream import Dreamer, PolicyOf
from wm.method.interfaces import State, latent_and_memory
from wm.method.starts import noise_of_steps
from wm.models import Network
from wm.pool import beat


class WholeDream:
    def __init__(self, dreamer: Dreamer, world: TiledWorld, kind: type[TiledNetwork]) -> None:
        tile, shape, settings = world.tile, dreamer.controller, dreamer.settings
        self._world, self._network, self._length = world, kind(tile, shape), settings.time_limit
        self._step = self._network.stages + tile.choices(1.0 if shape.sample else None)
        self._step += tanh(tile.amounts(tile.outputs), tile.amounts(tile.action)) + world.step
        stops = int(settings.stop_when_total_reward_exceeded)
        self._step += stage("add_reward", stops, tile.reward, tile.survival, tile.total, tile.alive)

    def __call__(self, weights: Any, start: State, blocks: Iterable[Tensor]) -> Tensor:
        """As `Dreamer.scores`. C runs one block of noise at a time, so a worker shows life."""
        tile, grid = self._world.tile, (start.z.shape[0], start.z.shape[1])
        loading, begin = self._network.load(weights), tile.started(start)
        left, total = self._length, torch.empty(1, *grid)
        for block in blocks:
            noise, steps = tile.drawn(noise_of_steps(block, tile.shape)), min(left, len(block))
            before, left = loading + begin, left - steps
            if left:
                after, begin = tile.paused(grid)
            else:
                after = self._world.end + store(tile.total, total)
            run(grid, steps, before, noise + self._step, after)
            beat()
        return total[0]


@dataclass
class WholeDreamer(Dreamer):
    """Where a part of a dream has no stages, it goes step by step, as any `Dreamer`."""

    _wholes: dict[Any, WholeDream | None] = field(default_factory=dict, init=False)

    def whole(self, kind: type[TiledNetwork], grid: tuple[int, int]) -> WholeDream | None:
        if (kind, grid) not in self._wholes:
            world = self.features is latent_and_memory and self.dynamics_for(grid).tiled()
            self._wholes[kind, grid] = WholeDream(self, world, kind) if world else None
        return self._wholes[kind, grid]

    def network(
        self, kind: type[TiledNetwork], weights: Any, grid: tuple[int, int]
    ) -> Network | None:
        """The controller alone in C. What it returns is valid until its next call."""
        wide = self.rnn.keep.is_cpu and grid[0] * grid[1] >= WIDE
        if not (wide and self.features is latent_and_memory and width()):
            return None
        network = kind(tile := Tile(self.rnn.shape), self.controller)
        loading, outputs = network.load(weights), torch.empty(len(tile.outputs), *grid)
        after = store(tile.outputs, outputs)

        def call(seen: Tensor) -> Tensor:
            run(grid, 1, loading + fetch(tile.seen, seen, "prf"), network.stages, after)
            return outputs.permute(1, 2, 0)

        return call

    def scores(
        self, policy_of: PolicyOf, weights: Any, start: State, blocks: Iterable[Tensor]
    ) -> Tensor:
        plain = policy_of is Dreamer._policy_of and self.controller.size <= OwnNetwork.MOST_WEIGHTS
        if plain and (whole := self.whole(OwnNetwork, (start.z.shape[0], start.z.shape[1]))):
            return whole(weights, start, blocks)
        return super().scores(policy_of, weights, start, blocks)
