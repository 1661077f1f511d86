"""Train M."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import torch

from wm.agent.snapshot import BEST, write_weights
from wm.config.schema import RnnConfig
from wm.envs.menu import Actions
from wm.errors import BadInput
from wm.models.actions import ActionShape
from wm.models.rnn import MdnRnn, RnnShape
from wm.models.weights import Weights, fill
from wm.run.files import Arrays
from wm.run.stage import StageFolder
from wm.seeds import Purpose, generator, private_global_random, seed
from wm.stages.fit import Batch, Course, fit
from wm.stages.forecasts import train_forecasts
from wm.stages.job import Job, Outcome

log = logging.getLogger(__name__)

_CALIBRATION_STEPS = 16_384
_VALIDATION_STEPS = 20_000
_GRADIENT_LIMIT = 10.0


def rnn_shape(settings: RnnConfig, codec: Actions, latents: int) -> RnnShape:
    grid = None
    if settings.pointer_grid:
        if codec.categories or codec.size != 2:
            message = "needs a Box action of two numbers, x and y, and no env.actions"
            raise BadInput(message, "rnn.pointer_grid")
        grid = (settings.pointer_grid[0], settings.pointer_grid[1])
    action = ActionShape(codec.size, codec.categories, grid)
    mixture = (settings.number_of_gaussians, settings.shared_components)
    horizons = tuple(sorted(set(settings.forecasts)))
    return RnnShape(latents, action, settings.hidden_size, *mixture, horizons)


def rnn_course(job: Job, shape: RnnShape, start: Arrays | None) -> Course:
    training, validation = job.latents(), job.latents(held_out=True)
    settings, root = job.config.rnn, job.config.seed_of("rnn")
    size, length = settings.batch_size, settings.sequence_length
    with private_global_random(seed(root, Purpose.RNN)):
        rnn = MdnRnn(replace(shape, forecasts=()))
    rng = generator(root, Purpose.RNN)
    sample = training.windows(rng, *training.positions(rng, _CALIBRATION_STEPS), 1)
    goes_on = sample["ended"][:, 0] == 0
    z, next_z = torch.tensor(sample["z"][goes_on] if goes_on.any() else sample["z"]).unbind(1)
    hazard = float(training.terminated.sum() / training.lengths.sum())
    if start:
        fill(rnn, {name: start[name] for name in rnn.state_dict()})
    calibrate = rnn.recalibrate if start else rnn.calibrate
    calibrate(z, next_z, torch.tensor(training.reward_moments()), hazard)

    def batch(step: int) -> Arrays:
        return training.batch(generator(root, Purpose.RNN, step), size, length)

    def held_out() -> Iterator[Arrays]:
        rng = generator(root, Purpose.RNN, 0)
        for _ in range(0, min(_VALIDATION_STEPS, 2 * int(validation.lengths.sum())), size * length):
            yield validation.batch(rng, size, length)

    def losses(batch: Batch, _: float) -> Batch:
        return rnn.losses(batch, settings.reward_weight, settings.termination_weight)

    return Course(rnn, settings, batch, held_out, losses, settings.weight_decay, _GRADIENT_LIMIT)


def train_rnn(job: Job, stage: StageFolder, start: Arrays | None = None) -> Outcome:
    """From scratch, or on from the weights `start`."""
    shape = rnn_shape(job.config.rnn, job.store.interface.action, job.world.vae.shape.latents)
    best, losses = fit(job, stage, rnn_course(job, shape, start))
    if shape.forecasts:
        best = train_forecasts(job, stage, Weights(shape, best), start)
    write_weights(stage / BEST, Weights(shape, best))
    trivial = {"latent": "repeating", "reward": "constant", "termination": "constant"}
    pairs = (
        f"{k} {losses[k]:.3g} ({v}: {losses[f'{k}_baseline']:.3g})" for k, v in trivial.items()
    )
    log.log(
        logging.DEBUG if start else logging.INFO, "rnn: validation losses: %s", ", ".join(pairs)
    )
    return [BEST], {"validation": losses}
