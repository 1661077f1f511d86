"""The controller that `wm learn` gave pictures and a few choices in format 1."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from wm.compute.products import tanh
from wm.models import ControllerShape, Features, Model, State
from wm.models.controller import after_each_action


@dataclass(frozen=True)
class LookingAhead(ControllerShape):
    """It reads what an LSTM would remember after each action, in place of `[z, h]`."""

    kind: ClassVar[str] = "look_ahead"

    def features_of(self, model: Model) -> Features:
        return partial(_next_memories, model)


def _next_memories(model: Model, state: State) -> Tensor:
    """`[P, R, F]`: for each action, `h` and the cell, which then vary about equally."""
    h, cell = after_each_action(model, state)
    return torch.cat([h, tanh(cell) / 2], -1).flatten(-2)
