"""A run's dream as a Gymnasium environment."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from wm.data.latents import encode
from wm.data.pictures import bars, rgb
from wm.envs.masks import MASK
from wm.errors import BadInput
from wm.method.dream import RnnDynamics
from wm.method.interfaces import Noise, State
from wm.models import frozen_rnn, frozen_vae
from wm.run.folder import Run
from wm.run.world import World

_STARTS = 64


class DreamEnv(gymnasium.Env[Any, Any]):
    """Takes the real environment's actions, one for each decision, and starts where it starts.

    Observations are decoded latents: the cropped and resized image, the flat vector, or a Dict of
    `image` and `vector`. The end is drawn from its probability; the reward is the mean given that.
    `temperature` may be changed at any time.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self, run: str | Path, temperature: float | None = None, render_mode: str | None = None
    ) -> None:
        folder = Run.open(run)
        world = World.latest(folder)
        self._rnn, self._vae, store = frozen_rnn(world.rnn), frozen_vae(world.vae), world.store
        self._interface, config = store.interface, folder.config()
        self._decisions = store.episode_decisions(config.collect.patience)
        episodes = (store.read(entry).observations for entry in store.entries[:_STARTS])
        self._starts = [encode(self._vae, {k: x[:1] for k, x in e.items()}) for e in episodes]
        self.temperature = config.controller.temperature if temperature is None else temperature
        if not 0 < self.temperature < np.inf:
            raise BadInput(f"the temperature should be above 0; got {temperature}")
        self.render_mode = render_mode
        self.action_space = self._interface.action.space()
        shape, parts = self._vae.shape, dict[str, spaces.Space[Any]]()
        if shape.image:
            parts["image"] = spaces.Box(0, 255, shape.image, np.uint8)
        if shape.vector:
            largest = float(np.finfo(np.float32).max) / 4
            parts["vector"] = spaces.Box(-largest, largest, (shape.vector,), np.float32)
        self.observation_space = spaces.Dict(parts) if len(parts) > 1 else parts.popitem()[1]

    def _noise(self, *size: int, gumbel: bool = False) -> torch.Tensor:
        draw = self.np_random.gumbel if gumbel else self.np_random.normal
        return torch.tensor(draw(size=size), dtype=torch.float32)

    def _observation(self) -> Any:
        seen = {name: x[0].numpy() for name, x in self._vae.decode(self._state.z[0]).items()}
        return seen if len(seen) > 1 else seen.popitem()[1]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        mean, std = map(torch.tensor, self._starts[self.np_random.integers(len(self._starts))])
        z = mean + std * self._noise(*mean.shape)
        self._state, self._steps = State(z[None], *self._rnn.blank(1, 1)), 0
        return self._observation(), self._info()

    def _info(self) -> dict[str, Any]:
        """What a controller sees."""
        info = {"z": self._state.z[0, 0].numpy().copy(), "h": self._state.h[0, 0].numpy().copy()}
        if (action := self._rnn.shape.action).masked:
            info[MASK] = torch.cat(action.legal(self._state.z[0, 0])).numpy().astype(np.int8)
        return info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        ours, shape = torch.tensor(self._interface.action.from_env(action)), self._rnn.shape
        gumbel = self._noise(shape.gaussians, shape.draws, 1, gumbel=True)
        noise = Noise(gumbel, self._noise(shape.latents, 1), torch.empty(0))
        dynamics = RnnDynamics(self._rnn, self.temperature)
        self._state, predicted = dynamics.predict(self._state, ours[None, None], noise)
        self._steps += 1
        terminated = bool(self.np_random.random() < float(predicted.end_logit.sigmoid()))
        reward = float(predicted.rewards[0, 0, int(terminated)])
        truncated = self._steps >= self._decisions
        return self._observation(), reward, terminated, truncated, self._info()

    def render(self) -> Any:
        """The image, or a bar for each entry of the vector, in standard deviations of the data."""
        if self.render_mode != "rgb_array":
            return None
        seen = self._vae.decode(self._state.z[0])
        if "image" in seen:
            return rgb(seen["image"][0].numpy())
        part = self._vae.vector
        return bars(((seen["vector"][0] - part.centre) / part.spread).numpy())
