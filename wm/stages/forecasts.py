"""Train the RNN's forecasts by temporal differences, once the rest of it is trained.

They are those of a player who always takes the action with the best forecast at the longest
horizon. That player improves as they do, so this is Q-learning, with traces. Each window follows
a recorded episode and then turns into a dream: records alone are too few, and dreams alone teach
the RNN's mistakes.
"""

import math

import numpy as np
import torch
from torch import Tensor

from wm.config.schema import Config
from wm.data.latents import Latents
from wm.errors import BadInput
from wm.models.actions import ActionShape
from wm.models.devices import full_precision
from wm.models.lookahead import Branches, look_ahead
from wm.models.products import linear
from wm.models.rnn import MdnRnn, RnnShape
from wm.models.weights import Weights, arrays_of, fill
from wm.run import files
from wm.run.files import Arrays
from wm.run.stage import StageFolder
from wm.seeds import Purpose, generator, private_global_random, seed
from wm.stages.fit import Batch, Course, fit
from wm.stages.job import Job

PART = "forecasts"
WINDOWS = 64
_MOST_CHOICES = 64
_EXPLORATION = 0.1
_TRACE, _TRACE_OF_OTHER_ACTIONS = 0.8, 0.25


def check_forecasts(config: Config, action: ActionShape) -> None:
    if not config.rnn.forecasts:
        return
    if not action.categories or math.prod(action.categories) > _MOST_CHOICES:
        message = f"needs at most {_MOST_CHOICES} discrete actions; env.actions can list them"
        raise BadInput(message, "rnn.forecasts")
    if config.controller.foresight:
        raise BadInput(
            "should be empty with rnn.forecasts, which replaces it", "controller.foresight"
        )


def with_chance(windows: Arrays, shape: RnnShape, rng: np.random.Generator) -> Arrays:
    """Add which steps are dreamt, their noise, and `choice`: an action's number, or -1: the best.

    A window's last step is always dreamt, as an episode's last observation may be blank.
    """
    count, length = size = windows["valid"].shape
    categories = shape.action.categories
    turn = np.minimum(rng.integers(length, size=count), windows["valid"].sum(1) - 1)
    dreamt = np.arange(length) >= turn[:, None]
    recorded = np.ravel_multi_index(tuple(windows["action"].astype(int).T), categories).T
    random = rng.integers(math.prod(categories), size=size)
    explored = np.where(rng.random(size) < _EXPLORATION, random, -1)
    waits = rng.standard_exponential((*size, shape.gaussians, shape.draws), np.float32)
    return {
        "z": windows["z"],
        "dreamt": dreamt,
        "choice": np.where(dreamt, explored, recorded),
        "gumbel": -np.log(waits.clip(min=1e-30)),
        "normal": rng.standard_normal((*size, shape.latents), np.float32),
    }


@torch.no_grad()
def _play(rnn: MdnRnn, batch: Batch) -> tuple[Branches, Tensor, Tensor]:
    """The branches taken `[B, T, ...]`, if each was the best, and the best forecasts after it."""
    z, rows = batch["z"][:, 0], torch.arange(len(batch["z"]), device=batch["z"].device)
    tried, steps = look_ahead(rnn, z, rnn.blank(len(z))), []
    best = tried.forecasts[..., -1].argmax(1)
    for step, choice in enumerate(batch["choice"].T):
        chosen = torch.where(choice < 0, best, choice)
        taken, was_best = Branches(*(x[rows, chosen] for x in tried)), chosen == best
        mixture = rnn.mixture(z, linear(taken.h, rnn.head.weight, rnn.head.bias))
        drawn = mixture.sample(batch["gumbel"][:, step], batch["normal"][:, step])
        dreamt = batch["dreamt"][:, step, None]
        z = torch.where(dreamt, drawn.clamp(rnn.low, rnn.high), batch["z"][:, step + 1])
        tried = look_ahead(rnn, z, (taken.h, taken.c))
        best = tried.forecasts[..., -1].argmax(1)
        steps.append((*taken, was_best, tried.forecasts[rows, best]))
    *branches, was_best, after = (torch.stack(column, 1) for column in zip(*steps, strict=True))
    return Branches(*branches), was_best, after


def forecast_losses(rnn: MdnRnn, batch: Batch) -> Batch:
    assert rnn.forecaster
    with full_precision(batch["z"]):
        taken, was_best, targets = _play(rnn, batch)
        traces = torch.where(was_best, _TRACE, _TRACE_OF_OTHER_ACTIONS).unsqueeze(-1)
        carried = traces * taken.go_on * rnn.forecaster.discounts
        for step in range(targets.shape[1] - 1, 0, -1):
            targets[:, step - 1] += carried[:, step] * (targets[:, step] - taken.later[:, step])
        alive = torch.where(batch["dreamt"], taken.go_on.squeeze(-1), 1).cumprod(1)
        errors = (rnn.forecaster(taken.h, taken.c) - targets).square().mean(-1)
        return {"loss": (alive * errors).mean()}


def train_forecasts(
    job: Job, stage: StageFolder, trained: Weights[RnnShape], start: Arrays | None
) -> Arrays:
    """`trained` lacks the forecasts' arrays. They begin as those of `start`, or from scratch."""
    settings, root = job.config.rnn, job.config.seed_of("rnn")
    with private_global_random(seed(root, Purpose.FORECASTS)):
        rnn = MdnRnn(trained.shape)
    fill(rnn, (start or arrays_of(rnn)) | trained.arrays).requires_grad_(False).to(job.device)
    assert rnn.forecaster
    if not start:
        rnn.forecaster.calibrate(rnn.reward_mean, rnn.reward_scale, rnn.hazard_logit.sigmoid())
    training, validation = job.latents(), job.latents(held_out=True)

    def batch(step: int, latents: Latents = training) -> Arrays:
        rng = generator(root, Purpose.FORECASTS, step)
        return with_chance(latents.batch(rng, WINDOWS, settings.sequence_length), rnn.shape, rng)

    course = Course(
        rnn.forecaster.requires_grad_(),
        settings.model_copy(update={"batches": settings.forecast_batches}),
        batch,
        lambda: [batch(0, validation)],
        lambda batch, _: forecast_losses(rnn, batch),
        on_validation=lambda _: stage.note_progress(settings.batches),
    )
    part = stage.part(PART, files.checksum(trained.arrays, None))
    # The targets move with the forecasts, so the last weights count, not those of the least loss.
    fit(job, part, course)
    part.finish([], {})
    return arrays_of(rnn)
