"""The one loop over real episodes. Workers that only explore do not import torch."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

from wm.data.episodes import Episode
from wm.envs import Env, Interface, Observation, Policy
from wm.envs.making import CUT
from wm.envs.masks import encode_mask, made_legal, offered_mask
from wm.errors import RunFailed
from wm.pool import beat, extended_timeout
from wm.seeds import private_global_random

_STARTED: WeakSet[Env] = WeakSet()


class EpisodeObserver(Protocol):
    """Built for each real episode, from its environment."""

    def see(self, observation: Any, reward: float | None, info: dict[str, Any]) -> None:
        """After each call of `step`, and after `reset`, which has no reward."""

    def notes(self) -> dict[str, Any]:
        """At the end: what joins the episode's score."""


@dataclass(frozen=True)
class Rules:
    """How episodes are played. `steps`, `seconds` and `patience` each end one early."""

    interface: Interface
    observer: Callable[[Env], EpisodeObserver]
    steps: float = math.inf
    seconds: float = math.inf
    patience: int | None = None
    record: bool = False
    lenient: bool = False
    """A NaN action is no error: it ends the episode as `broken`."""


class RealEpisode:
    def __init__(self, env: Env, rules: Rules, seed: int) -> None:
        self._env, self._rules, self._interface, self.seed = env, rules, rules.interface, seed
        self._observer = rules.observer(env)
        self._seen: list[Observation] = []
        self._actions: list[np.ndarray] = []
        self.rewards: list[float] = []
        """One for each call of `step`."""
        self.terminated = self.truncated = self.broken = self.over = False
        self.cut = False
        """By the clock."""
        # The first reset may load a simulator, and so take longer than `worker_timeout`.
        with nullcontext() if env in _STARTED else extended_timeout():
            self._observation, self._info = env.reset(seed=seed)
        _STARTED.add(env)
        self._deadline = time.monotonic() + rules.seconds
        self._observer.see(self._observation, None, self._info)
        beat()

    @property
    def unfinished(self) -> bool:
        """Whether we cut it, for want of a time limit of its own."""
        return CUT in self._info

    def _mask(self) -> Any:
        return offered_mask(self._env, self._info) if self._interface.observation.mask else None

    def observe(self) -> Observation:
        shown = self._env.render() if self._interface.render else self._observation
        try:
            self._latest = self._interface.encode(shown, self._mask())
        except RunFailed as error:
            where = f"at step {len(self.rewards)} (episode seed {self.seed})"
            raise RunFailed(f"{error}, {where}") from None
        return self._latest

    def act(self, action: np.ndarray, most: float) -> int:
        """One decision, of at most `most` calls of `step`; returns how many it made."""
        rules, rewards, before = self._rules, self.rewards, len(self.rewards)
        codec = self._interface.action
        self.over = self.broken = rules.lenient and bool(np.isnan(action).any())
        if rules.record:
            self._seen.append(self._latest)
            self._actions.append(action)
        while len(rewards) - before < min(most, self._interface.action_repeat) and not self.over:
            if len(rewards) == before:
                given = codec.to_env(action)
            elif (mask := self._mask()) is not None:
                given = codec.to_env(action := made_legal(codec, action, encode_mask(codec, mask)))
            outcome = self._env.step(copy.copy(given))  # An environment may change it.
            self._observation, reward, self.terminated, self.truncated, self._info = outcome
            rewards.append(float(np.asarray(reward).item()))
            self._observer.see(self._observation, rewards[-1], self._info)
            waited = rules.patience and len(rewards) >= rules.patience
            stalled = waited and max(rewards[-(rules.patience or 0) :]) <= 0
            ended = self.terminated or stalled or len(rewards) >= rules.steps
            self.cut = not (ended or self.truncated) and time.monotonic() >= self._deadline
            self.over = bool(ended or self.truncated or self.cut)
            beat()
        return len(rewards) - before

    def finish(self) -> "RealEpisode":
        """Call this before the environment is reset again."""
        self.notes = self._observer.notes()
        if self._rules.record:
            with suppress(RunFailed):  # A simulation may end by blowing up.
                self.observe()
            self._seen.append(self._latest)
        return self

    def recorded(self) -> Episode:
        seen = {name: np.stack([each[name] for each in self._seen]) for name in self._latest}
        firsts = np.arange(0, len(self.rewards), self._interface.action_repeat)
        rewards = np.add.reduceat(self.rewards, firsts)
        return Episode(seen, np.stack(self._actions), rewards, bool(self.terminated))


def play(
    envs: Sequence[Env], rules: Rules, policy: Policy, seeds: Iterable[int], steps: float = math.inf
) -> Iterator[RealEpisode]:
    """Step the environments as one batch, until the `seeds` or the `steps` of all are used up."""
    seeds = iter(seeds)
    firsts = [next(seeds) for _ in envs]
    # Many environments ignore their seed and draw from the global generators.
    with private_global_random(firsts[0]):
        running = [RealEpisode(env, rules, seed) for env, seed in zip(envs, firsts, strict=True)]
        state = policy.start(firsts)
        while steps and not any(episode.over for episode in running):
            seen = [episode.observe() for episode in running]
            batch = {name: np.stack([each[name] for each in seen]) for name in seen[0]}
            actions, state = policy.act(batch, state)
            for row, env in enumerate(envs):
                if steps:
                    steps -= running[row].act(actions[row], steps)
                if steps and running[row].over and (seed := next(seeds, None)) is not None:
                    yield running[row].finish()
                    running[row] = RealEpisode(env, rules, seed)
                    policy.restart(state, row, seed)
        yield from (episode.finish() for episode in running if episode.rewards or episode.broken)
