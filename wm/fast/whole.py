"""Whole dreams by the C kernels. They return what `Dreamer.returns` does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from wm.fast.networks import OwnNetwork, TiledNetwork
from wm.fast.stages import Stages, run, stage, store, tanh, width
from wm.fast.tile import TiledWorld
from wm.method.dream import Dreamer, PolicyOf
from wm.method.interfaces import State
from wm.method.starts import noise_of_steps
from wm.pool import beat


@dataclass
class WholeDreamer(Dreamer):
    """A batch too small to be worth compiling for goes step by step, as any `Dreamer`'s."""

    tiled: Callable[[], TiledWorld]
    fewest_steps: float
    _networks: dict[type, TiledNetwork] = field(default_factory=dict, init=False)

    def takes(self, dreams: int) -> bool:
        return dreams * self.settings.time_limit >= self.fewest_steps and bool(width())

    def scores(
        self, policy_of: PolicyOf, weights: Any, start: State, blocks: Iterable[Tensor]
    ) -> Tensor:
        plain = policy_of is Dreamer._policy_of and self.controller.size <= OwnNetwork.MOST_WEIGHTS
        if plain and self.takes(start.z.shape[:2].numel()):
            return self.whole(OwnNetwork, weights, start, blocks)
        return super().scores(policy_of, weights, start, blocks)

    def whole(
        self, kind: type[TiledNetwork], weights: Any, start: State, blocks: Iterable[Tensor]
    ) -> Tensor:
        """`[P, R]`. C runs for one block of noise at a time, so that a worker shows life."""
        tile, grid = self._world.tile, (start.z.shape[0], start.z.shape[1])
        if kind not in self._networks:
            self._networks[kind] = kind(tile, self.controller)
        network, left, total = self._networks[kind], self.settings.time_limit, torch.empty(1, *grid)
        loading, begin = network.load(weights), tile.started(start)
        for block in blocks:
            noise, steps = tile.drawn(noise_of_steps(block, self.rnn.shape)), min(left, len(block))
            before, left = loading + begin, left - steps
            if left:
                after, begin = tile.paused(grid)
            else:
                after = self._world.end + store(tile.total, total)
            run(grid, steps, before, noise + network.stages + self._after_network, after)
            beat()
        return total[0]

    @cached_property
    def _world(self) -> TiledWorld:
        return self.tiled()

    @cached_property
    def _after_network(self) -> Stages:
        """A step from the controller's `outputs` on."""
        tile, stops = self._world.tile, int(self.settings.stop_when_total_reward_exceeded)
        decide = tile.choices(1.0 if self.controller.sample else None)
        decide += tanh(tile.amounts(tile.outputs), tile.amounts(tile.action))
        score = stage("add_reward", stops, tile.reward, tile.survival, tile.total, tile.alive)
        return decide + self._world.step + score
