"""The stages that train V, M and C: from scratch, or on from the weights `start`."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from wm import files
from wm.data.frames import Frames
from wm.files import Arrays
from wm.models import Weights, arrays_of
from wm.paper import assembly
from wm.paper.evolve import Evolution
from wm.paper.fit import fit
from wm.paper.train_rnn import rnn_training
from wm.paper.train_vae import vae_training
from wm.run.job import Job, Outcome, StageJournal
from wm.run.objectives import RealObjective, dream_objective, dream_pool
from wm.run.snapshots import BEST, write_weights
from wm.run.stage import StageFolder
from wm.run.warm_start import LOADED, Loaded
from wm.seeds import Purpose, generator

log = logging.getLogger(__name__)

CANDIDATES = "candidates.safetensors"
_TRIVIAL = [("latent", "repeating"), ("reward", "constant"), ("termination", "constant")]


def train_vae(job: Job, stage: StageFolder, start: Arrays | None = None) -> Outcome:
    config, show = job.config, partial(job.tracker.image, "vae", "reconstructions")
    splits = job.store.split(config.collect.validation_share, config.collect.mirror)
    frames, held_out = (Frames(job.store, entries, stage.path) for entries in splits)
    shape = job.world.vae.shape if start else assembly.vae_shape(config.vae, job.store.interface)
    training = vae_training(shape, config, (frames, held_out), start, show)
    best, losses = arrays_of(training.model), None
    if list(training.model.parameters()):
        best, losses = fit(training, job.device, StageJournal(job, stage))
    write_weights(stage / BEST, Weights(shape, best))
    return [BEST], {"validation": losses, "distinct_frames": frames.count}


def train_rnn(job: Job, stage: StageFolder, start: Arrays | None = None) -> Outcome:
    config, latents = job.config, (job.latents(), job.latents(held_out=True))
    shape = assembly.core_shape(config.rnn, job.store.interface, job.world.vae.shape.latents)
    training = rnn_training(shape, config, latents, start)
    best, losses = fit(training, job.device, StageJournal(job, stage))
    weights = Weights(shape, best)
    heads = assembly.head_trainings(config, weights, latents, start)
    for name, head, whole in heads:
        part, whole = stage.part(name, files.checksum(best, None)), whole.to(job.device)
        timed = replace(head, on_validation=lambda _: stage.note_progress(config.rnn.batches))
        # A head's targets move with it, so its last weights count, not those of the least loss.
        fit(timed, job.device, StageJournal(job, part))
        part.finish([], {})
        weights = Weights(whole.shape, arrays_of(whole))
    write_weights(stage / BEST, weights)
    pairs = (f"{k} {losses[k]:.3g} ({v}: {losses[k + '_baseline']:.3g})" for k, v in _TRIVIAL)
    level = logging.DEBUG if start else logging.INFO
    log.log(level, "rnn: validation losses: %s", ", ".join(pairs))
    return [BEST], {"validation": losses}


def train_controller(job: Job, stage: StageFolder, start: np.ndarray | None = None) -> Outcome:
    """A loaded controller is the start too, and stays a candidate, as generation 0."""
    config, rnn = job.config, job.world.rnn
    loaded = Loaded.read(stage / LOADED) if (stage / LOADED).exists() else None
    if start is None and loaded:
        start = loaded.parameters
    elif start is None:
        shape = assembly.controller_shape(config.controller, rnn.shape)
        start = shape.initial(generator(config.seed, Purpose.SEARCH))
    dreaming = (dream_pool(job), job.dream_device)
    optimiser = assembly.optimiser(config, start, rnn, job.latents(), *dreaming)
    real = config.controller.objective == "real"
    objective = RealObjective(job, start) if real else dream_objective(job)
    evolution = Evolution(config, optimiser, objective)
    candidates, summary = evolution.run(StageJournal(job, stage)), evolution.objective.record
    if loaded:
        candidates[0] = loaded.parameters
        summary["real_steps"] = summary.get("real_steps", 0) + loaded.real_steps
    order = sorted(candidates)
    parameters = np.stack([candidates[number] for number in order])
    files.write_arrays(stage / CANDIDATES, {"parameters": parameters}, {"generations": order})
    stage.note_progress(evolution.generation)
    reason = "target_return" if evolution.reached_target else "max_generations"
    return [CANDIDATES], {"generations": evolution.generation, "stop_reason": reason} | summary
