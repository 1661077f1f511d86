"""Rows that are too many for memory: written once, then mapped from a file without a name."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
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

    def __init__(self, folder: Path) -> None:
        self._folder, self._rows = folder, 0
        with writing(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @property
    def bytes(self) -> int:
        return self._rows and self._rows * self._row.itemsize

    def add(self, block: Mapping[str, np.ndarray]) -> Lazy:
        """It is mapped only while it is used. Pages that stayed mapped would count as memory."""
        if not self._rows:
            fields = [(name, array.dtype, array.shape[1:]) for name, array in block.items()]
            self._row = np.dtype(fields, align=True)
        rows = np.zeros(len(next(iter(block.values()))), self._row)
        for name, array in block.items():
            rows[name] = array
        with writing(self._folder):
            self._file.seek(self.bytes)
            self._file.write(rows.data)
            self._file.flush()
        self._rows += len(rows)
        return Lazy(partial(self.mapped, self._rows - len(rows), self._rows))

    def mapped(self, first: int = 0, end: int | None = None) -> Arrays:
        count = (self._rows if end is None else end) - first
        table = np.asarray(np.memmap(self._file, self._row, "r", first * self._row.itemsize, count))
        return {name: table[name] for name in self._row.names or ()}


def mapped_table(folder: Path, blocks: Iterable[Arrays]) -> Arrays:
    table = Table(folder)
    for block in blocks:
        table.add(block)
    return table.mapped()
