"""Actions that point at a cell of a grid, such as clicks: the controller weighs the RNN's maps."""

import math
from dataclasses import astuple, dataclass
from functools import lru_cache

import numpy as np
from torch import Tensor

from wm.errors import BadInput
from wm.paper.pointer.model import MAPS, Grid, Pointer, PointerRnnShape
from wm.paper.interfaces import Dynamics, Features, Noise, State, Step
from wm.models import ControllerShape, Decision, Network, RnnShape


def with_pointer(shape: RnnShape, grid: list[int]) -> PointerRnnShape:
    if shape.action.categories or shape.action.size != 2:
        message = "needs a Box action of two numbers, x and y, and no env.actions"
        raise BadInput(message, "rnn.pointer_grid")
    action = Grid(2, (), (grid[0], grid[1]))
    return PointerRnnShape(shape.latents, action, *astuple(shape)[2:])


def map_features(pointer: Pointer) -> Features:
    """`[z, h]` and the maps `[P, R, MAPS, cells]`. The last are kept, as a dream asks twice."""
    tables = pointer.tables()
    return lru_cache(1)(lambda state: (state.seen, pointer.maps(state.seen, state.extra, tables)))


@dataclass(frozen=True)
class MapWeighing(ControllerShape):
    """From `[z, h]`, a weight for each map. Their weighted sum gives each cell's logit."""

    action: Grid

    outputs = MAPS

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """As the collecting policy, whose map is the last."""
        return np.append(super().initial(rng)[:-1], 1)

    def decide(self, network: Network, seen: tuple[Tensor, Tensor], uniform: Tensor) -> Decision:
        logits = (network(seen[0]).unsqueeze(-2) @ seen[1]).squeeze(-2)
        return Decision(self.action.point(self.choose(logits, uniform[0])), logits)


@dataclass
class PointerDynamics(Dynamics):
    """Adds the visits and the chance of being paid to `kernels`, which know only the LSTM."""

    kernels: Dynamics
    pointer: Pointer
    features: Features
    trust: float | None
    """A cell pays only up to this many times as often as the collecting policy would choose it."""

    def start(self, state: State) -> State:
        return self.kernels.start(state)

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        (_, maps), cells = self.features(state), self.pointer.cell(decision.actions)

        def at_cells(values: Tensor) -> Tensor:
            return values.gather(-1, cells.unsqueeze(-1)).squeeze(-1)

        paid = at_cells(maps[:, :, 0])
        if self.trust:
            excess = at_cells(decision.outputs.log_softmax(-1)) - at_cells(maps[:, :, -1])
            paid = paid - (excess - math.log(self.trust)).clamp(min=0)
        state.extra += self.pointer.places(state.z, cells)
        after, reward, survival = self.kernels.step(state, decision, noise)
        return Step(after, reward * paid.exp(), survival)
