"""Policies that explore without looking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wm.agent.agent import Policy
from wm.config.schema import CollectConfig
from wm.envs.interface import Env
from wm.envs.menu import Actions
from wm.envs.observations import Observation


@dataclass
class _Walker:
    rng: np.random.Generator
    value: np.ndarray | None = None
    left: int = 0


@dataclass(frozen=True)
class _Explorer:
    codec: Actions

    def start(self, seeds: Sequence[int]) -> list[_Walker]:
        # The 1 keeps these numbers apart from those of an environment with the same seed.
        return [_Walker(np.random.default_rng([seed, 1])) for seed in seeds]

    def act(self, observations: Observation, state: list[_Walker]) -> tuple[np.ndarray, Any]:
        return np.stack([self._next(walker) for walker in state]), state

    def _next(self, walker: _Walker) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class HeldRandom(_Explorer):
    """A uniform action, held for 1 to `hold` decisions."""

    hold: int = 1

    def _next(self, walker: _Walker) -> np.ndarray:
        if walker.value is None or walker.left == 0:
            walker.value = self.codec.from_uniform(walker.rng.random(self.codec.size))
            walker.left = int(walker.rng.integers(self.hold)) + 1
        walker.left -= 1
        return walker.value


@dataclass(frozen=True)
class CorrelatedNoise(_Explorer):
    """A Gaussian AR(1) walk, mapped so that all actions are equally likely."""

    correlation: float

    def _next(self, walker: _Walker) -> np.ndarray:
        value = walker.rng.standard_normal(self.codec.size)
        if walker.value is not None:
            value = self.correlation * walker.value + math.sqrt(1 - self.correlation**2) * value
        walker.value = value
        return self.codec.from_uniform(np.array([(1 + math.erf(x / 2**0.5)) / 2 for x in value]))


@dataclass(frozen=True)
class Suggested(_Explorer):
    """Whatever the environment's `suggest_action(rng)` proposes."""

    env: Any

    def _next(self, walker: _Walker) -> np.ndarray:
        return self.codec.from_env(self.env.unwrapped.suggest_action(walker.rng))


def explorer(settings: CollectConfig, codec: Actions, env: Env) -> Policy:
    if settings.policy == "suggested":
        return Suggested(codec, env)
    if settings.policy == "correlated" or (settings.policy == "auto" and not codec.categories):
        return CorrelatedNoise(codec, settings.correlation)
    return HeldRandom(codec, 1 if settings.policy == "uniform" else settings.hold)
