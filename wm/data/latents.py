"""The RNN's data: each observation's posterior, cached, and sampled afresh for every batch."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator

from wm import files
from wm.data.episodes import Entries, EpisodeStore
from wm.data.sequences import Sequences, encode_episodes
from wm.data.table import mapped_table
from wm.errors import DamagedFile
from wm.files import Arrays
from wm.models import Vae, arrays_of

log = logging.getLogger(__name__)

_ROWS_IN_A_FILE = 8192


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
        block = encode_episodes(vae, [store.read(entry) for entry in group])
        files.write_arrays(path, block, None)
        yield block


class Latents(Sequences):
    """Stored episodes under a VAE, with the columns `mean` and `std`, mapped from the disk."""

    def __init__(self, store: EpisodeStore, entries: Entries, vae: Vae, cache: Path) -> None:
        with files.writing(cache):
            cache.mkdir(exist_ok=True)
        self.entries, self.files = entries, _cache_files(entries, vae, cache)
        columns = mapped_table(cache, _cached(store, entries, vae, self.files))
        lengths = np.array([entry.length for entry in entries])
        super().__init__(columns, lengths, np.array([entry.terminated for entry in entries]))

    def latents(self, rng: Generator, rows: np.ndarray) -> np.ndarray:
        mean, std = self.columns["mean"][rows], self.columns["std"][rows]
        return np.asarray(mean + std * rng.standard_normal(mean.shape, np.float32))

    def windows(
        self, rng: Generator, episodes: np.ndarray, starts: np.ndarray, span: int
    ) -> Arrays:
        """With `changed` `[B, T]`: whether a step moved the latent by more than its noise."""
        rows = self.rows(episodes, starts, span)
        moved = np.abs(np.diff(self.columns["mean"][rows], axis=1))
        changed = (moved > self.columns["std"][rows[:, 1:]]).any(-1).astype(np.float32)
        return super().windows(rng, episodes, starts, span) | {"changed": changed}
