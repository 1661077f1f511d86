"""An actor of the loop: one controller plays several environments as a batch, with noise."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from wm.agent.policy import ControllerPolicy
from wm.config.schema import CollectConfig, EnvConfig
from wm.envs.interface import Env, Interface
from wm.envs.observations import Observation
from wm.errors import RunFailed
from wm.pool import beat
from wm.rollout.explore import explorer
from wm.rollout.real import Played, episode_of, reset, seeded_env, stalled
from wm.rollout.tasks import Collected, Share, collected
from wm.seeds import private_global_random


class Environments:
    def __init__(self, settings: EnvConfig, count: int) -> None:
        with ExitStack() as stack:
            self.all = [stack.enter_context(closing(seeded_env(settings))) for _ in range(count)]
            self.close = stack.pop_all().close


@dataclass(frozen=True)
class Exploration:
    policy: CollectConfig
    strength: float
    added: bool
    """Whether the exploring policy's action is added as noise, or replaces the controller's."""


class _Lane:
    """One episode in one environment."""

    def __init__(self, env: Env, interface: Interface, noise: Exploration, seed: int) -> None:
        self._env, self._interface, self._noise, self.seed = env, interface, noise, seed
        self._explorer = explorer(noise.policy, interface.action, env)
        self._walk, self._rng = self._explorer.start([seed]), np.random.default_rng([seed, 2])
        self._decisions: list[tuple[Observation, np.ndarray]] = []
        self._rewards: list[float] = []
        self._observation, self._info = reset(env, seed)
        self._terminated = self.over = False

    def _shown(self) -> object:
        return self._env.render() if self._interface.render else self._observation

    def look(self) -> Observation:
        try:
            self._seen = self._interface.observation.encode(self._shown())
        except RunFailed as error:
            where = f"at step {len(self._rewards)} (episode seed {self.seed})"
            raise RunFailed(f"{error}, {where}") from None
        return self._seen

    def disturbed(self, action: np.ndarray) -> np.ndarray:
        (other,), self._walk = self._explorer.act({}, self._walk)
        if self._noise.added:
            return (action + self._noise.strength * other).clip(-1, 1)
        return other if self._rng.random() < self._noise.strength else action

    def act(self, action: np.ndarray, most: int) -> int:
        """One decision, of at most `most` calls of `step`; returns how many it made."""
        self._decisions.append((self._seen, action))
        calls = 0
        while calls < min(most, self._interface.action_repeat) and not self.over:
            outcome = self._env.step(self._interface.action.to_env(action))
            self._observation, reward, self._terminated, truncated, self._info = outcome
            self._rewards.append(float(np.asarray(reward).item()))
            cut = truncated or stalled(self._rewards, self._noise.policy.patience)
            self.over, calls = self._terminated or cut, calls + 1
            beat()
        return calls

    def finish(self) -> Iterator[Collected]:
        if self._rewards:
            rewards, ended = np.array(self._rewards), bool(self._terminated)
            played = Played(rewards, ended, {}, self._info, self._shown(), 0)
            yield collected(episode_of(self._interface, self._decisions, played), played, self.seed)


def act_share(
    environments: Environments,
    interface: Interface,
    policy: ControllerPolicy,
    noise: Exploration,
    share: Share,
) -> list[Collected]:
    """All episodes of a share, in no more environments than can each reach the time limit."""
    seeds, left = map(share.seed, itertools.count()), share.steps
    envs = environments.all[: max(1, share.steps // interface.time_limit)]
    found: list[Collected] = []

    def disturb(actions: np.ndarray) -> np.ndarray:
        pairs = zip(lanes, actions, strict=True)
        return np.stack([lane.disturbed(action) for lane, action in pairs]).astype(np.float32)

    with private_global_random(share.seed(0)):
        lanes = [_Lane(env, interface, noise, next(seeds)) for env in envs]
        state = policy.start([lane.seed for lane in lanes])
        while left:
            seen = [lane.look() for lane in lanes]
            batch = {name: np.stack([each[name] for each in seen]) for name in seen[0]}
            actions, state = policy.act(batch, state, disturb)
            for row, env in enumerate(envs):
                if left:
                    left -= lanes[row].act(actions[row], left)
                if left and lanes[row].over:
                    found += lanes[row].finish()
                    lanes[row] = _Lane(env, interface, noise, next(seeds))
                    policy.restart(state, row, lanes[row].seed)
        found += [episode for lane in lanes for episode in lane.finish()]
    return found
