"""The one gradient loop, for all of the agent's networks."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wm.compute.adam import Adam, one_cycle
from wm.compute.devices import mixed_precision, upload
from wm.compute.replaying import Varying, replayed
from wm.errors import RunFailed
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


def tensors(arrays: Mapping[str, Any], device: torch.device) -> Batch:
    return {name: upload(torch.as_tensor(array), device) for name, array in arrays.items()}


@dataclass(frozen=True)
class LastLoss:
    """The mean of a training's last tenth. To read it is to wait for the device."""

    name: str
    loss: Tensor

    def checked(self) -> float:
        if not math.isfinite(last := float(self.loss)):
            advice = f"Try a lower agent.{self.name}_rate"
            raise RunFailed(f"the {self.name}'s loss became NaN or infinite. {advice}")
        return last


@contextmanager
def checked_at_the_end() -> Iterator[list[LastLoss]]:
    """In their order, and after an error too: what learns from a diverged network fails with it."""
    losses: list[LastLoss] = []
    try:
        yield losses
    finally:
        for loss in losses:
            loss.checked()


class Trainer:
    """One training of a network, step by step."""

    def __init__(
        self, network: nn.Module, descent: Descent, loss: Callable[..., Tensor], graph: bool = True
    ) -> None:
        """`loss` takes a batch. With `graph`, it must be fit to be `replayed`."""
        self.network, self.descent = network.requires_grad_(), descent
        optimiser = Adam(network, descent.decay)
        self.device = optimiser.parameters[0].device
        update = partial(_update, optimiser, descent.gradient_limit, loss)
        self._update = replayed(update, self.device, changes=True) if graph else update
        self._losses: list[Tensor] = []

    @property
    def updates(self) -> int:
        """Those that it has made."""
        return len(self._losses)

    def step(self, *batch: Any) -> None:
        descent = self.descent
        factor = one_cycle(self.updates / descent.updates) if descent.schedule == "one_cycle" else 1
        self._losses.append(self._update(Varying(descent.rate * factor), batch))

    def finish(self) -> LastLoss:
        self.network.requires_grad_(False)
        last = torch.stack(self._losses[-math.ceil(self.updates / 10) :]).mean()
        return LastLoss(self.descent.name, last)


def _update(
    optimiser: Adam, limit: float | None, loss_of: Callable[..., Tensor], rate: float, batch: Any
) -> Tensor:
    with torch.enable_grad(), mixed_precision(optimiser.parameters[0].device):
        loss = loss_of(*batch)
    loss.backward()
    if limit:
        optimiser.limit_gradients(limit)
    optimiser.step(rate)
    return loss.detach()


def descend(
    network: nn.Module,
    descent: Descent,
    losses: Iterable[Tensor],
    held_out: Callable[[], float] | None = None,
    checks: int = 1,
) -> LastLoss:
    """Take a step on each of `losses`, a lazy sequence, and check the last ones.

    With `held_out`, the weights stay that gave its least value in so many `checks`.
    """
    trainer = Trainer(network, descent, iter(losses).__next__, graph=False)
    best = None
    least = math.inf
    for update in range(descent.updates):
        trainer.step()
        check_is_due = (update + 1) * checks // descent.updates > update * checks // descent.updates
        if held_out and check_is_due:
            with torch.no_grad(), mixed_precision(trainer.device):
                error = held_out()
            if error < least:
                best = {name: x.clone() for name, x in network.state_dict().items()}
                least = error
    if best:
        network.load_state_dict(best)
    last = trainer.finish()
    last.checked()
    return last
