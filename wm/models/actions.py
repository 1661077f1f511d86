"""How actions enter the RNN: as they are, one-hot, or as a cell of a grid."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

MAPS = 4
_EMBEDDING = 48
_MAP_FEATURES = 96


@dataclass(frozen=True)
class ActionShape:
    """Actions are float `[..., size]`: indices when there are `categories`, else in [-1, 1]."""

    size: int
    categories: tuple[int, ...] = ()
    grid: tuple[int, int] | None = None

    @property
    def features(self) -> int:
        return _EMBEDDING if self.grid else sum(self.categories) or self.size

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


class _GridTable(nn.Module):
    """A vector for each cell. Part of it is its row's and its column's, so cells share data."""

    def __init__(self, grid: tuple[int, int], size: int, scale: float) -> None:
        super().__init__()
        self.cells = nn.Parameter(torch.zeros(*grid, size))
        self.rows = nn.Parameter(scale * torch.randn(grid[0], 1, size))
        self.columns = nn.Parameter(scale * torch.randn(1, grid[1], size))

    def forward(self) -> Tensor:
        return (self.cells + self.rows + self.columns).flatten(0, 1)


class Pointer(nn.Module):
    """Embeds the cells of a grid, and maps what pointing at each would do, from `[z, h]`.

    The maps are log-probabilities: of a positive reward, of a changed observation, of the episode
    going on, and of the collecting policy pointing there.
    """

    def __init__(self, grid: tuple[int, int], features: int) -> None:
        super().__init__()
        self.embedding = _GridTable(grid, _EMBEDDING, 0.5)
        self.trunk = nn.Sequential(
            nn.Linear(features, 2 * _MAP_FEATURES),
            nn.SiLU(),
            nn.Linear(2 * _MAP_FEATURES, _MAP_FEATURES),
            nn.SiLU(),
        )
        self.readout = _GridTable(grid, MAPS * _MAP_FEATURES, 0.01)
        self.overall = nn.Linear(_MAP_FEATURES, MAPS - 1)
        self.payoff = nn.Parameter(torch.ones(()))

    def weights(self) -> Tensor:
        """`[MAPS, cells, features]`."""
        return self.readout().unflatten(1, (MAPS, -1)).transpose(0, 1).contiguous()

    def maps(self, features: Tensor, weights: Tensor | None = None) -> Tensor:
        """`[..., Z + H]` to `[..., MAPS, cells]`. Pass `weights()` to save building them again."""
        hidden = self.trunk(features)
        weights = self.weights() if weights is None else weights
        logits = (hidden @ weights.flatten(0, 1).T).unflatten(-1, (MAPS, -1))
        events = functional.logsigmoid(logits[..., :-1, :] + self.overall(hidden).unsqueeze(-1))
        return torch.cat([events, logits[..., -1:, :].log_softmax(-1)], -2)

    def at(self, features: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """For the cells pointed at: the events' logits `[..., 3]`, the choice's log-probability."""
        hidden, weights = self.trunk(features), self.weights()
        rows = functional.embedding(cells, weights[:-1].transpose(0, 1).flatten(1))
        events = (rows.unflatten(-1, (MAPS - 1, -1)) * hidden.unsqueeze(-2)).sum(-1)
        choice = (hidden @ weights[-1].T).log_softmax(-1).gather(-1, cells.unsqueeze(-1))
        return events + self.overall(hidden), choice.squeeze(-1)
