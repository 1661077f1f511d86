"""Dynamics that equal the plain one and are faster: by torch in place, by C or by Triton."""

import logging
from functools import cache
from importlib.util import find_spec

import torch

from wm.fast.compiler import compiled
from wm.fast.eager import Eager
from wm.fast.fused import Fused
from wm.fast.layout import Kernels
from wm.pool import extended_timeout

log = logging.getLogger(__name__)

WORTH_COMPILING = 5000
"""Dreamt steps in one batch. No timing decides, so results repeat."""


def kernels(device: torch.device, steps: int) -> type[Kernels]:
    """The kind for a batch that dreams so many steps in all."""
    if steps < WORTH_COMPILING:
        return Eager
    if device.type == "cuda":
        return _for_cuda(device)
    return Fused if device.type == "cpu" and compiled() else Eager


@cache
def _for_cuda(device: torch.device) -> type[Kernels]:
    """On Linux, torch's CUDA build brings Triton."""
    if not find_spec("triton"):
        return Eager
    try:
        with extended_timeout():
            from wm.fast import on_gpu

            on_gpu.launch_once(device)
    except Exception as error:
        log.warning("Dreams are slower and round differently, as Triton failed: %s", error)
        return Eager
    return on_gpu.OnGpu
