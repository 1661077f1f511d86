"""One gradient loop for both models. A batch depends on its number alone, so resuming is exact."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wm import files
from wm.compute.adam import Adam, one_cycle
from wm.compute.devices import mixed_precision, on_device, repeatable_gradients, using_threads
from wm.compute.graphs import Graphed, has_graphs
from wm.config.schema import RnnConfig, VaeConfig
from wm.errors import RunFailed
from wm.files import Arrays
from wm.models import Batch, arrays_of, fill
from wm.paper.interfaces import Journal

_VALIDATIONS = 10
_LOG_EVERY = 50
_MOST_THREADS = 8


@dataclass(frozen=True)
class Training:
    """A model, its data and its losses."""

    model: nn.Module
    settings: VaeConfig | RnnConfig
    batch: Callable[[int], Arrays]
    validation: Callable[[], Iterable[Arrays]]
    losses: Callable[[Batch, float], Batch]
    """Takes a batch and the share of the training that is done; gives `loss` and its parts."""
    weight_decay: float = 0.0
    gradient_limit: float | None = None
    on_validation: Callable[[int], None] = lambda step: None
    steady_from: float = math.inf
    """From this share on, `losses` depends on its batch and the weights alone, so that a GPU can
    replay the step as a graph."""


def _rate(training: Training, done: float) -> float:
    settings = training.settings
    return settings.learning_rate * (one_cycle(done) if settings.schedule == "one_cycle" else 1)


def gradient_step(
    training: Training,
    optimiser: Adam,
    batch: Batch,
    done: float,
    rate: Tensor | None = None,
) -> Batch:
    """One gradient step, which never waits for the device. `rate` replaces the schedule's."""
    with mixed_precision(optimiser.parameters[0].device):
        losses = training.losses(batch, done)
    losses["loss"].backward()
    if training.gradient_limit:
        optimiser.limit_gradients(training.gradient_limit)
    optimiser.step(_rate(training, done) if rate is None else rate)
    return {name: loss.detach() for name, loss in losses.items()}


def stepper(
    training: Training, optimiser: Adam, device: torch.device
) -> Callable[[Batch, float], Batch]:
    """`gradient_step`, as one graph where the device and the losses allow."""
    plain = partial(gradient_step, training, optimiser)

    def steady(batch: Batch, rate: Tensor) -> Batch:
        training.model.zero_grad()  # A failed capture leaves gradients that were never computed.
        return plain(batch, 1.0, rate)

    graphed = Graphed(steady, device) if has_graphs(device) else None

    def step(batch: Batch, done: float) -> Batch:
        if not graphed or done < training.steady_from:
            return plain(batch, done)
        return graphed(batch, torch.full((), _rate(training, done), device=device))

    return step


def _means(history: list[Batch]) -> dict[str, float]:
    return {name: torch.stack([h[name] for h in history]).mean().item() for name in history[0]}


@torch.no_grad()
def _validate(training: Training, device: torch.device) -> dict[str, float]:
    return _means([training.losses(x, 1.0) for x in on_device(training.validation(), device)])


def _check(name: str, losses: list[Tensor], last_step: int) -> None:
    unusable = (~torch.stack(losses).isfinite()).nonzero()
    if len(unusable):
        step = last_step - len(losses) + 1 + int(unusable[0])
        advice = f"Try a lower {name.partition('/')[0]}.learning_rate"
        raise RunFailed(f"{name}: the loss became NaN or infinite at step {step}. {advice}")


@repeatable_gradients()
def fit(training: Training, device: torch.device, journal: Journal) -> tuple[Arrays, Any]:
    """Train to the end; return the weights with the best validation loss, and their losses."""
    model, total = training.model.to(device), training.settings.batches
    optimiser = Adam(model, training.weight_decay)
    best: Arrays = {}
    # Sums are ordered by the thread count, so a resumed run keeps the one that it began with.
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    state: dict[str, Any] = {"step": 0, "best": None, "threads": threads}
    if saved := journal.resume():
        arrays, state = saved
        fill(model, files.under("model", arrays))
        optimiser.restore(files.under("optimiser", arrays))
        best = files.under("best", arrays)
    steps = range(state["step"] + 1, total + 1)
    history: list[Batch] = []
    with using_threads(state["threads"]), journal.bar(total, "batches", steps.start - 1) as bar:
        descend = stepper(training, optimiser, device)
        for step, batch in zip(steps, on_device(map(training.batch, steps), device), strict=True):
            history.append(descend(batch, (step - 1) / total))
            bar.update()
            validating = step * _VALIDATIONS // total > (step - 1) * _VALIDATIONS // total
            logging, saving = validating or step % _LOG_EVERY == 0, journal.due() or step == total
            if logging or saving:
                _check(journal.name, [losses["loss"] for losses in history], step)
            if logging:
                values = _means(history)
                history.clear()
                if validating:
                    losses = _validate(training, device)
                    _check(journal.name, [torch.tensor(losses["loss"])], step)
                    values |= {f"validation_{name}": loss for name, loss in losses.items()}
                    if not best or losses["loss"] < state["best"]["loss"]:
                        best, state["best"] = arrays_of(model), losses | {"step": step}
                    training.on_validation(step)
                journal.log(step, values)
                bar.set_postfix(loss=f"{values['loss']:.4g}", refresh=False)
            if saving:
                arrays = files.prefixed("model", arrays_of(model)) | files.prefixed("best", best)
                arrays |= files.prefixed("optimiser", optimiser.arrays())
                journal.save(step, arrays, state | {"step": step})
    return best, state["best"]
