"""The one gradient loop, for all of the agent's networks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wm.compute.adam import Adam, one_cycle
from wm.compute.devices import mixed_precision, upload
from wm.errors import RunFailed
from wm.files import Arrays
from wm.models import Batch


@dataclass(frozen=True)
class Descent:
    """How a network is trained, by AdamW."""

    name: str
    """The network's, as the settings have it."""
    updates: int
    rate: float
    decay: float = 0.0
    schedule: str = "one_cycle"
    gradient_limit: float | None = None


def tensors(arrays: Arrays, device: torch.device) -> Batch:
    return {name: upload(torch.from_numpy(array), device) for name, array in arrays.items()}


def descend(
    network: nn.Module,
    descent: Descent,
    losses: Iterable[Tensor],
    held_out: Callable[[], float] | None = None,
    checks: int = 1,
) -> float:
    """Take a step on each of `losses`, a lazy sequence. Returns the mean of their last tenth.

    With `held_out`, the weights stay that gave its least value in so many `checks`.
    """
    optimiser = Adam(network.requires_grad_(), descent.decay)
    precision = mixed_precision(optimiser.parameters[0].device)
    upcoming = iter(losses)
    seen = []
    best = None
    least = math.inf
    for update in range(descent.updates):
        with torch.enable_grad(), precision:
            loss = next(upcoming)
        loss.backward()
        if descent.gradient_limit:
            optimiser.limit_gradients(descent.gradient_limit)
        done = update / descent.updates
        optimiser.step(descent.rate * (one_cycle(done) if descent.schedule == "one_cycle" else 1))
        seen.append(loss.detach())
        check_is_due = (update + 1) * checks // descent.updates > update * checks // descent.updates
        if held_out and check_is_due:
            with torch.no_grad(), precision:
                error = held_out()
            if error < least:
                best = {name: x.clone() for name, x in network.state_dict().items()}
                least = error
    if best:
        network.load_state_dict(best)
    network.requires_grad_(False)
    last = float(torch.stack(seen[-math.ceil(len(seen) / 10) :]).mean())
    if not math.isfinite(last):
        advice = f"Try a lower agent.{descent.name}_rate"
        raise RunFailed(f"the {descent.name}'s loss became NaN or infinite. {advice}")
    return last
