"""Evolve C in dreams, saving candidates on the way."""

import logging
import math
import time
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from wm.agent.snapshot import rnn_of
from wm.run import files
from wm.run.stage import StageFolder
from wm.seeds import Purpose, generator, seed, seeds
from wm.stages.dreams import DreamObjective, controller_shape, dream_objective
from wm.stages.job import Job, Outcome, rewind_metrics
from wm.stages.search import Search, ranks

log = logging.getLogger(__name__)

CANDIDATES = "candidates.safetensors"
LOADED = "loaded.safetensors"


@dataclass
class _Evolution:
    search: Search
    recent: np.ndarray
    """The sum of the CMA means since the last candidate. Their average is steadier than any one."""
    generation: int = 0
    reached_target: bool = False
    candidates: dict[int, np.ndarray] = field(default_factory=dict)

    def save(self, stage: StageFolder) -> None:
        arrays, facts = self.search.state()
        saved = files.prefixed("candidate", {str(g): x for g, x in self.candidates.items()})
        progress = {"generation": self.generation, "reached_target": self.reached_target}
        stage.save(self.generation, arrays | saved | {"recent": self.recent}, facts | progress)

    def restore(self, stage: StageFolder) -> None:
        if saved := stage.restore():
            arrays, facts = saved
            self.search.restore(arrays, facts)
            self.recent = np.array(arrays["recent"])
            self.generation, self.reached_target = facts["generation"], facts["reached_target"]
            self.candidates = {int(g): x for g, x in files.under("candidate", arrays).items()}


def _first_mean(job: Job, stage: StageFolder) -> np.ndarray:
    if (stage / LOADED).exists():
        return files.read_arrays(stage / LOADED)[0]["parameters"]
    shape = controller_shape(job.config.controller, rnn_of(job.run).shape)
    mean = np.zeros(shape.size)
    if shape.hidden:  # With two layers at zero, neither would have an effect to follow.
        first = shape.features * shape.hidden
        mean[:first] = generator(job.config.seed, Purpose.SEARCH).normal(
            0, shape.features**-0.5, first
        )
    return mean


def _generation(job: Job, evolution: _Evolution, objective: DreamObjective) -> dict[str, float]:
    settings, root, search = job.config.controller, job.config.seed, evolution.search
    began, number = time.perf_counter(), evolution.generation + 1
    population = search.ask()
    shared = seeds(root, Purpose.DREAM, number, count=settings.number_of_samples)
    fitness = objective(population, shared).mean(1)
    search.tell(fitness)

    leaders = np.stack([population[ranks(fitness).argmin()], search.mean.astype(np.float32)])
    fresh = seeds(root, Purpose.RESCORE, number, count=settings.number_of_evaluations)
    rescored = objective(leaders, fresh, chunk=1 if job.device.type == "cpu" else 2)
    scores = rescored.mean(1)

    evolution.generation, evolution.recent = number, evolution.recent + search.mean
    if number % settings.save_every == 0:
        evolution.candidates[number] = (evolution.recent / settings.save_every).astype(np.float32)
        evolution.recent = np.zeros_like(evolution.recent)
    leader = ranks(scores).argmin()
    if settings.target_return is not None and scores[leader] > settings.target_return:
        evolution.reached_target, evolution.candidates[number] = True, leaders[leader]

    usable = fitness[np.isfinite(fitness)] if np.isfinite(fitness).any() else np.array([math.nan])
    steps = (fitness.size * len(shared) + rescored.size) * settings.time_limit
    values = {
        "min": usable.min(),
        "max": usable.max(),
        "mean": usable.mean(),
        "best": scores[0],
        "best_std": rescored[0].std(),
        "cma_mean": scores[1],
        "sigma": search.sigma,
        "dream_steps_per_second": steps / (time.perf_counter() - began),
    }
    return {name: float(value) for name, value in values.items()}


@threadpool_limits.wrap(limits=1, user_api="blas")
def _evolve(job: Job, stage: StageFolder, objective: DreamObjective) -> _Evolution:
    """CMA-ES gets one thread: more would spin beside the workers, and reorder its sums."""
    settings, logs, mean = job.config.controller, job.config.logging, _first_mean(job, stage)
    diagonal = len(mean) > settings.diagonal_above
    root = seed(job.config.seed, Purpose.SEARCH)
    search = Search(mean, settings.sigma, settings.population_size, diagonal, root)
    evolution = _Evolution(search, np.zeros(len(mean)))
    evolution.restore(stage)
    rewind_metrics(stage, evolution.generation)
    warned = False
    total = settings.max_generations
    with job.progress("controller", total, "generations", evolution.generation) as bar:
        while evolution.generation < total and not evolution.reached_target:
            values = _generation(job, evolution, objective)
            last = evolution.reached_target or evolution.generation == total
            if last or evolution.generation % logs.scalar_frequency == 0:
                job.tracker.scalars("controller", evolution.generation, values)
            if not (values["min"] < values["max"] or warned):
                warned = True
                log.warning(
                    "Flat fitness in generation %d: every candidate scored %.4g. Going on",
                    *(evolution.generation, values["max"]),
                )
            if logs.save_checkpoints and (last or job.due(stage)):
                evolution.save(stage)
            bar.set_postfix(dream=f"{values['cma_mean']:.4g}", refresh=False)
            bar.update()
    return evolution


def train_controller(job: Job, stage: StageFolder) -> Outcome:
    evolution = _evolve(job, stage, dream_objective(job))
    candidates, generation = evolution.candidates, evolution.generation
    if generation not in candidates:
        since = generation % job.config.controller.save_every
        candidates[generation] = (evolution.recent / since).astype(np.float32)
    if (stage / LOADED).exists():
        candidates[0] = _first_mean(job, stage)
    order = sorted(candidates)
    parameters = np.stack([candidates[number] for number in order])
    files.write_arrays(stage / CANDIDATES, {"parameters": parameters}, {"generations": order})
    stage.note_progress(generation)
    reason = "target_return" if evolution.reached_target else "max_generations"
    return [CANDIDATES], {"generations": generation, "stop_reason": reason}
