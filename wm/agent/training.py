"""The one gradient loop, for all of the agent's networks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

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


class Trainer:
    """One training of a network, step by step."""

    def __init__(self, network: nn.Module, descent: Descent) -> None:
        self.network, self.descent = network.requires_grad_(), descent
        self._optimiser = Adam(network, descent.decay)
        self.precision = mixed_precision(self._optimiser.parameters[0].device)
        self._losses: list[Tensor] = []

    @property
    def updates(self) -> int:
        """Those that it has made."""
        return len(self._losses)

    def step(self, loss_of_a_batch: Callable[[], Tensor]) -> None:
        descent = self.descent
        with torch.enable_grad(), self.precision:
            loss = loss_of_a_batch()
        loss.backward()
        if descent.gradient_limit:
            self._optimiser.limit_gradients(descent.gradient_limit)
        factor = one_cycle(self.updates / descent.updates) if descent.schedule == "one_cycle" else 1
        self._optimiser.step(descent.rate * factor)
        self._losses.append(loss.detach())

    def finish(self) -> float:
        """Returns the mean of the last tenth of the losses."""
        self.network.requires_grad_(False)
        last = float(torch.stack(self._losses[-math.ceil(self.updates / 10) :]).mean())
        if not math.isfinite(last):
            name = self.descent.name
            raise RunFailed(
                f"the {name}'s loss became NaN or infinite. Try a lower agent.{name}_rate"
            )
        return last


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
    trainer = Trainer(network, descent)
    upcoming = partial(next, iter(losses))
    best = None
    least = math.inf
    for update in range(descent.updates):
        trainer.step(upcoming)
        check_is_due = (update + 1) * checks // descent.updates > update * checks // descent.updates
        if held_out and check_is_due:
            with torch.no_grad(), trainer.precision:
                error = held_out()
            if error < least:
                best = {name: x.clone() for name, x in network.state_dict().items()}
                least = error
    if best:
        network.load_state_dict(best)
    return trainer.finish()
