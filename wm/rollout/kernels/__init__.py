"""A dream step's arithmetic: by torch, or by kernels that the machine's C compiler builds."""

import torch

from wm.rollout.kernels.compiler import compiled
from wm.rollout.kernels.eager import Eager
from wm.rollout.kernels.fused import Fused

WORTH_COMPILING = 5000
"""Dreamt steps in one batch. No timing decides, so results repeat."""


def kernels(device: torch.device, steps: int) -> type[Eager | Fused]:
    """The kind for a batch that dreams so many steps in all."""
    return Fused if device.type == "cpu" and steps >= WORTH_COMPILING and compiled() else Eager
