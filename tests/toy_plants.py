"""A small plant with a set point and a delay, and the sluggish controller that runs it."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.spaces import Box
from support import QUIET, SMALL_BATCHES

COLUMNS = {"observation": ["level", "<b>wanted"], "action": "valve", "reward": "reward"}
COLUMNS |= {"episode": "day", "action_bounds": [0, 10]}
STEPS = 40
QUICK = QUIET | SMALL_BATCHES
QUICK |= {
    "agent.model_size": 16,
    "agent.model_first_updates": 250,
    "agent.model_updates": 10,
    "agent.batch_size": 8,
    "agent.clone_updates": 100,
    "agent.validators": 2,
    "agent.critic_first_updates": 20,
    "agent.critic_updates": 20,
    "agent.horizon": 6,
    "agent.features": 32,
    "agent.population": 128,
    "agent.first_generations": 1,
    "agent.generations": 15,
}


class Tank(gymnasium.Env):
    """The valve acts a step late, and the level settles at its opening."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(0, 10, (1,))

    def __init__(self, costly_above=np.inf):
        self.costly_above = costly_above

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.wanted = self.np_random.uniform(4, 6, 2)
        self.pipe, self.time = 5.0, 0
        return np.float32([self.level, self.wanted]), {}

    def step(self, action):
        self.level += 0.3 * (self.pipe - self.level) + self.np_random.normal(0, 0.02)
        self.pipe, self.time = float(action[0]), self.time + 1
        reward = -((self.level - self.wanted) ** 2)
        if self.np_random.random() < 0.05:
            self.wanted = self.np_random.uniform(4, 6)
        seen, info = np.float32([self.level, self.wanted]), {"cost": self.level > self.costly_above}
        return seen, reward, False, self.time >= STEPS, info


def sluggish(seen):
    return np.float32([5 + 0.3 * (seen[1] - seen[0])])


def episode(act, seed):
    """Rows of the seed, the observation, the action and the reward."""
    env, rows = Tank(), []
    seen, _ = env.reset(seed=seed)
    for _ in range(STEPS):
        after, reward, *_ = env.step(action := np.ravel(act(seen)))
        rows.append([seed, *seen, *action, reward])
        seen = after
    return rows


def logs(dither, days=range(50), act=sluggish):
    rng = np.random.default_rng(days[0])
    rows = [x for day in days for x in episode(lambda seen: rng.normal(act(seen), dither), day)]
    return pd.DataFrame(rows, columns=["day", *COLUMNS["observation"], "valve", "reward"])


def true_gain(agent):
    """Over `sluggish`, on days that no log has."""
    gains = []
    for seed in range(1000, 1060):
        agent.reset()
        own, other = (sum(row[-1] for row in episode(act, seed)) for act in (agent.act, sluggish))
        gains.append(own - other)
    return np.mean(gains)
