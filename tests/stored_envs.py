"""The environments of `fixtures/format-1-kinds.tar.xz`, whose runs need them unchanged."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Wheel(gymnasium.Env):
    """A heavy wheel whose angle counts on through many turns. A lamp shows that it turns left."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-2, 2, (1,))

    def seen(self):
        return np.float32([self.speed, self.angle, self.speed > 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform([-20, -0.2], [20, 0.2])
        return self.seen(), {}

    def step(self, action):
        self.speed = 0.9 * self.speed + 0.03 * float(action[0]) + 0.05 * np.sin(self.angle)
        self.angle += self.speed
        return self.seen(), float(np.cos(self.angle)), False, False, {}


class Puck(gymnasium.Env):
    """It should rest at 0, and is knocked about. A `blind` one does not show its speed."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, blind=False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1 if blind else 2,))

    def seen(self):
        return np.float32([self.place, self.speed])[: self.observation_space.shape[0]]

    def push(self, action):
        return float(action[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = self.np_random.uniform([-1, -0.2], [1, 0.2])
        return self.seen(), {}

    def step(self, action):
        self.place += self.speed
        self.speed = 0.9 * self.speed + 0.1 * self.push(action) + self.np_random.normal(0, 0.02)
        return self.seen(), -abs(self.place), False, False, {}


class Geared(Puck):
    """Its action is a choice and an amount."""

    action_space = spaces.Dict({"gear": spaces.Discrete(2), "gas": spaces.Box(0, 1, (1,))})

    def push(self, action):
        return (2 * int(action["gear"]) - 1) * float(action["gas"][0])


class Lane(gymnasium.Env):
    """Walk along a row to a coin, which then moves. Actions: 0 stay, 1 left, 2 right."""

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def seen(self):
        frame = np.zeros((8, 8, 1), np.uint8)
        frame[:4, self.coin] = 120
        frame[4:, self.walker] = 255
        return frame

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.walker, self.coin = self.np_random.integers(8, size=2)
        return self.seen(), self.info()

    def step(self, action):
        self.walker = np.clip(self.walker + (0, -1, 1)[action], 0, 7)
        reward = -abs(self.walker - self.coin) / 8
        if self.walker == self.coin or self.np_random.random() < 0.1:
            self.coin = self.np_random.integers(8)
        return self.seen(), float(reward), False, False, self.info()


class Walk(Lane):
    """The same as two numbers."""

    observation_space = spaces.Box(0, 7, (2,))

    def seen(self):
        return np.float32([self.walker, self.coin])


class Gated(Walk):
    """At each step one of the actions is illegal."""

    def info(self):
        self.legal = np.arange(3) != self.np_random.integers(3)
        return {"action_mask": self.legal.astype(np.int8)}

    def step(self, action):
        assert self.legal[action]
        return super().step(action)


class Button(gymnasium.Env):
    """Click a square, which then moves, as it does now and then by itself."""

    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = spaces.Box(0, 16, (2,))

    def seen(self):
        frame, (x, y) = np.zeros((16, 16, 3), np.uint8), self.corner
        frame[y : y + 8, x : x + 8] = 255
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.corner = 8 * self.np_random.integers(2, size=2)
        return self.seen(), {}

    def step(self, action):
        hit = ((self.corner <= action) & (action < self.corner + 8)).all()
        if hit or self.np_random.random() < 0.3:
            self.corner = 8 * self.np_random.integers(2, size=2)
        return self.seen(), float(hit), False, False, {}


for kind in (Wheel, Puck, Geared, Lane, Walk, Gated, Button):
    gymnasium.register(f"Stored{kind.__name__}-v0", kind, max_episode_steps=40)
