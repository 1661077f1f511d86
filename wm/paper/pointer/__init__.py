"""Actions that point at a cell of a grid, such as clicks: the controller weighs the RNN's maps."""

import math
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from torch import Tensor

from wm.errors import BadInput
from wm.models import ControllerShape, Decision, Features, Model, Network, Noise, RnnShape, State
from wm.paper.interfaces import Step
from wm.paper.pointer.model import MAPS, Grid, PointerRnn, PointerRnnShape


def with_pointer(shape: RnnShape, grid: list[int]) -> PointerRnnShape:
    if shape.action.categories or shape.action.size != 2:
        message = "needs a Box action of two numbers, x and y, and no env.actions"
        raise BadInput(message, "rnn.pointer_grid")
    action = Grid(2, (), (grid[0], grid[1]))
    return PointerRnnShape(shape.latents, action, *astuple(shape)[2:])


@dataclass(frozen=True)
class MapWeighing(ControllerShape):
    """From `[z, h]`, a weight for each map. Their weighted sum gives each cell's logit."""

    kind: ClassVar[str] = "map_weighing"

    action: Grid

    outputs = MAPS

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """As the collecting policy, whose map is the last."""
        return np.append(super().initial(rng)[:-1], 1)

    def features_of(self, model: Model) -> Features:
        """`[z, h]` and the maps `[P, R, MAPS, cells]`. The last are kept, as a dream asks twice."""
        assert isinstance(model, PointerRnn)
        maps, tables = model.pointer.maps, model.pointer.tables()
        return lru_cache(1)(lambda state: (state.seen, maps(state.seen, state.extra, tables)))

    def decide(self, network: Network, seen: tuple[Tensor, Tensor], uniform: Tensor) -> Decision:
        logits = (network(seen[0]).unsqueeze(-2) @ seen[1]).squeeze(-2)
        return Decision(self.action.point(self.choose(logits, uniform[:, 0])), logits)


@dataclass
class PointerDynamics:
    """The model's step, with the chance of being paid read from the controller's maps."""

    rnn: PointerRnn
    temperature: float
    features: Features
    trust: float | None
    """A cell pays only up to this many times as often as the collecting policy would choose it."""

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        (_, maps), cells = self.features(state), self.rnn.pointer.cell(decision.actions)

        def at_cells(values: Tensor) -> Tensor:
            return values.gather(-1, cells.unsqueeze(-1)).squeeze(-1)

        paid = at_cells(maps[:, :, 0])
        if self.trust:
            excess = at_cells(decision.outputs.log_softmax(-1)) - at_cells(maps[:, :, -1])
            paid = paid - (excess - math.log(self.trust)).clamp(min=0)
        memory = self.rnn.observe(state, decision.actions)
        imagined = self.rnn.sample(state.z, memory, noise, self.temperature)
        return Step(imagined.state, imagined.reward * paid.exp(), imagined.survival)
