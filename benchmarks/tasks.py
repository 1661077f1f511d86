"""The rows of `suite.py`, in groups."""

from collections import deque
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from wm.config.loading import read_config
from wm.envs.families import pixel_keys

TEST_EPISODES = 50


class Task(NamedTuple):
    env_id: str
    steps: int
    reference: float | None
    """The return that counts as a share of 1."""
    keys: dict[str, Any] = {}  # noqa: RUF012  (Nothing changes it.)
    """They describe the environment, and never the agent."""


class Late(gymnasium.Env[np.ndarray, np.ndarray]):
    """Hold a leaky level at 0 through a pipe that delivers each dose two steps later."""

    observation_space = gymnasium.spaces.Box(-50, 50, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-3, 3)
        self.pipe = deque([0.0, 0.0])
        self.left = 40
        return np.array([self.level], np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        self.pipe.append(float(action[0]))
        self.level += self.pipe.popleft() - 0.05 * self.level + self.np_random.normal(0, 0.05)
        self.left -= 1
        return np.array([self.level], np.float32), -abs(self.level), False, not self.left, {}


def _dm_control(name: str, reference: float | None) -> Task:
    return Task(f"dm_control/{name}-v0", 100_000, reference, {"env.action_repeat": 2})


def _drawn(name: str, reference: float | None) -> Task:
    task = _dm_control(name, reference)
    return task._replace(keys=task.keys | pixel_keys(task.env_id))


def _atari(game: str, reference: float | None) -> Task:
    """Its step is four frames. The references are a human's scores."""
    return Task(f"ALE/{game}-v5", 100_000, reference, {"env.kwargs.repeat_action_probability": 0})


_DREAMER_V3 = {"cartpole-swingup": 614, "walker-walk": 639, "cheetah-run": 337}
_SIMBA_V2 = {
    "cartpole-swingup": 880,
    "cartpole-swingup_sparse": 558,
    "acrobot-swingup": 103,
    "reacher-hard": 890,
    "ball_in_cup-catch": 979,
    "finger-spin": 745,
    "finger-turn_hard": 533,
    "cheetah-run": 602,
    "walker-walk": 959,
    "walker-run": 693,
    "hopper-hop": 176,
    "quadruped-walk": 906,
}
"""Its published returns at 8 updates a step (Lee et al., 2025), as are those of the bodies."""
_DOOM = {f"env.{key}": value for key, value in read_config("doom").env.model_dump().items()}

GROUPS: dict[str, dict[str, Task]] = {
    "dm_control": {name: _dm_control(name, published) for name, published in _SIMBA_V2.items()},
    "bodies": {
        "hopper": Task("Hopper-v5", 100_000, 2927),
        "walker2d": Task("Walker2d-v5", 100_000, 4488),
        "halfcheetah": Task("HalfCheetah-v5", 100_000, 7505),
        "ant": Task("Ant-v5", 100_000, 3942),
        "humanoid": Task("Humanoid-v5", 100_000, 1825),
        "double-pendulum": Task("InvertedDoublePendulum-v5", 30_000, 9350),
    },
    "choices": {
        "cartpole": Task("CartPole-v1", 10_000, 475),
        "pendulum": Task("Pendulum-v1", 10_000, -170),
        "frozenlake": Task("FrozenLake-v1", 20_000, 0.7),
        "mountaincar": Task("MountainCar-v0", 30_000, -110),
        "doorkey": Task("MiniGrid-DoorKey-5x5-v0", 30_000, 0.9),
        "mountaincar-box": Task("MountainCarContinuous-v0", 50_000, 90),
        "taxi": Task("Taxi-v4", 50_000, 5),
        "lunarlander": Task("LunarLander-v3", 100_000, 200),
        "breakout": Task("MinAtar/Breakout-v1", 100_000, 18),
    },
    "hidden": {
        "blind-cartpole": Task("popgym-PositionOnlyCartPoleEasy-v0", 30_000, 0.95),
        "repeat-previous": Task("popgym-RepeatPreviousEasy-v0", 30_000, 0.9),
        "late": Task("tasks:Late", 4000, -10),
    },
    # No setting is chosen on these. They show whether a gain is general.
    "untuned": {
        "fish-swim": _dm_control("fish-swim", None),
        "pendulum-swingup": _dm_control("pendulum-swingup", None),
        "bipedalwalker": Task("BipedalWalker-v3", 100_000, None),
        "space-invaders": Task("MinAtar/SpaceInvaders-v1", 100_000, None),
        "lava-gap": Task("MiniGrid-LavaGapS7-v0", 30_000, None),
        "blind-pendulum": Task("popgym-PositionOnlyPendulumEasy-v0", 30_000, None),
    },
    "dm_pixels": {f"{name}-pixels": _drawn(name, x) for name, x in _DREAMER_V3.items()},
    "atari": {"pong": _atari("Pong", 14.6), "boxing": _atari("Boxing", 12)},
    "pictures": {
        "carracing": Task("CarRacing-v3", 300_000, 906, {"env.action_repeat": 4}),
        "take-cover": Task(_DOOM["env.id"], 100_000, 1230, _DOOM),
    },
    "like_doom_full": {
        "take-cover-full": Task(
            _DOOM["env.id"], 250_000, 1404, _DOOM | {"collect.mirror": [0, 2, 1]}
        ),
    },
    "untuned_pictures": {
        "finger-spin-pixels": _drawn("finger-spin", None),
        "ball_in_cup-catch-pixels": _drawn("ball_in_cup-catch", None),
        "breakout-atari": _atari("Breakout", None),
    },
}
TASKS = {name: task for group in GROUPS.values() for name, task in group.items()}
SHORT = ["finger-spin", "double-pendulum", "pendulum", "mountaincar", "repeat-previous", "late"]
"""Quick rows from each group, for daily work."""
