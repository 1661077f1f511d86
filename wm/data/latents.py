"""The RNN's data: each observation's posterior, cached, and sampled afresh for every batch."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from wm import files
from wm.data.episodes import Entries, EpisodeStore
from wm.data.table import mapped_table
from wm.envs import Observation
from wm.errors import DamagedFile
from wm.files import Arrays
from wm.models import Vae, arrays_of

log = logging.getLogger(__name__)

_ROWS_IN_A_FILE = 8192
_ENCODED_AT_ONCE = 256


@torch.no_grad()
def encode(vae: Vae, observations: Observation) -> tuple[np.ndarray, np.ndarray]:
    """The posterior means and standard deviations `[N, Z]` of any number of observations."""
    device, count = next(vae.buffers()).device, len(next(iter(observations.values())))
    pieces = []
    for start in range(0, count, _ENCODED_AT_ONCE):
        rows = slice(start, start + _ENCODED_AT_ONCE)
        batch = {name: torch.tensor(x[rows], device=device) for name, x in observations.items()}
        pieces.append(torch.stack(vae.encode(batch)).cpu().numpy())
    mean, std = np.concatenate(pieces, axis=1)
    return mean, std


def _groups(entries: Entries) -> Iterator[Entries]:
    group: Entries = []
    rows = 0
    for entry in entries:
        group.append(entry)
        rows += entry.length + 1
        if rows >= _ROWS_IN_A_FILE:
            yield group
            group, rows = [], 0
    if group:
        yield group


def _encoded(store: EpisodeStore, group: Entries, vae: Vae) -> Arrays:
    """T + 1 rows for each episode; the last has no action or reward."""
    columns: dict[str, list[np.ndarray]] = {"mean": [], "std": [], "action": [], "reward": []}
    for entry in group:
        episode = store.read(entry)
        actions = np.pad(episode.actions, ((0, 1), (0, 0)))
        values = (*encode(vae, episode.observations), actions, np.append(episode.rewards, 0))
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value.astype(np.float32))
    return {name: np.concatenate(column) for name, column in columns.items()}


def _cache_files(entries: Entries, vae: Vae, cache: Path) -> list[Path]:
    weights = [files.digest(array.tobytes()) for array in arrays_of(vae).values()]
    keys = (files.digest([weights, [e.identity for e in group]]) for group in _groups(entries))
    return [cache / f"latents-{key[:32]}.safetensors" for key in keys]


def _cached(store: EpisodeStore, entries: Entries, vae: Vae, paths: list[Path]) -> Iterator[Arrays]:
    for group, path in zip(_groups(entries), paths, strict=True):
        if path.exists():
            try:
                yield files.read_arrays(path)[0]
                continue
            except DamagedFile as error:
                log.warning("%s; encoding its episodes again", error)
        block = _encoded(store, group, vae)
        files.write_arrays(path, block, None)
        yield block


def _moments(pieces: list[np.ndarray]) -> tuple[float, float]:
    count = sum(map(len, pieces))
    mean = sum(float(piece.sum(dtype=np.float64)) for piece in pieces) / count
    squares = sum(float(np.square(piece.astype(float) - mean).sum()) for piece in pieces)
    return mean, (squares / count) ** 0.5


class Latents:
    def __init__(self, store: EpisodeStore, entries: Entries, vae: Vae, cache: Path) -> None:
        with files.writing(cache):
            cache.mkdir(exist_ok=True)
        self.entries, self.files = entries, _cache_files(entries, vae, cache)
        self.columns = mapped_table(cache, _cached(store, entries, vae, self.files))
        self.priorities: np.ndarray | None = None
        """How often each episode's steps are drawn, relative to the others'. None: equally."""
        self._chances: np.ndarray | None = None
        self.lengths = np.array([entry.length for entry in entries])
        self.terminated = np.array([entry.terminated for entry in entries])
        self.first_rows = np.cumsum(self.lengths + 1) - self.lengths - 1

    def reward_moments(self) -> np.ndarray:
        """`[2, 2]`: the means, then the deviations, of running rewards and of final ones.

        They are taken over all steps, as a sample could miss rare rewards.
        """
        rewards, ends = self.columns["reward"], self.first_rows + self.lengths - self.terminated
        running = [rewards[first:end] for first, end in zip(self.first_rows, ends, strict=True)]
        final = [rewards[ends[self.terminated]]]
        kinds = [[x for x in kind if len(x)] for kind in (running, final)]
        return np.array([_moments(kind or kinds[0] or kinds[1]) for kind in kinds]).T

    def level_repeats(self) -> None:
        """Where most steps repeat an observation, draw each distinct one equally often from now on.

        The well-known opening of a game would else crowd out the states that few episodes reach.
        """
        bits = self.columns["mean"].view(np.uint32)
        keys = np.einsum(
            "ij,j", bits, np.random.default_rng(0).bit_generator.random_raw(len(bits.T))
        )
        decides = np.ones(len(keys), bool)
        decides[self.first_rows + self.lengths] = False
        _, kinds, counts = np.unique(keys[decides], return_inverse=True, return_counts=True)
        if 2 * len(counts) < len(kinds):
            own = 1 if self.priorities is None else self.priorities.repeat(self.lengths)
            self._chances = np.cumsum(own / counts[kinds])

    def positions(self, rng: Generator, count: int, lead: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Episodes and steps, uniform over all decisions; each first step counts `lead` more times.

        The chance of a position never depends on what follows it, which would bias the hazard.
        """
        ends = np.cumsum(self.lengths + lead)
        if self._chances is not None and not lead:
            drawn = np.searchsorted(self._chances, self._chances[-1] * rng.random(count))
        elif self.priorities is not None:
            episodes = self._favoured(rng, count, self.lengths + lead)
            return episodes, np.maximum(rng.integers(-lead, self.lengths[episodes]), 0)
        else:
            drawn = rng.integers(ends[-1], size=count)
        episodes = np.searchsorted(ends, drawn, side="right")
        return episodes, np.maximum(self.lengths[episodes] - (ends[episodes] - drawn), 0)

    def _favoured(self, rng: Generator, count: int, sizes: np.ndarray | int) -> np.ndarray:
        if self.priorities is None:
            return rng.integers(len(self.lengths), size=count)
        chances = self.priorities * sizes
        return rng.choice(len(chances), count, p=chances / chances.sum())

    def windows(
        self, rng: Generator, episodes: np.ndarray, starts: np.ndarray, span: int
    ) -> Arrays:
        """A batch for `MdnRnn.losses`. Steps past an episode's end are masked, not the next's."""
        lengths = self.lengths[episodes, None]
        steps = starts[:, None] + np.arange(span + 1)
        rows = self.first_rows[episodes, None] + np.minimum(steps, lengths)
        mean, std = self.columns["mean"][rows], self.columns["std"][rows]
        steps, rows = steps[:, :-1], rows[:, :-1]
        flags = {
            "valid": steps < lengths,
            "ended": (steps == lengths - 1) & self.terminated[episodes, None],
            "changed": (np.abs(np.diff(mean, axis=1)) > std[:, 1:]).any(-1),
        }
        batch = {name: flag.astype(np.float32) for name, flag in flags.items()}
        batch |= {name: self.columns[name][rows] for name in ("action", "reward")}
        z = mean + std * rng.standard_normal(mean.shape, np.float32) if std.any() else mean
        return batch | {"z": z}

    def batch(self, rng: Generator, size: int, length: int) -> Arrays:
        longest = int(self.lengths.max())
        if longest <= length:
            return self.windows(rng, self._favoured(rng, size, 1), np.zeros(size, int), longest)
        return self.windows(rng, *self.positions(rng, size, lead=length // 2), length)
