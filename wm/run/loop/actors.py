"""The actors' part of a round: one controller plays several environments as a batch, with noise."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from wm.config import Config, EnvConfig
from wm.envs import Observation, Policy, explorer, seeded_env
from wm.envs.objects import for_workers
from wm.models.actions import vigour
from wm.pool import Pool, Shared
from wm.real.collect import Collected, Shard, play_shard
from wm.real.play import Rules, play
from wm.real.policy import ControllerPolicy
from wm.run.learn.keys import recipe_of
from wm.run.loop.rounds import Round, Summary, run_once
from wm.run.stages.collect import collect_with


class Environments:
    def __init__(self, settings: EnvConfig, count: int) -> None:
        with ExitStack() as stack:
            self.all = [stack.enter_context(closing(seeded_env(settings))) for _ in range(count)]
            self.close = stack.pop_all().close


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


def exploration_of(config: Config) -> Exploration:
    if config.method != "agent":
        return Exploration(config.loop.exploration)
    recipe = recipe_of(config)
    return Exploration(recipe.exploration, recipe.exploration_skew, True, recipe.boredom)


class _Row(NamedTuple):
    walk: Any
    rng: np.random.Generator
    strength: float
    sights: Counter[bytes]


class NoisyPolicy:
    """Each row's explorer is added to continuous actions, and now and then replaces others."""

    def __init__(
        self, policy: ControllerPolicy, explorers: list[Policy], exploration: Exploration
    ) -> None:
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
        (walk, rng, strength, sights), shape = self._rows[row], self._policy.model.shape.action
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

        return self._policy.act(observations, state, disturb)


def act_shard(
    rules: Rules, environments: Environments, policy: ControllerPolicy, config: Config, shard: Shard
) -> list[Collected]:
    """All episodes of a shard, in no more environments than can each reach the time limit.

    A lone environment hands its episodes in as they come.
    """
    envs = environments.all[: max(1, shard.left // rules.interface.time_limit)]
    own = config.loop.correlation
    settings = config.collect if own is None else config.collect.changed(correlation=own)
    explorers = [explorer(settings, rules.interface.action, env) for env in envs]
    noisy = NoisyPolicy(policy, explorers, exploration_of(config))
    if config.loop.environments == 1:
        return play_shard(rules, envs[0], noisy, shard)
    episodes = play(envs, rules, noisy, map(shard.seed, itertools.count()), shard.left)
    return [Collected(played) for played in episodes]


class Actors:
    def __init__(self, config: Config, pool: Pool) -> None:
        self._pool, self._count = pool, config.loop.environments
        slot = "env" if config.env.single_instance else "actor"
        self._environments = Shared(slot, Environments, for_workers(config.env), self._count)

    def collect(self, round: Round, policy: Shared) -> Summary:
        job = round.job(pool=self._pool)
        if job.config.offline:
            return {"real_steps": 0, "findings": {}}
        task = (self._environments, policy, job.config)
        batch = self._count if self._count > 1 else 0
        work = partial(collect_with, job, task=act_shard, players=task, batch=batch)
        return run_once(round.piece("collect"), work)
