"""The RNN's part for actions that point at a cell of a grid, such as clicks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.models.actions import CELL_FEATURES, MAPS, ActionShape

SLOTS = 128
_FEATURES = 96
_SLOT_RANGE = 12.0


class Tables(NamedTuple):
    """What the maps need of the weights alone. Build it once for many steps."""

    readout: Tensor
    """`[MAPS * cells, features]`"""
    affinity: Tensor
    """`[cells, SLOTS]`"""


class _GridTable(nn.Module):
    """A vector for each cell. Part of it is its row's and its column's, so cells share data."""

    def __init__(self, grid: tuple[int, int], size: int, scale: float) -> None:
        super().__init__()
        self.cells = nn.Parameter(torch.zeros(*grid, size))
        self.rows = nn.Parameter(scale * torch.randn(grid[0], 1, size))
        self.columns = nn.Parameter(scale * torch.randn(1, grid[1], size))

    def forward(self) -> Tensor:
        return (self.cells + self.rows + self.columns).flatten(0, 1)


def _positive(logits: Tensor) -> Tensor:
    return (_SLOT_RANGE * (logits / _SLOT_RANGE).tanh()).exp()


class Pointer(nn.Module):
    """Embeds the cells, and maps what pointing at each would do.

    The maps are log-probabilities: of a reward other than zero, of a changed observation, of the
    episode going on, and of the collecting policy pointing there.

    An LSTM is poor at remembering all that an episode has tried, and evolution then collects one
    reward over and over. So each pair of `z` and cell is softly assigned to one of `SLOTS` learned
    places, visits to the places are counted, and the chances depend on the count.
    """

    def __init__(self, action: ActionShape, latents: int, hidden: int) -> None:
        super().__init__()
        assert action.grid
        self.latents = latents
        self.embedding = _GridTable(action.grid, CELL_FEATURES, 0.5)
        self.trunk = nn.Sequential(
            *(nn.Linear(latents + hidden, 2 * _FEATURES), nn.SiLU()),
            *(nn.Linear(2 * _FEATURES, _FEATURES), nn.SiLU()),
        )
        self.readout = _GridTable(action.grid, MAPS * _FEATURES, 0.01)
        self.overall = nn.Linear(_FEATURES, MAPS - 1)
        # Each place starts as a patch of the grid, whatever the observation.
        points = action.point(torch.arange(action.grid[0] * action.grid[1]))
        distances = torch.cdist(points, 2 * torch.rand(SLOTS, 2) - 1)
        self.cell_slots = nn.Parameter((_SLOT_RANGE / 2 - 150 * distances.square()).clamp(min=-8))
        self.view_slots = nn.Sequential(nn.Linear(latents, 64), nn.SiLU(), nn.Linear(64, SLOTS))
        self.habituation = nn.Parameter(torch.tensor([-1.0, 0.0, 0.0]))

    def tables(self) -> Tables:
        readout = self.readout().unflatten(1, (MAPS, -1)).transpose(0, 1).flatten(0, 1)
        return Tables(readout, _positive(self.cell_slots))

    def places(self, z: Tensor, cells: Tensor) -> Tensor:
        """What one visit adds to the counts: `[..., SLOTS]`, summing to 1."""
        shares = _positive(functional.embedding(cells, self.cell_slots)) * _positive(
            self.view_slots(z)
        )
        return shares / shares.sum(-1, keepdim=True)

    def maps(self, features: Tensor, counts: Tensor, tables: Tables) -> Tensor:
        """`[z, h]` `[..., Z + H]` and counts `[..., SLOTS]` to `[..., MAPS, cells]`."""
        hidden, view = (
            self.trunk(features),
            _positive(self.view_slots(features[..., : self.latents])),
        )
        visits = ((view * counts) @ tables.affinity.T) / (view @ tables.affinity.T)
        logits = (hidden @ tables.readout.T).unflatten(-1, (MAPS, -1))
        events = logits[..., :-1, :] + self.overall(hidden).unsqueeze(-1)
        events = events + self.habituation.unsqueeze(-1) * _familiarity(visits).unsqueeze(-2)
        return torch.cat([functional.logsigmoid(events), logits[..., -1:, :].log_softmax(-1)], -2)

    def at(self, features: Tensor, visits: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """For the cells pointed at: the events' logits `[..., 3]`, the choice's log-probability."""
        hidden, readout = self.trunk(features), self.readout().unflatten(1, (MAPS, -1))
        rows = functional.embedding(cells, readout[:, :-1].flatten(1)).unflatten(-1, (MAPS - 1, -1))
        events = (rows * hidden.unsqueeze(-2)).sum(-1) + self.overall(hidden)
        choice = (hidden @ readout[:, -1].T).log_softmax(-1).gather(-1, cells.unsqueeze(-1))
        return events + self.habituation * _familiarity(visits).unsqueeze(-1), choice.squeeze(-1)


def _familiarity(visits: Tensor) -> Tensor:
    """The first visit matters most."""
    return (8 * visits).log1p()
