"""Step 1: collect real episodes with an exploring policy."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from wm.config import CollectConfig
from wm.envs import Env, Policy, explorer
from wm.real.play import RealEpisode, Rules, play
from wm.seeds import Purpose, seed

_SECONDS_IN_A_TASK = 5.0
_BYTES_IN_A_TASK = 8 * 2**20


@dataclass(frozen=True)
class Shard:
    """A fixed part of a collection, of which `episodes` are stored and `left` steps are missing."""

    root_seed: int
    number: int
    episodes: int
    left: int

    def seed(self, episode: int) -> int:
        return seed(self.root_seed, Purpose.COLLECT, self.number, episode)


class Collected:
    """An episode on its way from a worker to the store."""

    def __init__(self, played: RealEpisode) -> None:
        episode = played.recorded()
        self.data, self.length = episode.to_bytes(), len(episode.actions)
        self.steps, self.reward = played.steps, float(np.sum(played.rewards))
        self.terminated, self.faults = episode.terminated, played.faults
        self.breaches = dict(played.breaches)
        self.whole = bool(played.terminated or played.truncated)
        self.notes: dict[str, Any] = played.notes


def collect_shard(rules: Rules, env: Env, settings: CollectConfig, shard: Shard) -> list[Collected]:
    return play_shard(rules, env, explorer(settings, rules.interface.action, env), shard)


def play_shard(rules: Rules, env: Env, policy: Policy, shard: Shard) -> list[Collected]:
    """The missing episodes of a shard.

    A slow task hands in early and is asked for the rest; the episodes do not depend on that. So
    does one that has met a fault, since its environment may have to be replaced.
    """
    deadline, steps, size = time.monotonic() + _SECONDS_IN_A_TASK, shard.left, 0
    found: list[Collected] = []
    while steps and size < _BYTES_IN_A_TASK and (not found or time.monotonic() < deadline):
        (played,) = play([env], rules, policy, [shard.seed(shard.episodes + len(found))], steps)
        found.append(Collected(played))
        steps, size = steps - found[-1].steps, size + len(found[-1].data)
        if played.faults:
            break
    return found
