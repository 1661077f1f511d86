"""The states that dreams begin from, and all that is random in them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wm.compute.devices import upload
from wm.config import Config
from wm.data.latents import Latents
from wm.paper.interfaces import Features, Noise, State
from wm.models import ControllerShape, MdnRnn, RnnShape
from wm.seeds import Purpose, generator

STARTS = 4096
_STARTS_FOR_A_FEATURE, _MOST_STARTS = 16, 16_384
NOISE_BLOCK = 20
_SEEN_AT_ONCE = 512
_STRETCH, _STEPS_AT_ONCE = 16, 2**17


class Starts(NamedTuple):
    """A posterior `[N, Z]`, and each part of the RNN's `Memory` on reaching it."""

    mean: np.ndarray
    std: np.ndarray
    memory: list[np.ndarray]

    def state(self, rows: Any, normal: np.ndarray, candidates: int, device: torch.device) -> State:
        mean, std, *memory = (part.take(rows, 0) for part in (self.mean, self.std, *self.memory))
        uploaded = (upload(torch.from_numpy(x), device) for x in (mean + std * normal, *memory))
        return State(*(x.expand(candidates, -1, -1) for x in uploaded))

    def seen_by(self, features: Features) -> np.ndarray:
        """`[N, F]`, at the posterior's mean."""
        pieces = (
            torch.from_numpy(x)[None].split(_SEEN_AT_ONCE, 1) for x in (self.mean, *self.memory)
        )
        return np.concatenate([features(State(*x))[0].numpy() for x in zip(*pieces, strict=True)])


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
    warmups = np.minimum(steps, warmup if rnn.shape.hidden else 0)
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


@torch.no_grad()
def many_starts(
    latents: Latents, rnn: MdnRnn, warmup: int, rng: np.random.Generator, count: int
) -> Starts:
    """About `count` recorded states, in stretches that share one warm-up.

    A stretch may begin before its episode, so that all steps are equally likely.
    """
    lead, lengths = _STRETCH - 1, latents.lengths
    stretches = math.ceil(count / _STRETCH * (lengths + lead).sum() / lengths.sum())
    episodes, steps = latents.positions(rng, stretches, lead)
    steps = steps - (steps == 0) * rng.integers(_STRETCH, size=stretches)
    firsts, found = np.maximum(steps - warmup, 0), []
    length = (steps - firsts).max() + _STRETCH
    for group in np.array_split(np.arange(stretches), -(-stretches * length // _STEPS_AT_ONCE)):
        window = latents.windows(rng, episodes[group], firsts[group], length)
        z, actions = torch.tensor(window["z"]), torch.tensor(window["action"])
        memory, rows = rnn.blank(len(group)), latents.first_rows[episodes[group]] + firsts[group]
        for at in range(length):
            within = firsts[group] + at - steps[group]
            kept = (within >= 0) & (within < _STRETCH) & (window["valid"][:, at] > 0)
            found.append([x[kept] for x in (rows + at, *(part.numpy() for part in memory))])
            _, memory = rnn.remember(z[:, at, None], actions[:, at, None], memory)
    rows, *parts = map(np.concatenate, zip(*found, strict=True))
    return Starts(latents.columns["mean"][rows], latents.columns["std"][rows], parts)


def start_count(config: Config, controller: ControllerShape) -> int:
    """The low-rank strategy fits its features to the starts, and would learn too few by heart."""
    settings = config.controller
    if settings.optimiser != "low_rank" or settings.start == "episode_start":
        return STARTS
    return min(max(STARTS, _STARTS_FOR_A_FEATURE * controller.widths[-2]), _MOST_STARTS)


def evolution_starts(
    config: Config, latents: Latents, rnn: MdnRnn, controller: ControllerShape
) -> Starts:
    if config.controller.start == "episode_start":
        return episode_starts(latents, rnn)
    rng, count = generator(config.seed, Purpose.DREAM), start_count(config, controller)
    return recorded_starts(latents, rnn, config.controller.warmup, rng, count)


def noise_sizes(shape: RnnShape) -> list[int]:
    return [shape.heads[0], shape.latents, shape.action.size]


def noise_of_steps(uniform: Tensor, shape: RnnShape) -> Noise:
    """From uniform numbers `[steps, sum(noise_sizes), R]`. Each part has the steps first."""
    gumbel, normal, uniform = uniform.clamp_min(2**-24).split_with_sizes(noise_sizes(shape), 1)
    if shape.gaussians > 1:  # A lone one is chosen whatever the noise.
        gumbel = gumbel.log().neg_().log_().neg_()
    normal = normal.add(normal).sub_(1).erfinv_().mul_(math.sqrt(2))
    return Noise(gumbel.view(len(gumbel), shape.gaussians, -1, gumbel.shape[2]), normal, uniform)


def as_noise(uniform: Tensor, shape: RnnShape) -> Iterator[Noise]:
    return map(Noise, *noise_of_steps(uniform, shape))


class DreamNoise:
    """A dream's start and noise depend on its seed alone."""

    def __init__(self, shape: RnnShape, seeds: Sequence[int], device: torch.device) -> None:
        self._shape, self._device = shape, device
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def start(self, starts: Starts, candidates: int = 1) -> State:
        rows = [rng.integers(len(starts.mean)) for rng in self._generators]
        noise = [rng.standard_normal(self._shape.latents, np.float32) for rng in self._generators]
        return starts.state(rows, np.stack(noise), candidates, self._device)

    def _block(self) -> Tensor:
        size = (NOISE_BLOCK, sum(noise_sizes(self._shape)))
        drawn = np.stack([rng.random(size, np.float32) for rng in self._generators], -1)
        return upload(torch.from_numpy(drawn), self._device)

    def blocks(self, steps: int) -> Iterator[Tensor]:
        """Uniform numbers for `as_noise`, for at least so many steps."""
        return (self._block() for _ in range(0, steps, NOISE_BLOCK))

    def __iter__(self) -> Iterator[Noise]:
        while True:
            yield from as_noise(self._block(), self._shape)
