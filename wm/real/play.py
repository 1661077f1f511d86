"""The one loop over real episodes. Workers that only explore do not import torch."""

import copy
import math
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

from wm.data.episodes import Episode
from wm.envs import Env, Interface, Observation, Policy
from wm.envs.making import CUT
from wm.envs.masks import encode_mask, made_legal, offered_mask
from wm.envs.plant import COST, Plant
from wm.errors import RunFailed, explained
from wm.pool import beat, extended_timeout
from wm.seeds import private_global_random

_STARTED: WeakSet[Env] = WeakSet()
_LARGEST_REWARD = float(np.finfo(np.float32).max)
_RESETS = 8
"""Tries to begin an episode, each with a seed of its own."""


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
    tally: Path | None = None
    """A file that gets a byte before each call of `step`. Its size still counts after a kill."""
    plant: Plant = Plant()  # noqa: RUF009  (It is frozen.)
    """Its limits are watched, and whoever plays is held to its `max_change`."""


class _Fault(Exception):
    """The environment has raised an error, or given NaN or infinity. That cuts the episode."""


@contextmanager
def _asking_the_environment() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if explained(error):
            raise
        cause = traceback.format_exc().rstrip()
        raise _Fault(f"the environment raised an error:\n{cause}") from error


class RealEpisode:
    def __init__(self, env: Env, rules: Rules, seed: int) -> None:
        self._env, self._rules, self._interface, self.seed = env, rules, rules.interface, seed
        self._observer = rules.observer(env)
        self._seen: list[Observation] = []
        self._actions: list[np.ndarray] = []
        self.rewards: list[float] = []
        """One for each call of `step` that went well."""
        self.steps = 0
        """All calls of `step`."""
        self.faults: list[str] = []
        """What went wrong in the environment, in resets too."""
        self.breaches: Counter[str] = Counter()
        """For each of the plant's limits, the calls of `step` that broke it."""
        self._costs: list[bool] = []
        self._last_action: np.ndarray | None = None
        self.terminated = self.truncated = self.broken = self.over = False
        self.cut = self.failed = False
        """By the clock, and by a fault."""
        self._reset()
        self._deadline = time.monotonic() + rules.seconds
        self._observer.see(self._observation, None, self._info)
        beat()

    def _reset(self) -> None:
        for attempt in range(_RESETS):
            # The first reset may load a simulator, and so take longer than `worker_timeout`.
            patient = nullcontext() if self._env in _STARTED else extended_timeout()
            try:
                with patient, _asking_the_environment():
                    self._observation, self._info = self._env.reset(seed=self.seed ^ attempt << 24)
                _STARTED.add(self._env)
                return self._look()
            except _Fault as fault:
                self._note(fault)
                if len(self.faults) == _RESETS:  # A worker is then replaced, with its environment.
                    raise fault.__cause__ or RunFailed(self.faults[-1]) from None

    def _note(self, fault: _Fault) -> None:
        self.faults.append(f"at step {self.steps} (episode seed {self.seed}), {fault}")

    @property
    def unfinished(self) -> bool:
        """Whether we cut it, for want of a time limit of its own."""
        return CUT in self._info

    def _mask(self) -> Any:
        return offered_mask(self._env, self._info) if self._interface.observation.mask else None

    def _look(self) -> None:
        with _asking_the_environment():
            shown = self._env.render() if self._interface.render else self._observation
            mask = self._mask()
        try:
            self.observation = self._interface.encode(shown, mask)
        except RunFailed as error:
            raise _Fault(error) from None

    def _step(self, given: Any) -> None:
        self.steps += 1
        if self._rules.tally:  # A worker on another machine has no such folder.
            with suppress(OSError), self._rules.tally.open("ab", buffering=0) as tally:
                tally.write(b".")
        with _asking_the_environment():
            outcome = self._env.step(copy.copy(given))  # An environment may change it.
            self._observation, reward, self.terminated, self.truncated, self._info = outcome
            reward = float(np.asarray(reward).item())
        if not abs(reward) <= _LARGEST_REWARD:
            raise _Fault("the environment gave a reward that is NaN or infinite")
        self.rewards.append(reward)
        self._watch_limits()
        self._observer.see(self._observation, reward, self._info)

    def _watch_limits(self) -> None:
        plant = self._rules.plant
        self._costs.append(plant.is_costly(self._info))
        self.breaches.update([COST] * self._costs[-1])
        if plant.limits:
            with suppress(RunFailed):  # A reading that is not finite is a fault.
                vector = self._interface.observation.encode(self._observation)["vector"]
                self.breaches.update(plant.broken(vector))

    def _decide(self, action: np.ndarray, most: float) -> None:
        rules, rewards, codec = self._rules, self.rewards, self._interface.action
        for repeat in range(int(min(most, self._interface.action_repeat))):
            if not repeat:
                given = codec.to_env(action)
            elif (mask := self._mask()) is not None:
                given = codec.to_env(action := made_legal(codec, action, encode_mask(codec, mask)))
            self._step(given)
            waited = rules.patience and len(rewards) >= rules.patience
            stalled = waited and max(rewards[-(rules.patience or 0) :]) <= 0
            ended = self.terminated or stalled or len(rewards) >= rules.steps
            self.cut = not (ended or self.truncated) and time.monotonic() >= self._deadline
            self.over = bool(ended or self.truncated or self.cut)
            beat()
            if self.over:
                break
        if not self.over or (rules.record and not self.terminated):
            self._look()
        elif rules.record:
            with suppress(_Fault):  # A simulation may end by blowing up.
                self._look()

    def act(self, action: np.ndarray, most: float) -> int:
        """One decision, of at most `most` calls of `step`; returns how many it made.

        A fault ends the episode as if it had been cut before this decision.
        """
        seen, steps, rewards = self.observation, self.steps, len(self.rewards)
        self.over = self.broken = self._rules.lenient and bool(np.isnan(action).any())
        if self._rules.plant.max_change and self._last_action is not None:
            action = self._rules.plant.within_max_change(action, self._last_action)
        self._last_action = action
        try:
            if not self.broken:
                self._decide(action, most)
        except _Fault as fault:
            self._note(fault)
            self.over = self.failed = True
            self.terminated = self.truncated = False
            del self.rewards[rewards:], self._costs[rewards:]
        else:
            if self._rules.record:
                self._seen.append(seen)
                self._actions.append(action)
        return self.steps - steps

    def finish(self) -> "RealEpisode":
        """Call this before the environment is reset again."""
        self.notes = self._observer.notes()
        return self

    def recorded(self) -> Episode:
        every = [*self._seen, self.observation]
        seen = {name: np.stack([each[name] for each in every]) for name in self.observation}
        firsts = np.arange(0, len(self.rewards), self._interface.action_repeat)
        actions = np.array(self._actions).reshape(-1, self._interface.action.size)
        costs = np.logical_or.reduceat(self._costs, firsts) if any(self._costs) else None
        rewards = np.add.reduceat(self.rewards, firsts)
        return Episode(seen, actions, rewards, bool(self.terminated), costs)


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
            seen = [episode.observation for episode in running]
            batch = {name: np.stack([each[name] for each in seen]) for name in seen[0]}
            actions, state = policy.act(batch, state)
            for row, env in enumerate(envs):
                if steps:
                    steps -= running[row].act(actions[row], steps)
                if steps and running[row].over and (seed := next(seeds, None)) is not None:
                    yield running[row].finish()
                    running[row] = RealEpisode(env, rules, seed)
                    policy.restart(state, row, seed)
        yield from (episode.finish() for episode in running if episode.steps or episode.broken)
