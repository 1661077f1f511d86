"""The tasks that play real episodes in workers. Those of explorers do not import torch."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wm.agent.agent import Agent
from wm.config.schema import CollectConfig, EnvConfig
from wm.data.episodes import Episode
from wm.envs.interface import Env, Interface, probe
from wm.errors import RunFailed
from wm.pool import beat, patience
from wm.rollout.explore import explorer
from wm.rollout.real import Budget, Played, play, record
from wm.seeds import Purpose, private_global_random, seed

_SECONDS_IN_A_TASK = 5.0
_BYTES_IN_A_TASK = 8 * 2**20


@dataclass(frozen=True)
class Collected:
    data: bytes
    length: int
    steps: int
    reward: float
    terminated: bool
    finding: dict[str, Any] | None


@dataclass(frozen=True)
class Share:
    """A fixed part of a collection, of which `episodes` are stored and `left` steps are missing."""

    root_seed: int
    number: int
    steps: int
    episodes: int
    left: int

    def seed(self, episode: int) -> int:
        return seed(self.root_seed, Purpose.COLLECT, self.number, episode)


def collected(episode: Episode, played: Played, episode_seed: int) -> Collected:
    (unusable,) = np.nonzero(~np.isfinite(played.rewards))
    if len(unusable):
        raise RunFailed(
            "the environment gave a reward that is NaN or infinite, "
            f"at step {unusable[0] + 1} (episode seed {episode_seed})"
        )
    facts = (len(episode.actions), len(played.rewards), float(played.rewards.sum()))
    return Collected(episode.to_bytes(), *facts, played.terminated, played.last_info.get("finding"))


def probe_env(settings: EnvConfig, collect: CollectConfig) -> Interface:
    with patience(), private_global_random(0):
        return probe(settings.model_dump(), needs_suggestions=collect.policy == "suggested")


def collect_share(
    env: Env, interface: Interface, settings: CollectConfig, share: Share
) -> list[Collected]:
    """The missing episodes of a share.

    A slow task hands in early and is asked for the rest; the episodes do not depend on that.
    """
    policy = explorer(settings, interface.action, env)
    deadline, steps, size = time.monotonic() + _SECONDS_IN_A_TASK, share.left, 0
    found: list[Collected] = []
    while steps and size < _BYTES_IN_A_TASK and (not found or time.monotonic() < deadline):
        episode_seed = share.seed(share.episodes + len(found))
        budget = Budget(steps, patience=settings.patience)
        episode, played = record(env, interface, policy, episode_seed, budget)
        found.append(collected(episode, played, episode_seed))
        steps, size = steps - found[-1].steps, size + len(found[-1].data)
    return found


def _score(env: Any, played: Played, horizon: int) -> dict[str, Any]:
    """`early` is the return of the first `horizon` steps, to compare with a dream's."""
    rewards = played.rewards
    score = {"return": float(rewards.sum()), "early": float(rewards[:horizon].sum())}
    extras: dict[str, Any] = {"steps": len(rewards), "finding": played.last_info.get("finding")}
    if hasattr(env.unwrapped, "covered_lines"):
        extras["coverage"] = np.cumsum([played.first_info["coverage"], *rewards]).tolist()
        extras["lines"] = env.unwrapped.covered_lines()
        extras["seconds"] = played.seconds
    return score | extras


@dataclass(frozen=True)
class Trial:
    """How episodes are played for a score."""

    interface: Interface
    budget: Budget
    horizon: int
    keep_rewards: bool = False


def play_trial(
    env: Env, trial: Trial, player: Any, parameters: np.ndarray | None, seed: int
) -> dict[str, Any]:
    """`player` is an explorer's settings, or the world model for a controller's `parameters`."""
    if parameters is None:
        policy = explorer(player, trial.interface.action, env)
    else:
        policy = player.with_parameters(parameters)
    played = play(env, trial.interface, Agent(trial.interface, policy), seed, trial.budget)
    score = _score(env, played, trial.horizon)
    if trial.keep_rewards:
        score |= {"rewards": played.rewards[: trial.horizon].tolist(), "cut": played.timed_out}
    return score


def play_match(
    env: Env,
    trial: Trial,
    policy: Any,
    parameters: np.ndarray,
    rivals: list[CollectConfig],
    seed: int,
) -> list[dict[str, Any]]:
    """A controller's score, then its rivals'. If the clock cuts its episode, they get its steps."""
    own = play_trial(env, trial, policy, parameters, seed)
    if own.get("cut"):
        trial = replace(trial, budget=Budget(own["steps"]))
    return [own, *(play_trial(env, trial, rival, None, seed) for rival in rivals)]


def play_candidate(
    env: Env, trial: Trial, policy: Any, parameters: np.ndarray, seeds: list[int]
) -> list[dict[str, Any]]:
    return [play_trial(env, trial, policy, parameters, seed) for seed in seeds]


def shrink_finding(env: Any, finding: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The finding with a short reproduction, and the steps that took."""
    with patience():
        shrunk: tuple[dict[str, Any], int] = env.unwrapped.shrink(finding, beat)
    return shrunk
