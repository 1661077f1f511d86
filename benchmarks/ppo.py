"""Stable-Baselines3 PPO on the frames, protocol and test seeds of the doom preset, on one core.

Needs `pip install stable-baselines3`.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import chdir, closing
from tempfile import TemporaryDirectory
from typing import Any

import click
import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import FrameStackObservation, TransformObservation, TransformReward
from options import device_option
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from wm.config.layers import validate
from wm.config.loading import load
from wm.envs import probe_env, seeded_env
from wm.real.intervals import describe
from wm.seeds import Purpose, seed, seeds

CONFIG = validate(load("doom").layer)
ENVIRONMENTS, STACK, REWARD_UNIT = 8, 4, 100


class Encoder(BaseFeaturesExtractor):
    """The layers of the preset's VAE encoder. The stock network needs larger frames."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, 256)
        depth, height, width = space.shape
        self.layers = nn.Sequential(
            *(nn.Conv2d(depth, 32, 4, 4), nn.SiLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.SiLU()),
            *(nn.Flatten(), nn.Linear(height * width, 256), nn.SiLU()),
        )

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.layers(4 * frames - 1)


def environments(count: int) -> DummyVecEnv:
    codec = probe_env(CONFIG.env, CONFIG.collect).observation
    height, width, depth = codec.image_shape

    def space(*shape: int) -> gymnasium.spaces.Box:
        return gymnasium.spaces.Box(0, 255, (*shape, height, width), np.uint8)

    def make() -> gymnasium.Env:
        env = TransformReward(seeded_env(CONFIG.env), lambda reward: reward / REWARD_UNIT)
        env = TransformObservation(
            env, lambda seen: codec.encode(seen)["image"].transpose(2, 0, 1), space(depth)
        )
        return TransformObservation(
            FrameStackObservation(env, STACK), np.concatenate, space(STACK * depth)
        )

    return DummyVecEnv([make] * count)


def test(model: PPO, env: gymnasium.Env, held_out: list[int]) -> dict[str, float]:
    """With sampled actions, as it was trained."""
    returns = []
    for episode_seed in held_out:
        (seen, _), total, over = env.reset(seed=episode_seed), 0.0, False
        while not over:
            seen, reward, terminated, truncated, _ = env.step(int(model.predict(seen)[0]))
            total, over = total + REWARD_UNIT * reward, terminated or truncated
        returns.append(total)
    return describe(returns)


def rows(root: int, steps: Iterable[int], episodes: int, device: str) -> Iterator[dict[str, Any]]:
    """A test after each number of steps, with the seconds of training so far."""
    torch.set_num_threads(1)
    with (
        TemporaryDirectory() as scratch,
        chdir(scratch),
        closing(environments(ENVIRONMENTS)) as training,
        closing(environments(1)) as testing,
    ):
        model = PPO(
            "CnnPolicy",
            training,
            learning_rate=2.5e-4,
            n_steps=128,
            batch_size=256,
            n_epochs=4,
            clip_range=0.1,
            ent_coef=0.01,
            policy_kwargs={"features_extractor_class": Encoder, "net_arch": []},
            seed=seed(root, Purpose.COLLECT),
            device=device,
        )
        seconds, held_out = 0.0, seeds(root, Purpose.TEST, count=episodes)
        for total in sorted(steps):
            began = time.perf_counter()
            model.learn(total - model.num_timesteps, reset_num_timesteps=False)
            seconds += time.perf_counter() - began
            row = {"seed": root, "real_steps": model.num_timesteps, "seconds": seconds}
            yield row | {"real": test(model, testing.envs[0], held_out)}


@click.command(help=__doc__)
@click.option("--seed", "root", default=0)
@click.option("--steps", multiple=True, default=[204_800], help="Test after so many real steps.")
@click.option("--episodes", default=CONFIG.evaluation.episodes)
@device_option("For the network.")
def main(root: int, steps: tuple[int, ...], episodes: int, device: str) -> None:
    for row in rows(root, steps, episodes, device):
        click.echo(json.dumps(row))


if __name__ == "__main__":
    main()
