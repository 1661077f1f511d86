"""Dynamics and layers that equal the plain ones and are faster: by torch in place, or in C."""

import torch

from wm.fast.eager import Eager
from wm.fast.fused import Fused
from wm.fast.stages import width

WORTH_COMPILING = 5000
"""Dreamt steps in one batch. No timing decides, so results repeat."""


def kernels(device: torch.device, steps: float) -> type[Eager | Fused]:
    """The kind for a batch that dreams so many steps in all."""
    return Fused if device.type == "cpu" and steps >= WORTH_COMPILING and width() else Eager
