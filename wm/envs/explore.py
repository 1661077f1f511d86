"""Policies that explore without looking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from wm.config import CollectConfig
from wm.envs.making import Env
from wm.envs.masks import made_legal
from wm.envs.menu import Actions
from wm.envs.observations import Observation


class Policy(Protocol):
    """What acts in a real environment: batched, with its state passed in and out."""

    def start(self, seeds: Sequence[int]) -> Any:
        """The state at the start of one episode for each seed."""

    def restart(self, state: Any, row: int, seed: int) -> None:
        """Begin a new episode in one row of a batch."""

    def act(self, observations: Observation, state: Any) -> tuple[np.ndarray, Any]:
        """Observations `[B, ...]` to actions `[B, A]`."""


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

    def restart(self, state: list[_Walker], row: int, seed: int) -> None:
        (state[row],) = self.start([seed])

    def act(self, observations: Observation, state: list[_Walker]) -> tuple[np.ndarray, Any]:
        actions = [self._next(walker) for walker in state]
        for row, mask in enumerate(observations.get("mask", ())):
            actions[row] = made_legal(self.codec, actions[row], mask, state[row].rng)
        return np.stack(actions), state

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


def explorer_kind(settings: CollectConfig, codec: Actions) -> str:
    automatic = "held" if codec.categories else "correlated"
    return automatic if settings.policy == "auto" else settings.policy


def explorer(settings: CollectConfig, codec: Actions, env: Env) -> Policy:
    if (kind := explorer_kind(settings, codec)) == "suggested":
        return Suggested(codec, env)
    if kind == "correlated":
        return CorrelatedNoise(codec, settings.correlation)
    return HeldRandom(codec, 1 if kind == "uniform" else settings.hold)
