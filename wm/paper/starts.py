"""The states that dreams begin from, and all that is random in them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wm.compute.devices import upload
from wm.config import Config
from wm.data.latents import Latents
from wm.models import MdnRnn, ModelShape, Noise, State
from wm.seeds import Purpose, generator

STARTS = 4096
NOISE_BLOCK = 20


class Starts(NamedTuple):
    """A posterior `[N, Z]`, and each part of the RNN's `Memory` on reaching it."""

    mean: np.ndarray
    std: np.ndarray
    memory: list[np.ndarray]

    def state(self, rows: Any, normal: np.ndarray, candidates: int, device: torch.device) -> State:
        mean, std, *memory = (part.take(rows, 0) for part in (self.mean, self.std, *self.memory))
        uploaded = (upload(torch.from_numpy(x), device) for x in (mean + std * normal, *memory))
        return State(*(x.expand(candidates, -1, -1) for x in uploaded))


def episode_starts(latents: Latents, rnn: MdnRnn) -> Starts:
    rows = latents.first_rows[:STARTS]
    memory = [x.numpy() for x in rnn.blank(len(rows))]
    return Starts(latents.columns["mean"][rows], latents.columns["std"][rows], memory)


@torch.no_grad()
def recorded_starts(
    latents: Latents, rnn: MdnRnn, warmup: int, rng: np.random.Generator, count: int = STARTS
) -> Starts:
    """Any recorded states, each after the `warmup` real steps before it, or all that there are."""
    episodes, steps = latents.positions(rng, count)
    memory = [x.numpy() for x in rnn.blank(count)]
    warmups = np.minimum(steps, warmup)
    for length in np.unique(warmups[warmups > 0]):
        (alike,) = np.nonzero(warmups == length)
        for group in np.array_split(alike, -(-len(alike) * length // STARTS)):
            window = latents.windows(rng, episodes[group], steps[group] - length, length)
            z, actions = torch.tensor(window["z"][:, :-1]), torch.tensor(window["action"])
            _, reached = rnn.remember(z, actions, rnn.blank(len(group)))
            for part, values in zip(memory, reached, strict=True):
                part[group] = values.numpy()
    rows = latents.first_rows[episodes] + steps
    return Starts(latents.columns["mean"][rows], latents.columns["std"][rows], memory)


def evolution_starts(config: Config, latents: Latents, rnn: MdnRnn) -> Starts:
    if config.controller.start == "episode_start":
        return episode_starts(latents, rnn)
    rng = generator(config.seed, Purpose.DREAM)
    return recorded_starts(latents, rnn, config.controller.warmup, rng)


def as_noise(uniform: Tensor, shape: ModelShape) -> Iterator[Noise]:
    """Each step's, from uniform numbers `[steps, R, sum(noise_sizes)]`."""
    return map(Noise, *shape.noise(uniform))


class DreamNoise:
    """A dream's start and noise depend on its seed alone."""

    def __init__(self, shape: ModelShape, seeds: Sequence[int], device: torch.device) -> None:
        self._shape, self._device = shape, device
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def start(self, starts: Starts, candidates: int = 1) -> State:
        rows = [rng.integers(len(starts.mean)) for rng in self._generators]
        noise = [rng.standard_normal(self._shape.latents, np.float32) for rng in self._generators]
        return starts.state(rows, np.stack(noise), candidates, self._device)

    def _block(self) -> Tensor:
        size = (NOISE_BLOCK, sum(self._shape.noise_sizes))
        drawn = np.stack([rng.random(size, np.float32) for rng in self._generators], 1)
        return upload(torch.from_numpy(drawn), self._device)

    def blocks(self, steps: int) -> Iterator[Tensor]:
        """Uniform numbers for `as_noise`, for at least so many steps."""
        return (self._block() for _ in range(0, steps, NOISE_BLOCK))

    def __iter__(self) -> Iterator[Noise]:
        while True:
            yield from as_noise(self._block(), self._shape)
