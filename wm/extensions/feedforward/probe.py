"""A small network, which shows in a moment how well some numbers predict others."""

import torch
from torch import Tensor, nn

from wm.compute.adam import Adam
from wm.compute.devices import using_threads
from wm.method.fit import rate_factor
from wm.seeds import private_global_random

PROBE_STEPS = 4096
"""The rows that it needs at most."""
_BATCHES, _WIDTH = 400, 64


@private_global_random(0)
@using_threads(1)
def held_out_errors(inputs: Tensor, targets: Tensor) -> Tensor:
    """As a share of each target's variance, on the last quarter of the rows."""
    x, y = ((v - v.mean(0)) / v.std(0).clamp(min=1e-6) for v in (inputs, targets))
    known = 3 * len(x) // 4
    network = nn.Sequential(nn.Linear(x.shape[1], _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, y.shape[1]))
    optimiser = Adam(network, 0.1)
    for step in range(_BATCHES):
        rows = torch.randint(known, (128,))
        (network(x[rows]) - y[rows]).square().mean().backward()
        optimiser.step(0.02 * rate_factor("one_cycle", step / _BATCHES))
    with torch.no_grad():
        return (network(x[known:]) - y[known:]).square().mean(0).clamp(max=1)
