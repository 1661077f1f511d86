"""The paper's learner in a round: fine-tune V and M, then evolve C on from the last snapshot."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from wm import files
from wm.models import ModelShape, Weights, frozen
from wm.paper import assembly
from wm.real.intervals import describe
from wm.real.select import ranks
from wm.run.folder import CACHE
from wm.run.job import Job, Outcome
from wm.run.loop.rounds import Round, Summary, run_once, stored_rounds
from wm.run.snapshots import BEST, read_weights, write_snapshot
from wm.run.stage import StageFolder
from wm.run.stages.selection import dream_scores
from wm.run.stages.training import CANDIDATES, train_controller, train_rnn, train_vae
from wm.run.warm_start import LOADED
from wm.run.world import World
from wm.seeds import Purpose, generator

_SURPRISE_STEPS = 1000


def _last_candidate(stage: StageFolder) -> np.ndarray:
    return files.read_arrays(stage / CANDIDATES)[0]["parameters"][-1]


def _publish(round: Round, job: Job, parameters: np.ndarray, before: np.ndarray) -> Summary:
    write_snapshot(round.folder / round.snapshot_name, job.snapshot(parameters))
    fitness, dreamt = dream_scores(job, np.stack([parameters, before]), int(round.validated))
    scores = {"fitness": fitness[0], "dream": dreamt[0], "rescored": fitness[1]}
    summary = {"snapshot": round.snapshot_name, "losses": job.world.losses}
    return summary | {name: describe(returns) for name, returns in scores.items()}


def first(round: Round, _: StageFolder) -> Outcome:
    """Snapshot 0 is what the stages before the loop made, or the controller of `--load`."""
    job, evolved = round.job(), round.loop_job.run.stage("controller")
    loaded = (evolved / LOADED).exists()
    parameters = files.read_arrays(evolved / CANDIDATES)[0]["parameters"][0 if loaded else -1]
    generations = 0 if loaded else job.run.summary("controller")["generations"]
    summary = _publish(round, job, parameters, parameters) | {"generations": generations}
    return [round.snapshot_name], summary | {"real_steps": 0, "findings": {}}


def learn(round: Round, previous: Round, check: Callable[[], None], _: StageFolder) -> Outcome:
    last, run, config = previous.snapshot(), round.loop_job.run, round.loop_job.config
    world = World(run)
    world.add_rounds(stored_rounds(config, round.number))
    world.vae, job = last.encoder, round.job(world=world, check_failures=check)
    if config.loop.vae_updates_per_step:
        run_once(round.piece("vae"), partial(train_vae, job, start=last.encoder.arrays))
        world.vae = read_weights(round.piece("vae") / BEST)
    job.latents().priorities = priorities(job, last.model)
    start = last.parameters if previous.number else _last_candidate(run.stage("controller"))
    fitting = partial(train_rnn, job, start=last.model.arrays)
    trained = run_once(round.piece("rnn"), fitting)
    world.rnn = read_weights(round.piece("rnn") / BEST)
    world.losses = trained["validation"]
    evolved = run_once(round.piece("controller"), partial(train_controller, job, start=start))
    summary = _publish(round, job, _last_candidate(round.piece("controller")), start)
    used = {*job.latents().files, *job.latents(held_out=True).files}
    for path in set((run / CACHE).glob("latents-*")) - used:
        path.unlink()
    settings, generations = config.controller, evolved["generations"]
    rollouts = settings.population_size * settings.number_of_samples * generations
    dreamt = rollouts * settings.time_limit * (settings.objective == "dream")
    updates, probes = assembly.extra_work(config, last.controller, generations)
    return [round.snapshot_name], summary | {
        "generations": generations,
        "real_steps": evolved.get("real_steps", 0),
        "findings": evolved.get("findings", {}),
        "updates_per_second": (job.config.rnn.batches + updates) / trained["seconds"],
        "dream_steps_per_second": (dreamt + probes) / evolved["seconds"],
    }


def priorities(job: Job, rnn: Weights[ModelShape]) -> np.ndarray | None:
    """How often each training episode is drawn, by its age and by how badly `rnn` predicts it."""
    settings, latents = job.config.loop, job.latents()
    if not (settings.half_life or settings.surprise):
        return None
    born = np.array([job.store.rounds[entry.file] for entry in latents.entries])
    weights = 0.5 ** ((born.max() - born) / (settings.half_life or math.inf))
    if settings.surprise:
        weights *= (1 + ranks(_episode_losses(job, rnn))) ** -settings.surprise
    return np.asarray(weights)


@torch.no_grad()
def _episode_losses(job: Job, weights: Weights[ModelShape]) -> np.ndarray:
    """The training loss per step of each episode, or of its end if it is very long."""
    rnn, latents, settings = frozen(weights), job.latents(), job.config.rnn
    rng, losses = generator(job.config.seed, Purpose.RNN, 0, 0), []
    for episode, length in enumerate(latents.lengths):
        steps = min(length, _SURPRISE_STEPS)
        window = latents.windows(rng, np.array([episode]), np.array([length - steps]), steps)
        batch = {name: torch.from_numpy(array) for name, array in window.items()}
        weighted = rnn.losses(batch, settings.reward_weight, settings.termination_weight)
        losses.append(weighted["loss"])
    return torch.stack(losses).numpy()
