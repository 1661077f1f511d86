"""What `suite.py` compares with: random play, SBX's SAC and Stable-Baselines3's DQN."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from tasks import TEST_EPISODES, Task

from wm.config import CollectConfig
from wm.config.loading import read_config
from wm.envs import probe_env, seeded_env
from wm.envs.making import DEFAULT_TIME_LIMIT
from wm.real.intervals import describe
from wm.run.learn.request import LONGEST_TEST
from wm.seeds import Purpose, seeds


class Prepared(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It sees what `wm` sees, and repeats actions as `wm` does."""

    def __init__(self, task: Task, longest: int = LONGEST_TEST) -> None:
        """`longest` cuts the episodes of a task that declares no limit."""
        settings = read_config({"env.id": task.env_id} | task.keys).env
        super().__init__(seeded_env(settings, longest))
        self.codec = probe_env(settings, CollectConfig()).observation
        self.repeat, self.drawn = settings.action_repeat, settings.render
        image = self.codec.image_shape
        self.pixels = bool(image and min(image[:2]) >= 36)  # A peer's CNN needs that many.
        sample = self.reset(seed=0)[0]
        bounds = (0, 255) if self.pixels else (-np.inf, np.inf)
        self.observation_space = gymnasium.spaces.Box(*bounds, sample.shape, sample.dtype.type)

    def seen(self, observation: Any) -> np.ndarray:
        parts = self.codec.encode(self.env.render() if self.drawn else observation)
        scaled = (x.ravel() / (255 if name == "image" else 1) for name, x in parts.items())
        return parts["image"] if self.pixels else np.concatenate(list(scaled), dtype=np.float32)

    def reset(self, **options: Any) -> tuple[Any, Any]:
        observation, info = self.env.reset(**options)
        return self.seen(observation), info

    def step(self, action: Any) -> Any:
        total = 0.0
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return self.seen(observation), total, terminated, truncated, info


def tested(env: Prepared, act: Callable[[Any], Any], seed: int) -> dict[str, Any]:
    returns = []
    for episode in seeds(seed, Purpose.TEST, count=TEST_EPISODES):
        seen, _ = env.reset(seed=episode)
        total, over = 0.0, False
        while not over:
            seen, reward, *ends, _ = env.step(act(seen))
            total += reward
            over = any(ends)
        returns.append(total)
    env.close()
    return describe(returns)


def random_play(task: Task, seed: int) -> dict[str, Any]:
    env = Prepared(task._replace(keys=task.keys | {"env.render": False}))  # It does not look.
    env.action_space.seed(seed)
    return {"real": tested(env, lambda _: env.action_space.sample(), seed), "seconds": 0}


def peer(task: Task, seed: int) -> dict[str, Any]:
    """With its defaults."""
    from stable_baselines3.common.monitor import Monitor

    env = Prepared(task, DEFAULT_TIME_LIMIT)
    if isinstance(env.action_space, gymnasium.spaces.Box):
        from sbx import SAC as Peer
    else:
        from stable_baselines3 import DQN as Peer
    monitor = Monitor(env)
    began = time.process_time()
    model = Peer("CnnPolicy" if env.pixels else "MlpPolicy", monitor, seed=seed, device="cpu")
    model.learn(task.steps // env.repeat)
    seconds = time.process_time() - began
    env.close()
    real = tested(Prepared(task), lambda seen: model.predict(seen, deterministic=True)[0], seed)
    ends = (env.repeat * np.cumsum(monitor.get_episode_lengths())).tolist()
    curve = list(zip(ends, monitor.get_episode_rewards(), strict=True))
    facts = {"peer": Peer.__name__, "real_steps": task.steps, "seconds": seconds}
    return facts | {"real": real, "curve": curve}
