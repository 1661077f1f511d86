"""Rows that are too many for memory: written once, then mapped from a file without a name."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from wm.files import Arrays, writing


@dataclass(frozen=True, eq=False)
class Lazy(Mapping[str, np.ndarray]):
    """Arrays that are made anew for each use, and so take no memory in between."""

    make: Callable[[], Mapping[str, np.ndarray]]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.make()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.make())

    def __len__(self) -> int:
        return len(self.make())


class Table:
    """Blocks of equally named columns. The system frees the file with its last user."""

    def __init__(self, folder: Path, blocks: Iterable[Mapping[str, np.ndarray]]) -> None:
        self._edges = [0]
        with writing(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for block in blocks:
                fields = [(name, array.dtype, array.shape[1:]) for name, array in block.items()]
                if len(self._edges) == 1:
                    self._row = np.dtype(fields, align=True)
                rows = np.zeros(len(next(iter(block.values()))), self._row)
                for name, array in block.items():
                    rows[name] = array
                self._file.write(rows.data)
                self._edges.append(self._edges[-1] + len(rows))
            self._file.flush()

    def _mapped(self, first: int, end: int) -> Arrays:
        offset = first * self._row.itemsize
        table = np.asarray(np.memmap(self._file, self._row, "r", offset, end - first))
        return {name: table[name] for name in self._row.names or ()}

    def whole(self) -> Arrays:
        return self._mapped(0, self._edges[-1])

    def blocks(self) -> list[Lazy]:
        """Each is mapped only while it is used. Pages that stayed mapped would count as memory."""
        return [Lazy(partial(self._mapped, *edges)) for edges in pairwise(self._edges)]
