"""The states that dreams begin from, and all that is random in them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from wm.compute.devices import upload
from wm.data.latents import Latents
from wm.method.interfaces import Noise, State
from wm.models import MdnRnn, RnnShape

_STARTS = 4096
_NOISE_BLOCK = 20


class Starts(NamedTuple):
    """A posterior `[N, Z]`, and each part of the RNN's `Memory` on reaching it."""

    mean: np.ndarray
    std: np.ndarray
    memory: list[np.ndarray]


def episode_starts(latents: Latents, rnn: MdnRnn) -> Starts:
    rows = latents.first_rows[:_STARTS]
    memory = [x.numpy() for x in rnn.blank(len(rows))]
    return Starts(latents.columns["mean"][rows], latents.columns["std"][rows], memory)


@torch.no_grad()
def recorded_starts(latents: Latents, rnn: MdnRnn, warmup: int, rng: np.random.Generator) -> Starts:
    """Any recorded states, each after the `warmup` real steps before it, or all that there are."""
    episodes, steps = latents.positions(rng, _STARTS)
    memory, warmups = [x.numpy() for x in rnn.blank(_STARTS)], np.minimum(steps, warmup)
    for length in np.unique(warmups[warmups > 0]):
        (alike,) = np.nonzero(warmups == length)
        for group in np.array_split(alike, -(-len(alike) * length // _STARTS)):
            window = latents.windows(rng, episodes[group], steps[group] - length, length)
            z, actions = torch.tensor(window["z"][:, :-1]), torch.tensor(window["action"])
            _, reached = rnn.remember(z, actions, rnn.blank(len(group)))
            for part, values in zip(memory, reached, strict=True):
                part[group] = values.numpy()
    rows = latents.first_rows[episodes] + steps
    return Starts(latents.columns["mean"][rows], latents.columns["std"][rows], memory)


class DreamNoise:
    """A dream's start and noise depend on its seed alone."""

    def __init__(self, shape: RnnShape, seeds: Sequence[int], device: torch.device) -> None:
        self._shape, self._device = shape, device
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def start(self, starts: Starts, candidates: int = 1) -> State:
        rows = [rng.integers(len(starts.mean)) for rng in self._generators]
        noise = [rng.standard_normal(self._shape.latents, np.float32) for rng in self._generators]
        z = starts.mean[rows] + starts.std[rows] * np.stack(noise)
        parts = (z, *(part[rows] for part in starts.memory))
        tensors = (torch.from_numpy(part).to(self._device) for part in parts)
        return State(*(x.expand(candidates, -1, -1) for x in tensors))

    def __iter__(self) -> Iterator[Noise]:
        shape = self._shape
        sizes = [shape.heads[0], shape.latents, shape.action.size]
        while True:
            drawn = [rng.random((_NOISE_BLOCK, sum(sizes)), np.float32) for rng in self._generators]
            block = upload(torch.from_numpy(np.stack(drawn, -1)), self._device).clamp_(min=2**-24)
            gumbel, normal, uniform = block.split(sizes, 1)
            gumbel = gumbel.log().neg_().log_().neg_().unflatten(1, (shape.gaussians, -1))
            normal = normal.add(normal).sub_(1).erfinv_().mul_(math.sqrt(2))
            yield from map(Noise, gumbel, normal, uniform)
