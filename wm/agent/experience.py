"""The real steps that a round learns from, each with the model's state on reaching it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.encoded import Encoded
from wm.agent.recipe import Recipe
from wm.compute.devices import mixed_precision, upload
from wm.compute.replaying import batch_size_for, replayed
from wm.models import Memory, Model, State

_AT_ONCE = 1024
"""The layers of so many states stay in a CPU's cache."""
_LONGEST_SPAN = 32
_STEPS_IN_A_SPAN = 8192
"""A memory is worked out for several steps of all pieces in one call, within these."""


class Steps(NamedTuple):
    """Each is `[N, ...]`."""

    state: State
    actions: Tensor
    next_z: Tensor
    rewards: Tensor
    ended: Tensor


class Experience:
    """Pieces of episodes as one table. A row is a state, and the step from it leads to the next.

    It holds at most about `recipe.working_steps` steps, so a round costs the same in any run.
    """

    def __init__(self, data: Encoded, model: Model, recipe: Recipe, rng: Generator) -> None:
        self._device = model.device
        counts = -(-data.lengths // recipe.piece_steps)
        episodes = np.arange(len(counts)).repeat(counts)
        firsts = recipe.piece_steps * _counting(counts)
        lengths = np.minimum(data.lengths[episodes] - firsts, recipe.piece_steps)
        priorities = np.ones(len(counts)) if data.priorities is None else data.priorities
        kept, weights = _priority_sample(priorities[episodes], lengths, recipe.working_steps, rng)
        self.is_whole = len(kept) == len(episodes)
        episodes, firsts, lengths = episodes[kept], firsts[kept], lengths[kept]

        warmups = np.minimum(firsts, recipe.warmup)
        self._sizes = warmups + lengths + 1
        places = _counting(self._sizes) - warmups.repeat(self._sizes)
        rows = (data.first_rows[episodes] + firsts).repeat(self._sizes) + places
        self._z = upload(data.at(rows), self._device)
        self.actions = self._tensor(data.columns["action"][rows])
        self.rewards = self._tensor(data.columns["reward"][rows])
        ended = np.isin(rows, (data.first_rows + data.lengths - 1)[data.terminated])
        self.ended = self._tensor(ended.astype(np.float32))
        self._external, self._horizon = data.external, recipe.horizon
        self._last_rows = self._tensor((np.cumsum(self._sizes) - 1).repeat(self._sizes))
        (self._steps,) = np.nonzero((places >= 0) & (places < lengths.repeat(self._sizes)))
        """The rows that count. The others warm a memory up, or end a piece."""
        marks = data.columns["mark"][rows[self._steps]]
        _, kinds, repeats = np.unique(marks, return_inverse=True, return_counts=True)
        self._chances = np.cumsum(weights.repeat(lengths) / repeats[kinds] ** recipe.levelling)
        self._remember(model)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(array), self._device)

    def _remember(self, model: Model) -> None:
        """Let the model observe all pieces side by side, the longest first. Steps past a piece's
        end go to a spare row."""
        device, spare = self._device, len(self._z)
        order = np.argsort(-self._sizes, kind="stable")
        padding = (0, batch_size_for(len(order), device) - len(order))
        sizes = np.pad(self._sizes[order], padding)
        firsts = np.pad((np.cumsum(self._sizes) - self._sizes)[order], padding)
        observe = replayed(partial(_observed, model), device)
        self._memory = model.blank(spare + 1)
        memory, step = model.blank(len(sizes)), 1
        while step < sizes[0] and any(model.shape.memory):
            count = batch_size_for(int((sizes > step).sum()), device)
            steps = step + np.arange(np.clip(_STEPS_IN_A_SPAN // count, 1, _LONGEST_SPAN))[:, None]
            rows = self._tensor(np.where(steps < sizes[:count], firsts[:count] + steps, spare))
            before = Memory(*(part[:count] for part in memory))
            memories = observe(self._z[rows - 1], self.actions[rows - 1], before)
            for column, part in zip(self._memory, memories, strict=True):
                column.index_copy_(0, rows.flatten(), part.flatten(0, 1))
            memory, step = Memory(*(part[-1] for part in memories)), step + len(steps)

    def draw(self, rng: Generator, count: int) -> Tensor:
        """Rows of steps: those of recent episodes and of rare observations more often."""
        return self._tensor(self._steps[self._drawn(rng, count)])

    def segments(self, rng: Generator, length: int, count: int) -> tuple[Tensor, Tensor]:
        """Rows `[length, count]` of steps in their order, and 1 where the next row follows on.

        A segment begins at a drawn step, since a chance that depended on what follows a step would
        bias its return. It runs on into the next piece, or the pieces' first steps would be rare.
        """
        places = self._drawn(rng, count) + np.arange(length + 1)[:, None]
        rows = self._steps[places % len(self._steps)]
        follows = np.diff(rows, axis=0) == 1
        return self._tensor(rows[:-1]), self._tensor(follows.astype(np.float32))

    def _drawn(self, rng: Generator, count: int) -> np.ndarray:
        return np.searchsorted(self._chances, self._chances[-1] * rng.random(count))

    def batches(self) -> Iterator[Tensor]:
        """The rows of all steps. The last batch is filled up with the first rows."""
        count = -(-len(self._steps) // _AT_ONCE)
        yield from self._tensor(np.resize(self._steps, (count, _AT_ONCE)))

    def states(self, rows: Tensor) -> State:
        """`rows` may have any shape."""
        columns = (column.index_select(0, rows.flatten()) for column in (self._z, *self._memory))
        return State(*(column.unflatten(0, rows.shape) for column in columns))

    def starts(self, rows: Tensor) -> State:
        """The states, with what lies ahead of them. Past a piece's end, its last values hold."""
        states = self.states(rows)
        if self._external:
            later = rows[..., None] + torch.arange(1, self._horizon + 1, device=rows.device)
            real = self._z[later.minimum(self._last_rows[rows][..., None])]
            states.ahead = torch.full_like(real, torch.nan)
            states.ahead[..., self._external] = real[..., self._external]
        return states

    def weighted_rows(self, most: int) -> tuple[Tensor, Tensor]:
        """Up to `most` distinct rows from all over, and their weights in `draw`."""
        stride = -(-len(self._steps) // most)
        chances = np.diff(self._chances, prepend=0)[::stride].astype(np.float32)
        return self._tensor(self._steps[::stride].copy()), self._tensor(chances / chances.mean())

    def steps(self, rows: Tensor) -> Steps:
        own = (column.index_select(0, rows) for column in (self.actions, self.rewards, self.ended))
        actions, rewards, ended = own
        return Steps(self.states(rows), actions, self._z.index_select(0, rows + 1), rewards, ended)


def _observed(model: Model, z: Tensor, actions: Tensor, memory: Memory) -> Memory:
    """`[T, N, ...]`: the memory after each step."""
    memories = [memory]
    with mixed_precision(model.device):
        for latents, taken in zip(z, actions, strict=True):
            memories.append(model.observe(State(latents, *memories[-1]), taken))
    return Memory(*map(torch.stack, zip(*memories[1:], strict=True)))


def _counting(counts: np.ndarray) -> np.ndarray:
    """From 0 up to each count, one after the other."""
    return np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)


def _priority_sample(
    priorities: np.ndarray, sizes: np.ndarray, most: int, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Items that hold about `most` in all, and weights that make up for the others' absence
    (Duffield, Lund and Thorup, 2007)."""
    keys = priorities / (1 - rng.random(len(priorities)))
    order = np.argsort(-keys, kind="stable")
    count = int(np.searchsorted(np.cumsum(sizes[order]), most)) + 1
    threshold = keys[order[count]] if count < len(keys) else 0
    kept = np.sort(order[:count])
    return kept, np.maximum(priorities[kept], threshold)
