"""Forecasts: the controller scores each discrete action by the returns that the RNN expects."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from wm.models import ControllerShape, Decision, Features, Model, Network, RnnShape
from wm.models.controller import count_choices
from wm.paper.forecasts.model import ForecastRnn, ForecastRnnShape

ADVICE = "The forecasts need data: raise collect.steps, or loop.max_steps in a loop."


def with_forecasts(shape: RnnShape, horizons: list[int]) -> ForecastRnnShape:
    count_choices(shape.action, "rnn.forecasts")
    return ForecastRnnShape(**vars(shape), forecasts=tuple(sorted(set(horizons))))


@dataclass(frozen=True)
class ActionScoring(ControllerShape):
    """One network gives each action a score from that action's own features."""

    kind: ClassVar[str] = "action_scoring"

    outputs = 1

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """A linear one begins as the play that was forecast."""
        return super().initial(rng) if self.hidden else np.eye(self.size)[self.features - 1]

    def features_of(self, model: Model) -> Features:
        assert isinstance(model, ForecastRnn)
        return model.advantages

    def decide(self, network: Network, seen: Tensor, uniform: Tensor) -> Decision:
        scores = network(seen.flatten(1, 2)).view(seen.shape[:-1])
        chosen = self.choose(scores, uniform[:, 0])
        return Decision(self.action.choices(scores.device)[chosen], scores)
