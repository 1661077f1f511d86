"""Rows that are too many for memory: written once, then mapped from a file without a name."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from wm.files import Arrays, writing


def mapped_table(folder: Path, blocks: Iterable[Arrays]) -> Arrays:
    """Concatenate blocks of equally named columns. The system frees the file with its last user."""
    row: np.dtype | None = None
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        for block in blocks:
            if row is None:
                fields = [(name, array.dtype, array.shape[1:]) for name, array in block.items()]
                row = np.dtype(fields, align=True)
            rows = np.zeros(len(next(iter(block.values()))), row)
            for name, array in block.items():
                rows[name] = array
            file.write(rows.data)
        file.flush()
        assert row and row.names, "a table has at least one block"
        table = np.asarray(np.memmap(file, row, "r"))
    return {name: table[name] for name in row.names}
