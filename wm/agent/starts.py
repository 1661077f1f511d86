"""The replayed states that dreams begin from."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.training import tensors
from wm.compute.devices import mixed_precision, upload
from wm.data.sequences import Sequences
from wm.models import Memory, Model, State

_AT_ONCE = 512
"""The layers of so many states stay in a CPU's cache."""


class Starts(NamedTuple):
    """The latent's posterior `[N, Z]`, and the model's memory on reaching it."""

    mean: Tensor
    std: Tensor | None
    memory: Memory

    def state(self, rows: np.ndarray, rng: Generator | None = None) -> State:
        """`[1, len(rows), ...]`. Without `rng`, at the posterior's mean."""
        index = upload(torch.from_numpy(rows), self.mean.device)
        z = self.mean[index]
        if rng and self.std is not None:
            normal = torch.from_numpy(rng.standard_normal(z.shape, np.float32))
            z = z + self.std[index] * upload(normal, z.device)
        return State(z[None], *(part[index][None] for part in self.memory))

    def batches(self, rng: Generator | None = None) -> Iterator[State]:
        """All of them, in order."""
        rows = np.arange(len(self.mean))
        for part in np.array_split(rows, math.ceil(len(rows) / _AT_ONCE)):
            yield self.state(part, rng)


def _at(data: Sequences, rows: np.ndarray, memory: Memory, model: Model) -> Starts:
    posterior = {name: x[rows] for name, x in data.columns.items() if name in ("mean", "std")}
    own = tensors(posterior, model.device)
    return Starts(own["mean"], own.get("std"), memory)


def episode_starts(data: Sequences, model: Model) -> Starts:
    return _at(data, data.first_rows, model.blank(len(data.first_rows)), model)


def replayed_starts(
    data: Sequences, model: Model, rng: Generator, count: int, warmup: int, stretch: int = 1
) -> Starts:
    """About `count` states, each after at least `warmup` real steps, or all that there are.

    `stretch` neighbours share one warm-up. They may begin before their episode, so that all steps
    are equally likely.
    """
    if not any(model.shape.memory):
        episodes, steps = data.positions(rng, count)
        return _at(data, data.first_rows[episodes] + steps, model.blank(count), model)
    lead, lengths = stretch - 1, data.lengths
    stretches = math.ceil(count / stretch * (lengths + lead).sum() / lengths.sum())
    episodes, steps = data.positions(rng, stretches, lead)
    steps = steps - (steps == 0) * rng.integers(stretch, size=stretches)
    found = []
    for first in range(0, stretches, _AT_ONCE):
        own = slice(first, first + _AT_ONCE)
        found += _warmed_up(data, model, rng, episodes[own], steps[own], warmup, stretch)
    rows, *memory = zip(*found, strict=True)
    return _at(data, np.concatenate(rows), Memory(*map(torch.cat, memory)), model)


def _warmed_up(
    data: Sequences,
    model: Model,
    rng: Generator,
    episodes: np.ndarray,
    steps: np.ndarray,
    warmup: int,
    stretch: int,
) -> list[tuple[np.ndarray, Tensor, Tensor, Tensor]]:
    """For each step of the stretches that begin at `steps`: its rows, and their memories."""
    firsts = np.maximum(steps - warmup, 0)
    length = int((steps - firsts).max()) + stretch
    window = data.windows(rng, episodes, firsts, length)
    seen = tensors({name: window[name] for name in ("z", "action")}, model.device)
    memory, found = model.blank(len(episodes)), []
    for at in range(length):
        within = firsts + at - steps
        (kept,) = np.nonzero((within >= 0) & (within < stretch) & (window["valid"][:, at] > 0))
        index = upload(torch.from_numpy(kept), model.device)
        rows = data.first_rows[episodes[kept]] + firsts[kept] + at
        found.append((rows, memory.h[index], memory.cell[index], memory.extra[index]))
        with mixed_precision(model.device):
            memory = model.observe(State(seen["z"][:, at], *memory), seen["action"][:, at])
    return found
