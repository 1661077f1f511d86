"""The VAE's data: the distinct observations of some episodes."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from wm.data.episodes import Entry, EpisodeStore
from wm.data.table import mapped_table
from wm.files import Arrays

MOST_BYTES = 4 * 2**30
_REMEMBERED = 100_000


def frame_bytes(store: EpisodeStore) -> int:
    codec = store.interface.observation
    return math.prod(codec.image_shape or (0,)) + 4 * codec.vector_size


class Frames:
    """Unpacked into a temporary file, and thinned evenly if that would pass `MOST_BYTES`."""

    def __init__(self, store: EpisodeStore, entries: list[Entry], scratch: Path) -> None:
        total = sum(entry.usable for entry in entries)
        stride = max(1, math.ceil(total / max(1, MOST_BYTES // frame_bytes(store))))
        self._columns = mapped_table(scratch, _distinct(store, entries, stride))
        self.count = len(next(iter(self._columns.values())))

    def take(self, rows: np.ndarray) -> Arrays:
        return {name: column[rows] for name, column in self._columns.items()}

    def spread(self, most: int) -> Arrays:
        """At most `most` observations from all over the data."""
        return self.take(np.arange(0, self.count, math.ceil(self.count / most)))


def _distinct(store: EpisodeStore, entries: Iterable[Entry], stride: int) -> Iterator[Arrays]:
    """Duplicates are dropped, or a screen that rarely changes would be all that the VAE learns."""
    seen: set[int] = set()
    position = 0
    for entry in entries:
        observations = store.read(entry).observations
        rows = []
        for row in range(-position % stride, entry.usable, stride):
            content = b"".join(array[row].tobytes() for array in observations.values())
            mark = int.from_bytes(hashlib.sha256(content).digest()[:7])
            if mark not in seen:
                rows.append(row)
                if len(seen) < _REMEMBERED:
                    seen.add(mark)
        position += entry.usable
        yield {name: array[rows] for name, array in observations.items()}
