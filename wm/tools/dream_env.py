"""A run's dream as a Gymnasium environment, single or batched."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from wm.data.pictures import bars, rgb
from wm.data.sequences import encode
from wm.envs.actions import ActionCodec
from wm.envs.masks import MASK
from wm.errors import BadInput
from wm.models import Noise, State, frozen
from wm.run.folder import Run
from wm.run.world import World, dream_settings

_STARTS = 64
_MOST_ENVS = 65_536


Generators = np.random.Generator | list[np.random.Generator]
"""One for a whole batch, which is faster, or one for each row."""


def _drawn(
    rng: Generators, draw: Callable[[np.random.Generator, int], np.ndarray], count: int
) -> torch.Tensor:
    """`draw` gives the numbers of so many rows, along its last axis."""
    parts = [draw(each, 1) for each in rng] if isinstance(rng, list) else [draw(rng, count)]
    return torch.tensor(np.concatenate(parts, -1))


class _Dreams:
    """What both environments do, for a batch."""

    def __init__(self, run: str | Path, temperature: float | None, count: int) -> None:
        folder = Run.open(run)
        world = World.latest(folder)
        self._model, self._encoder, store = frozen(world.rnn), frozen(world.vae), world.store
        self._interface, config = store.interface, folder.config()
        self._decisions = store.episode_decisions(config.collect.patience)
        episodes = (store.read(entry).observations for entry in store.entries[:_STARTS])
        starts = [encode(self._encoder, {k: x[:1] for k, x in e.items()}) for e in episodes]
        self._starts = torch.tensor(np.concatenate(starts, 1))
        self.temperature = (
            dream_settings(config).temperature if temperature is None else temperature
        )
        if not 0 < self.temperature < np.inf:
            raise BadInput(f"the temperature should be above 0; got {temperature}")
        z = torch.zeros(1, count, self._model.shape.latents)
        self._state, self._steps = State(z, *self._model.blank(1, count)), np.zeros(count, int)

    def _seen_space(self) -> spaces.Space[Any]:
        shape, parts = self._encoder.shape, dict[str, spaces.Space[Any]]()
        if shape.image:
            parts["image"] = spaces.Box(0, 255, shape.image, np.uint8)
        if shape.vector:
            largest = float(np.finfo(np.float32).max) / 4
            parts["vector"] = spaces.Box(-largest, largest, (shape.vector,), np.float32)
        return spaces.Dict(parts) if len(parts) > 1 else parts.popitem()[1]

    def _observed(self, rows: Any = slice(None)) -> tuple[Any, dict[str, Any]]:
        """The observations, and as `info` what a controller sees."""
        z, action = self._state.z[0], self._model.shape.action
        seen = {name: x.numpy()[rows] for name, x in self._encoder.decode(z).items()}
        info = {"z": z, "h": self._state.h[0]}
        if action.masked:
            info[MASK] = torch.cat(action.legal(z), -1).to(torch.int8)
        copies = {name: x.numpy()[rows].copy() for name, x in info.items()}
        return seen if len(seen) > 1 else seen.popitem()[1], copies

    def _restart(self, rng: Generators, rows: np.ndarray) -> None:
        rng = [rng[row] for row in rows] if isinstance(rng, list) else rng
        _, starts, latents = self._starts.shape
        mean, std = self._starts[:, _drawn(rng, lambda g, n: g.integers(starts, size=n), len(rows))]
        normal = _drawn(rng, lambda g, n: g.normal(size=(n, latents)).T, len(rows))
        parts = [
            x.clone() for x in (self._state.z, self._state.h, self._state.cell, self._state.extra)
        ]
        for part in parts:
            part[0, rows] = 0
        parts[0][0, rows] = mean + std * normal.T.float()
        self._state, self._steps[rows] = State(*parts), 0

    def _advance(self, rng: Generators, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rewards, terminations and truncations after our form of the actions."""
        shape, count = self._model.shape, len(actions)
        gumbel = _drawn(rng, lambda g, n: g.gumbel(size=(*shape.mixture, n)), count)
        normal = _drawn(rng, lambda g, n: g.normal(size=(shape.latents, n)), count)
        noise = Noise(gumbel.float().movedim(-1, 0), normal.float().T, torch.empty(0))
        taken = torch.tensor(actions, dtype=torch.float32)[None]
        step = self._model.imagine(self._state, taken, noise, self.temperature)
        self._state = step.state
        self._steps += 1
        ended = (_drawn(rng, np.random.Generator.random, count) < 1 - step.survival[0]).numpy()
        rewards = step.rewards.numpy()[0, np.arange(count), ended.astype(int)]
        return rewards.astype(float), ended, self._steps >= self._decisions


class DreamEnv(_Dreams, gymnasium.Env[Any, Any]):
    """Takes the real environment's actions, one for each decision, and starts where it starts.

    Observations are decoded latents: the cropped and resized image, the flat vector, or a Dict of
    `image` and `vector`. The end is drawn from its probability; the reward is the mean given that.
    `temperature` may be changed at any time.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self, run: str | Path, temperature: float | None = None, render_mode: str | None = None
    ) -> None:
        super().__init__(run, temperature, 1)
        self.render_mode = render_mode
        self.action_space, self.observation_space = (
            self._interface.action.space(),
            self._seen_space(),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._restart(self.np_random, np.arange(1))
        return self._observed(0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        ours = self._interface.action.from_env(action)[None]
        reward, terminated, truncated = (x.item() for x in self._advance(self.np_random, ours))
        observation, info = self._observed(0)
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        """The image, or a bar for each entry of the vector: in deviations, or an angle's pose."""
        if self.render_mode != "rgb_array":
            return None
        seen = self._encoder.decode(self._state.z[0])
        if "image" in seen:
            return rgb(seen["image"][0].numpy())
        return bars(self._encoder.vector.scaled(seen["vector"])[0].numpy())


class DreamVectorEnv(_Dreams, VectorEnv[Any, Any, Any]):
    """`num_envs` of `DreamEnv` as one batch. One that has ended resets at its next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, run: str | Path, num_envs: int, temperature: float | None = None) -> None:
        if not (isinstance(num_envs, int | np.integer) and 0 < num_envs <= _MOST_ENVS):
            raise BadInput(f"num_envs should be from 1 to {_MOST_ENVS:,}; got {num_envs!r}")
        super().__init__(run, temperature, num_envs)
        self.num_envs, self._over = num_envs, np.ones(num_envs, bool)
        self._apart: list[np.random.Generator] = []
        self.single_action_space = self._interface.action.space()
        self.single_observation_space = self._seen_space()
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def _batch(self) -> tuple[Any, dict[str, Any]]:
        observations, info = self._observed()
        return observations, info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """With a list of seeds, each environment draws alone, as a `DreamEnv` of its seed does."""
        (rows,) = np.nonzero((options or {}).get("reset_mask", np.ones(self.num_envs)))
        if np.ndim(seed):
            if len(seed) != self.num_envs:
                raise BadInput(f"seed should be one number, or {self.num_envs}; got {len(seed)}")
            self._apart = self._apart or self.np_random.spawn(self.num_envs)
            for row in (row for row in rows if seed[row] is not None):
                self._apart[row] = np.random.default_rng(seed[row])
        elif seed is not None:
            self.np_random, self._apart = np.random.default_rng(seed), []
        if len(rows):
            self._restart(self._apart or self.np_random, rows)
        self._over[rows] = False
        return self._batch()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        codec = self._interface.action
        if isinstance(codec, ActionCodec):
            if np.size(actions) != self.num_envs * codec.size:
                wanted = self.action_space.shape
                raise BadInput(f"actions should have the shape {wanted}; got {np.shape(actions)}")
            ours = codec.from_flat(np.reshape(actions, (self.num_envs, codec.size)))
        else:
            ours = np.stack([codec.from_env(row) for row in iterate(self.action_space, actions)])
        rng = self._apart or self.np_random
        rewards, ended, cut = (x * ~self._over for x in self._advance(rng, ours))
        if self._over.any():
            self._restart(rng, np.flatnonzero(self._over))
        self._over = ended | cut
        observations, info = self._batch()
        return observations, rewards, ended, cut, info
