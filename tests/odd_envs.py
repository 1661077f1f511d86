"""Environments as strangers write them. Workers make them as `odd_envs:Name`."""

from pathlib import Path

import filelock
import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Eight cells, of which the last pays most. An episode has ten steps, and at best pays 8."""

    def __init__(self, length=10, tally=None):
        self.length, self.tally = length, tally
        self.action_space, self.observation_space = spaces.Discrete(3), spaces.Box(0, 1, (1,))

    def observe(self):
        return np.float32([self.cell / 7])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = int(self.np_random.integers(2, 6)), 0
        return self.observe(), {}

    def step(self, action):
        if self.tally:
            with Path(self.tally).open("a") as file:
                file.write(".")
        self.cell, self.steps = int(np.clip(self.cell + action - 1, 0, 7)), self.steps + 1
        return self.observe(), self.cell / 7, False, self.steps >= self.length, {}


class Shown(Corridor):
    """The corridor, as one of the `VIEWS`."""

    def __init__(self, view):
        super().__init__()
        self.observation_space, self.draw = VIEWS[view]

    def observe(self):
        return self.draw(self.cell, self.steps)


def _scene(shape, ground, thing, cell, dtype=np.float32):
    frame = np.full(shape, ground, dtype)
    frame[8:16, 2 * cell : 2 * cell + 6] = thing
    return frame


_TOPS = np.tile(np.float32([1, 1, 9e4, 1, 1, 1, 1, 1, 1, 1]), (12, 1))
_RGBD = np.broadcast_to(np.float32([255, 255, 255, 4]), (24, 24, 4))
VIEWS = {
    "table": (spaces.Box(0 * _TOPS, _TOPS), lambda x, t: np.where(_TOPS > 1, 3e4, x / 7)),
    "even_table": (spaces.Box(-1e4, 1e4, (12, 10)), lambda x, t: np.full((12, 10), x / 700)),
    "faint_table": (spaces.Box(0, 1, (20, 20)), lambda x, t: np.full((20, 20), 0.5 + x / 7e3)),
    "stacked_table": (
        spaces.Box(-np.inf, np.inf, (4, 20, 20)),
        lambda x, t: np.tile([1e3 * x, *[t % 2] * 19], (4, 20, 1)),
    ),
    "noisy": (
        spaces.Box(0, 1, (24, 24, 3)),
        lambda x, t: _scene((24, 24, 3), 0.2, [1, 0.2, 0.2], x) + 1e-4 * (t % 2),
    ),
    "depth": (spaces.Box(0, np.inf, (24, 24, 1)), lambda x, t: _scene((24, 24, 1), 2.2, 1.9, x)),
    "far_depth": (spaces.Box(0, 500, (24, 24, 1)), lambda x, t: _scene((24, 24, 1), 2.2, 1.9, x)),
    "rgbd": (
        spaces.Box(0 * _RGBD, _RGBD.copy()),
        lambda x, t: _scene((24, 24, 4), [9, 200, 9, 1.2], [9, 200, 9, 1.1], x),
    ),
    "symbols": (
        spaces.Box(0, 255, (24, 24, 3), np.uint8),
        lambda x, t: _scene((24, 24, 3), 1, 2, x, np.uint8),
    ),
    "photograph": (
        spaces.Box(0, 255, (24, 24, 3), np.uint8),
        lambda x, t: _scene((24, 24, 3), 20, 220, x, np.uint8),
    ),
    "worded": (
        spaces.Dict(order=spaces.Text(9), cell=spaces.Discrete(8)),
        lambda x, t: {"order": "right", "cell": x},
    ),
    "offset": (spaces.Box(0, np.inf, (1,), np.float64), lambda x, t: np.array([1e10 + x])),
    "late": (
        spaces.Box(0, 1, (24, 24, 1)),
        lambda x, t: _scene((24, 24, 1), 0.5, 0.5 + 0.001 * (t > 0), x),
    ),
}


class Fenced(Corridor):
    """Cell 5 is the last that may be entered. The mask comes by `info` or by `action_masks`."""

    def __init__(self, by="info"):
        super().__init__()
        self.by = by
        if by == "method":
            self.action_masks = self.legal

    def legal(self):
        return np.array([self.cell > 0, self.steps % 2 or self.cell in (0, 5), self.cell < 5], bool)

    def info(self):
        return {"action_mask": self.legal().astype(np.int8)} if self.by == "info" else {}

    def reset(self, **options):
        return super().reset(**options)[0], self.info()

    def step(self, action):
        assert self.legal()[action], "an illegal move"
        return *super().step(action)[:4], self.info()


class Dosing(Corridor):
    """Pays for the right-hand lever, pulled a quarter of the way."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Dict(amount=spaces.Box(0, 4, (1,)), lever=spaces.Discrete(3))

    def step(self, action):
        assert self.action_space.contains(action)
        observation, _, *rest = super().step(1)
        return observation, (action["lever"] == 2) - abs(action["amount"][0] - 1) / 2, *rest


class Exclusive(Shown):
    def __init__(self, port, view="photograph"):
        super().__init__(view)
        self.lock = filelock.FileLock(port, blocking=False)
        self.lock.acquire()

    def close(self):
        self.lock.release()


class OldStep(Corridor):
    def step(self, action):
        observation, reward, _, over, info = super().step(action)
        return observation, reward, over, info


class OldReset(Corridor):
    def reset(self, **options):
        return super().reset(**options)[0]


class OldSeeding(Corridor):
    def reset(self):
        return super().reset()[0]


class NotGymnasium:
    def step(self, action):
        return 0, 0, True, {}
