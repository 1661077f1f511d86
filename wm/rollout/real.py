"""Play one episode in the real environment. Collection, selection and the test share this loop."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np

from wm.agent.agent import Agent, Policy, RecordingAgent
from wm.config.schema import EnvConfig
from wm.data.episodes import Episode
from wm.envs.interface import Env, Interface, make_env
from wm.envs.observations import Observation
from wm.errors import RunFailed
from wm.pool import Shared, beat, patience
from wm.seeds import private_global_random

_STARTED: WeakSet[Env] = WeakSet()


@dataclass(frozen=True)
class Budget:
    """Ends an episode early."""

    steps: float = math.inf
    seconds: float = math.inf
    patience: int | None = None


@dataclass(frozen=True)
class Played:
    rewards: np.ndarray
    """One for each call of `step`."""
    terminated: bool
    first_info: dict[str, Any]
    last_info: dict[str, Any]
    last_observation: Any
    seconds: float
    timed_out: bool = False


def stalled(rewards: list[float], steps: int | None) -> bool:
    """Whether none of the last so many rewards is positive."""
    return bool(steps and len(rewards) >= steps and max(rewards[-steps:]) <= 0)


def shared_env(settings: EnvConfig, slot: str = "env") -> Shared:
    return Shared(slot, seeded_env, settings)


def seeded_env(settings: EnvConfig) -> Env:
    """Every worker builds the same environment, even one whose constructor draws at random."""
    with private_global_random(0):
        return make_env(settings.id, settings.kwargs, settings.time_limit, settings.render)


def reset(env: Env, seed: int) -> tuple[Any, dict[str, Any]]:
    """The first reset may load a simulator, and so take longer than `worker_timeout`."""
    with nullcontext() if env in _STARTED else patience():
        first = env.reset(seed=seed)
    _STARTED.add(env)
    beat()
    return first


def play(
    env: Env,
    interface: Interface,
    agent: Agent,
    seed: int,
    budget: Budget,
    watch: Callable[[Any], None] | None = None,
) -> Played:
    """`watch` is called with every observation."""
    rewards: list[float] = []
    began = time.monotonic()
    # Many environments ignore their seed and draw from the global generators.
    with private_global_random(seed):
        observation, first_info = reset(env, seed)
        agent.reset(seed)
        deadline = time.monotonic() + budget.seconds
        over = terminated = timed_out = False
        info = first_info
        while True:
            if interface.render:
                observation = env.render()
            if watch:
                watch(observation)
            if over:
                break
            try:
                action = agent.act(observation)
            except RunFailed as error:
                raise RunFailed(f"{error}, at step {len(rewards)} (episode seed {seed})") from None
            observation, reward, terminated, truncated, info = env.step(action)
            rewards.append(float(np.asarray(reward).item()))
            over = terminated or truncated or len(rewards) >= budget.steps
            over = over or stalled(rewards, budget.patience)
            if not over and time.monotonic() >= deadline:
                over = timed_out = True
            beat()
    seconds = time.monotonic() - began
    ending = (info, observation, seconds, timed_out)
    return Played(np.array(rewards), bool(terminated), first_info, *ending)


def record(
    env: Env, interface: Interface, policy: Policy, seed: int, budget: Budget
) -> tuple[Episode, Played]:
    agent = RecordingAgent(interface, policy)
    played = play(env, interface, agent, seed, budget)
    return episode_of(interface, agent.decisions, played), played


def episode_of(
    interface: Interface, decisions: list[tuple[Observation, np.ndarray]], played: Played
) -> Episode:
    seen, actions = zip(*decisions, strict=True)
    try:
        last = interface.observation.encode(played.last_observation)
    except RunFailed:
        last = seen[-1]  # A simulation may end by blowing up.
    observations = {name: np.stack([*(each[name] for each in seen), last[name]]) for name in last}
    firsts = np.arange(0, len(played.rewards), interface.action_repeat)
    rewards = np.add.reduceat(played.rewards, firsts)
    return Episode(observations, np.stack(actions), rewards, played.terminated)
