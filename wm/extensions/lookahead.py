"""A controller that reads what M would remember after each action, in place of `[z, h]`.

`h` is older than the latest `z`, so a controller of `[z, h]` must join the two itself, and work out
what each action does. M has learned both, and its next memory needs no next observation.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from wm.fast.branches import count_choices, remember_each_action, tanh
from wm.method.interfaces import State
from wm.models import ControllerShape, MdnRnn, RnnShape


@dataclass(frozen=True)
class LookingAhead(ControllerShape):
    looks_ahead: bool = True  # It marks this kind in a stored file.


def feature_count(rnn: RnnShape) -> int:
    return count_choices(rnn.action, "controller.look_ahead") * 2 * rnn.hidden


def next_memories(rnn: MdnRnn, state: State) -> Tensor:
    """`[P, R, F]`: for each action, `h` and the cell, which then vary about equally."""
    h, cell = remember_each_action(rnn, *(x.flatten(0, 1) for x in (state.z, state.h, state.cell)))
    return torch.cat([h, tanh(cell).div_(2)], -1).flatten(1).unflatten(0, state.z.shape[:2])
