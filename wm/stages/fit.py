"""One gradient loop for both models. A batch depends on its number alone, so resuming is exact."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wm.config.schema import RnnConfig, VaeConfig
from wm.errors import RunFailed
from wm.models.adam import Adam
from wm.models.devices import mixed_precision
from wm.models.weights import arrays_of, fill
from wm.run import files
from wm.run.files import Arrays
from wm.run.stage import StageFolder
from wm.stages.job import Job, rewind_metrics

Batch = dict[str, Tensor]

_VALIDATIONS = 10
_LOG_EVERY = 50
_PREFETCHED = 4
_MOST_THREADS = 8


@dataclass(frozen=True)
class Course:
    """What a model is trained on."""

    model: nn.Module
    settings: VaeConfig | RnnConfig
    batch: Callable[[int], Arrays]
    validation: Callable[[], Iterable[Arrays]]
    losses: Callable[[Batch, float], Batch]
    """Takes a batch and the share of the training that is done; gives `loss` and its parts."""
    weight_decay: float = 0.0
    gradient_limit: float | None = None
    on_validation: Callable[[int], None] = lambda step: None


def rate_factor(schedule: str, done: float) -> float:
    if schedule == "constant":
        return 1.0
    return 0.04 + 9.6 * done if done < 0.1 else (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2


def on_device(batches: Iterable[Arrays], device: torch.device) -> Iterator[Batch]:
    """For a GPU, a thread prepares the next batches in pinned memory."""

    def prepare() -> Batch | None:
        batch = next(source, None)
        if batch is None:
            return None
        tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
        return {n: t.pin_memory() for n, t in tensors.items()} if device.type == "cuda" else tensors

    source = iter(batches)
    if device.type == "cpu":
        yield from iter(prepare, None)
        return
    with ThreadPoolExecutor(1) as thread:
        ahead: deque[Future[Batch | None]] = deque(
            thread.submit(prepare) for _ in range(_PREFETCHED)
        )
        while (batch := ahead.popleft().result()) is not None:
            ahead.append(thread.submit(prepare))
            pinned = device.type == "cuda"
            yield {name: tensor.to(device, non_blocking=pinned) for name, tensor in batch.items()}


def descend(course: Course, optimiser: Adam, batch: Batch, done: float) -> Batch:
    """One gradient step, which never waits for the device."""
    with mixed_precision(next(course.model.parameters()).device):
        losses = course.losses(batch, done)
    losses["loss"].backward()
    if course.gradient_limit:
        nn.utils.clip_grad_norm_(course.model.parameters(), course.gradient_limit, foreach=None)
    optimiser.step(course.settings.learning_rate * rate_factor(course.settings.schedule, done))
    return {name: loss.detach() for name, loss in losses.items()}


def _means(history: list[Batch]) -> dict[str, float]:
    return {name: torch.stack([h[name] for h in history]).mean().item() for name in history[0]}


@torch.no_grad()
def _validate(course: Course, device: torch.device) -> dict[str, float]:
    return _means([course.losses(batch, 1.0) for batch in on_device(course.validation(), device)])


def _check(name: str, losses: list[Tensor], last_step: int) -> None:
    unusable = (~torch.stack(losses).isfinite()).nonzero()
    if len(unusable):
        step = last_step - len(losses) + 1 + int(unusable[0])
        raise RunFailed(
            f"{name}: the loss became NaN or infinite at step {step}. "
            f"Try a lower {name.partition('/')[0]}.learning_rate"
        )


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def fit(job: Job, stage: StageFolder, course: Course) -> tuple[Arrays, dict[str, Any]]:
    """Train to the end; return the weights with the best validation loss, and their losses."""
    model, total = course.model.to(job.device), course.settings.batches
    optimiser = Adam(model, course.weight_decay)
    best: Arrays = {}
    # Sums are ordered by the thread count, so a resumed run keeps the one that it began with.
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    state: dict[str, Any] = {"step": 0, "best": None, "threads": threads}
    if saved := stage.restore():
        arrays, state = saved
        fill(model, files.under("model", arrays))
        optimiser.restore(files.under("optimiser", arrays))
        best = files.under("best", arrays)
    rewind_metrics(stage, state["step"])
    steps = range(state["step"] + 1, total + 1)
    history: list[Batch] = []
    with (
        using_threads(state["threads"]),
        job.progress(stage.name, total, "batches", steps.start - 1) as bar,
    ):
        for step, batch in zip(steps, on_device(map(course.batch, steps), job.device), strict=True):
            history.append(descend(course, optimiser, batch, (step - 1) / total))
            bar.update()
            validating = step * _VALIDATIONS // total > (step - 1) * _VALIDATIONS // total
            logging, saving = validating or step % _LOG_EVERY == 0, job.due(stage) or step == total
            if logging or saving:
                _check(stage.name, [losses["loss"] for losses in history], step)
            if logging:
                values = {k: v for k, v in _means(history).items() if not k.endswith("baseline")}
                history.clear()
                if validating:
                    losses = _validate(course, job.device)
                    _check(stage.name, [torch.tensor(losses["loss"])], step)
                    values |= {f"validation_{name}": loss for name, loss in losses.items()}
                    if state["best"] is None or losses["loss"] < state["best"]["loss"]:
                        best, state["best"] = arrays_of(model), losses | {"step": step}
                    course.on_validation(step)
                job.tracker.scalars(stage.name, step, values)
                bar.set_postfix(loss=f"{values['loss']:.4g}", refresh=False)
            if saving:
                arrays = files.prefixed("model", arrays_of(model)) | files.prefixed("best", best)
                arrays |= files.prefixed("optimiser", optimiser.arrays())
                stage.save(step, arrays, state | {"step": step})
    return best, state["best"]
