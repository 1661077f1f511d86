"""The RNN's part for actions that point at a cell of a grid, such as clicks."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.devices import full_precision
from wm.models import ActionShape, Batch, MdnRnn, Memory, Noise, Prediction, RnnShape, State
from wm.models.dynamics import Transition, cross_entropy, masked_mean

MAPS = 4
SLOTS = 128
_FEATURES = 96
_SLOT_RANGE = 12.0
_CELL_FEATURES = 48
_LOSS_WEIGHT = 10.0


@dataclass(frozen=True)
class Grid(ActionShape):
    """A point (x, y), which counts only by its cell."""

    grid: tuple[int, int] = (1, 1)

    continuous = False
    features = _CELL_FEATURES

    def cell(self, points: Tensor) -> Tensor:
        """Points `[..., 2]` to cell numbers `[...]`, row by row."""
        pairs = zip(points.unbind(-1)[::-1], self.grid, strict=True)
        row, column = (((at + 1) * (count / 2)).long().clamp(0, count - 1) for at, count in pairs)
        return row * self.grid[1] + column

    def point(self, cells: Tensor) -> Tensor:
        """The centres of cells."""
        rows, columns = self.grid
        x, y = (cells % columns + 0.5) / columns, (cells // columns + 0.5) / rows
        return torch.stack([x, y], -1) * 2 - 1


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

    def __init__(self, action: Grid, latents: int, hidden: int) -> None:
        super().__init__()
        self.latents, self.cell = latents, action.cell
        self.embedding = _GridTable(action.grid, _CELL_FEATURES, 0.5)
        first = nn.Linear(latents + hidden, 2 * _FEATURES)
        self.trunk = nn.Sequential(first, nn.SiLU(), nn.Linear(2 * _FEATURES, _FEATURES), nn.SiLU())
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
        by_cell = _positive(functional.embedding(cells, self.cell_slots))
        shares = by_cell * _positive(self.view_slots(z))
        return shares / shares.sum(-1, keepdim=True)

    def maps(self, features: Tensor, counts: Tensor, tables: Tables) -> Tensor:
        """`[z, h]` `[..., Z + H]` and counts `[..., SLOTS]` to `[..., MAPS, cells]`."""
        hidden = self.trunk(features)
        view = _positive(self.view_slots(features[..., : self.latents]))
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


@dataclass(frozen=True)
class PointerRnnShape(RnnShape):
    kind: ClassVar[str] = "pointer_rnn"

    action: Grid

    @property
    def memory(self) -> tuple[int, int, int]:
        return self.hidden, self.hidden, SLOTS

    def build(self) -> "PointerRnn":
        return PointerRnn(self)


class PointerRnn(MdnRnn):
    """`Memory.extra` counts the visits, and a reward is weighted by the chance that it is paid."""

    def __init__(self, shape: PointerRnnShape) -> None:
        super().__init__(shape)
        self.pointer = Pointer(shape.action, shape.latents, shape.hidden)

    def action_features(self, actions: Tensor) -> Tensor:
        return functional.embedding(self.pointer.cell(actions), self.pointer.embedding())

    def observe(self, state: State, actions: Tensor) -> Memory:
        visit = self.pointer.places(state.z, self.pointer.cell(actions))
        return super().observe(state, actions)._replace(extra=state.extra + visit)

    def imagine(
        self, state: State, actions: Tensor, noise: Noise, temperature: float
    ) -> Transition:
        imagined, cells = (
            super().imagine(state, actions, noise, temperature),
            self.pointer.cell(actions),
        )
        visits = (state.extra * self.pointer.places(state.z, cells)).sum(-1)
        events, _ = self.pointer.at(state.seen, visits, cells)
        return imagined._replace(rewards=imagined.rewards * events[..., :1].sigmoid())

    def remember(self, z: Tensor, actions: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        h, after = super().remember(z, actions, memory)
        visits = self.pointer.places(z, self.pointer.cell(actions)).sum(1)
        return h, after._replace(extra=after.extra + visits)

    def forward(self, z: Tensor, actions: Tensor, memory: Memory) -> Prediction:
        predicted, cells = super().forward(z, actions, memory), self.pointer.cell(actions)
        with full_precision(z):
            places = self.pointer.places(z, cells)
            counts = memory.extra[:, None] + places.cumsum(1) - places
            before = torch.cat([z, torch.cat([memory.h[:, None], predicted.h[:, :-1]], 1)], -1)
            pointed = self.pointer.at(before, (counts * places).sum(-1).clamp(min=0), cells)
            rewards = predicted.rewards * pointed[0][..., :1].sigmoid()
        return predicted._replace(rewards=rewards, extra=pointed)

    def with_extra_losses(self, losses: Batch, predicted: Prediction, batch: Batch) -> Batch:
        (logits, choice), paid = predicted.extra, (batch["reward"] != 0).float()
        events = torch.stack([paid, batch["changed"], 1 - batch["ended"]], -1)
        own = masked_mean(cross_entropy(logits, events).sum(-1) - choice / 4, batch["valid"])
        return losses | {"loss": losses["loss"] + _LOSS_WEIGHT * own, "pointer": own}
