"""A controller with the noise of exploration."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from wm.config import CollectConfig
from wm.envs import Env, Observation, Policy, explorer
from wm.models.actions import ActionShape, action_shape, vigour
from wm.real.collect import Collected, Shard, play_shard
from wm.real.play import Rules


@dataclass(frozen=True)
class Exploration:
    strength: float | list[float]
    """Or the range from which each episode draws its own."""
    skew: float = 1
    """That draw is a uniform number to this power."""
    relative: bool = False
    """Noise is in units of the action's own size."""
    boredom: float = 0
    """The share of the way to the range's end that each earlier sight of an observation adds."""


class _Row(NamedTuple):
    walk: Any
    rng: np.random.Generator
    strength: float
    sights: Counter[bytes]


class NoisyPolicy:
    """Each row's explorer is added to continuous actions, and now and then replaces others."""

    def __init__(
        self, policy: Any, explorers: list[Policy], exploration: Exploration, shape: ActionShape
    ) -> None:
        """The `policy` takes a function that disturbs its actions, as `ControllerPolicy` does."""
        self._shape = shape
        self._policy, self._explorers, self._exploration = policy, explorers, exploration
        self._rows: dict[int, _Row] = {}

    def start(self, seeds: Sequence[int]) -> Any:
        state = self._policy.start(seeds)
        for row, seed in enumerate(seeds):
            self.restart(state, row, seed)
        return state

    def restart(self, state: Any, row: int, seed: int) -> None:
        self._policy.restart(state, row, seed)
        low, high = np.resize(self._exploration.strength, 2).tolist()
        share = np.random.default_rng([seed, 3]).random() ** self._exploration.skew
        walk, rng = self._explorers[row].start([seed]), np.random.default_rng([seed, 2])
        self._rows[row] = _Row(walk, rng, low + (high - low) * share, Counter())

    def _disturbed(self, seen: Observation, row: int, action: np.ndarray) -> np.ndarray:
        (walk, rng, strength, sights), shape = self._rows[row], self._shape
        (other,), _ = self._explorers[row].act({k: x[row, None] for k, x in seen.items()}, walk)
        size = 1.0
        if self._exploration.relative and shape.amounts:
            size = float(vigour(torch.from_numpy(action[-shape.amounts :])))
        added = (action + strength * size * other).clip(-1, 1)
        if shape.continuous:
            return added
        if self._exploration.boredom:
            mark = hashlib.sha1(b"".join(x[row].tobytes() for x in seen.values())).digest()
            bored = min(1, self._exploration.boredom * sights[mark])
            strength += bored * (np.max(self._exploration.strength) - strength)
            sights[mark] += 1
        choices = len(shape.categories) or shape.size  # A pointer's cell is a choice too.
        chosen = other if rng.random() < strength else action
        return np.concatenate([chosen[:choices], added[choices:]])

    def act(self, observations: Observation, state: Any) -> tuple[np.ndarray, Any]:
        def disturb(actions: np.ndarray) -> np.ndarray:
            rows = [self._disturbed(observations, *pair) for pair in enumerate(actions)]
            return np.array(rows, np.float32)

        actions, state = self._policy.act(observations, state, disturb)
        return actions, state


def dithered_shard(
    rules: Rules, env: Env, settings: CollectConfig, baseline: Policy, strength: float, shard: Shard
) -> list[Collected]:
    """A prefill by the baseline, in place of random play."""
    noise = [explorer(settings, rules.interface.action, env)]
    noisy = NoisyPolicy(baseline, noise, Exploration(strength), action_shape(rules.interface))
    return play_shard(rules, env, noisy, shard)
