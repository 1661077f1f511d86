"""How actions enter the RNN: as they are, one-hot, or as a cell of a grid."""

from dataclasses import dataclass

import torch
from torch import Tensor

MAPS = 4
CELL_FEATURES = 48


@dataclass(frozen=True)
class ActionShape:
    """Actions are float `[..., size]`: indices when there are `categories`, else in [-1, 1]."""

    size: int
    categories: tuple[int, ...] = ()
    grid: tuple[int, int] | None = None

    @property
    def features(self) -> int:
        return CELL_FEATURES if self.grid else sum(self.categories) or self.size

    def choices(self, device: torch.device) -> Tensor:
        """`[N, size]`: every combination of the `categories`."""
        entries = (torch.arange(count, device=device) for count in self.categories)
        return torch.cartesian_prod(*entries).view(-1, self.size).float()

    def cell(self, points: Tensor) -> Tensor:
        """Points (x, y) `[..., 2]` to cell numbers `[...]`, row by row."""
        assert self.grid
        row, column = (
            ((along + 1) * (count / 2)).long().clamp(0, count - 1)
            for along, count in zip(points.unbind(-1)[::-1], self.grid, strict=True)
        )
        return row * self.grid[1] + column

    def point(self, cells: Tensor) -> Tensor:
        """The centres of cells."""
        assert self.grid
        rows, columns = self.grid
        x, y = (cells % columns + 0.5) / columns, (cells // columns + 0.5) / rows
        return torch.stack([x, y], -1) * 2 - 1
