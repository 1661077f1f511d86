"""Evolve C in dreams or on real episodes, saving candidates on the way."""

import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from wm.config.schema import ControllerConfig
from wm.run import files
from wm.run.stage import StageFolder
from wm.seeds import Purpose, generator, seed, seeds
from wm.stages.dreams import DreamObjective, controller_shape, dream_objective
from wm.stages.foresight import directions
from wm.stages.job import Job, Outcome, rewind_metrics
from wm.stages.real_objective import RealObjective
from wm.stages.search import Search, ranks
from wm.stages.warm_start import LOADED, Loaded

log = logging.getLogger(__name__)

CANDIDATES = "candidates.safetensors"


@dataclass
class _Evolution:
    objective: DreamObjective | RealObjective
    search: Search
    recent: np.ndarray
    """The sum of the CMA means since the last candidate. Their average is steadier than any one."""
    generation: int = 0
    reached_target: bool = False
    candidates: dict[int, np.ndarray] = field(default_factory=dict)

    def real(self) -> dict[str, Any]:
        """What it has used and met of the real environment."""
        if isinstance(self.objective, RealObjective):
            return {"real_steps": self.objective.spent, "findings": self.objective.findings}
        return {}

    def save(self, stage: StageFolder) -> None:
        arrays, facts = self.search.state()
        saved = files.prefixed("candidate", {str(g): x for g, x in self.candidates.items()})
        progress = {
            "generation": self.generation,
            "reached_target": self.reached_target,
        } | self.real()
        arrays |= saved | {"recent": self.recent, "start": self.search.start}
        stage.save(self.generation, arrays, facts | progress)

    def restore(self, arrays: files.Arrays, facts: dict[str, Any]) -> None:
        self.search.restore(arrays, facts)
        if isinstance(self.objective, RealObjective):
            self.objective.spent, self.objective.findings = facts["real_steps"], facts["findings"]
        self.recent = np.array(arrays["recent"])
        self.generation, self.reached_target = facts["generation"], facts["reached_target"]
        self.candidates = {int(g): x for g, x in files.under("candidate", arrays).items()}


def _first_mean(job: Job, stage: StageFolder) -> np.ndarray:
    if (stage / LOADED).exists():
        return Loaded.read(stage / LOADED).parameters
    shape = controller_shape(job.config.controller, job.world.rnn.shape)
    mean = np.zeros(shape.size)
    if shape.action.grid:  # Begin as the collecting policy, whose map is the last.
        mean[-1] = 1
    if shape.each_action and not shape.hidden:  # Begin as the play that was forecast.
        mean[shape.features - 1] = 1
    if shape.hidden:  # With two layers at zero, neither would have an effect to follow.
        first = shape.features * shape.hidden
        mean[:first] = generator(job.config.seed, Purpose.SEARCH).normal(
            0, shape.features**-0.5, first
        )
    return mean


def _generation(job: Job, evolution: _Evolution) -> dict[str, float]:
    settings, root, search = job.config.controller, job.config.seed, evolution.search
    began, number = time.perf_counter(), evolution.generation + 1
    objective, spent = evolution.objective, evolution.objective.spent
    population = search.ask()
    shared = seeds(root, Purpose.DREAM, number, count=settings.number_of_samples)
    fitness = objective(population, shared).mean(1)
    search.tell(fitness)

    leaders = np.stack([population[ranks(fitness).argmin()], search.mean.astype(np.float32)])
    fresh = seeds(root, Purpose.RESCORE, number, count=settings.number_of_evaluations)
    rescored = objective(leaders, fresh, chunk=1 if job.dream_device.type == "cpu" else 2)
    scores = rescored.mean(1)

    evolution.generation, evolution.recent = number, evolution.recent + search.mean
    if number % settings.save_every == 0:
        evolution.candidates[number] = (evolution.recent / settings.save_every).astype(np.float32)
        evolution.recent = np.zeros_like(evolution.recent)
    leader = ranks(scores).argmin()
    if settings.target_return is not None and scores[leader] > settings.target_return:
        evolution.reached_target, evolution.candidates[number] = True, leaders[leader]

    usable = fitness[np.isfinite(fitness)] if np.isfinite(fitness).any() else np.array([math.nan])
    speed = (objective.spent - spent) / (time.perf_counter() - began)
    values = {
        "min": usable.min(),
        "max": usable.max(),
        "mean": usable.mean(),
        "best": scores[0],
        "best_std": rescored[0].std(),
        "cma_mean": scores[1],
        "sigma": search.sigma,
        f"{settings.objective}_steps_per_second": speed,
    }
    return {name: float(value) for name, value in values.items()}


def _leg(settings: ControllerConfig, generation: int) -> int:
    """Which search makes a generation. Generations count from 1, and searches from 0."""
    return (generation - 1) // settings.foresight_every if settings.foresight_every else 0


def _search(
    job: Job, first: np.ndarray, start: np.ndarray, leg: int, saved: np.ndarray | None = None
) -> Search:
    settings = job.config.controller
    along = directions(job, first, start, leg) if saved is None else np.array(saved)
    root = seed(job.config.seed, Purpose.SEARCH, *([leg] if leg else []))
    sizes = (settings.sigma, settings.population_size, settings.diagonal_above)
    return Search(start, *sizes, root, along)


@threadpool_limits.wrap(limits=1, user_api="blas")
def _evolve(job: Job, stage: StageFolder, mean: np.ndarray) -> _Evolution:
    """CMA-ES gets one thread: more would spin beside the workers, and reorder its sums."""
    settings, logs = job.config.controller, job.config.logging
    saved = stage.restore()
    leg = _leg(settings, saved[1]["generation"]) if saved else 0
    start = np.array(saved[0]["start"]) if saved and leg else mean
    search = _search(job, mean, start, leg, saved[0].get("directions") if saved else None)
    objective = RealObjective(job, mean) if settings.objective == "real" else dream_objective(job)
    evolution = _Evolution(objective, search, np.zeros(len(mean)))
    if saved:
        evolution.restore(*saved)
    rewind_metrics(stage, evolution.generation)
    warned = False
    total = settings.max_generations
    with job.progress("controller", total, "generations", evolution.generation) as bar:
        while evolution.generation < total and not evolution.reached_target:
            if _leg(settings, evolution.generation + 1) > leg:
                leg += 1
                evolution.search = _search(job, mean, evolution.search.mean, leg)
            values = _generation(job, evolution)
            last = evolution.reached_target or evolution.generation == total
            if last or evolution.generation % logs.scalar_frequency == 0:
                job.tracker.scalars("controller", evolution.generation, values)
            if not (values["min"] < values["max"] or warned):
                warned = True
                log.warning(
                    "Flat fitness in generation %d: every candidate scored %.4g. Going on",
                    *(evolution.generation, values["max"]),
                )
            if (job.due(stage) or last) and logs.save_checkpoints:
                evolution.save(stage)
            bar.set_postfix({settings.objective: f"{values['cma_mean']:.4g}"}, refresh=False)
            bar.update()
    return evolution


def train_controller(job: Job, stage: StageFolder, start: np.ndarray | None = None) -> Outcome:
    """From scratch or a loaded controller, or on from the parameters `start`."""
    evolution = _evolve(job, stage, _first_mean(job, stage) if start is None else start)
    candidates, generation = evolution.candidates, evolution.generation
    if generation not in candidates:
        since = generation % job.config.controller.save_every
        candidates[generation] = (evolution.recent / since).astype(np.float32)
    real = evolution.real()
    if (stage / LOADED).exists():
        loaded = Loaded.read(stage / LOADED)
        candidates[0] = loaded.parameters
        real["real_steps"] = real.get("real_steps", 0) + loaded.real_steps
    order = sorted(candidates)
    parameters = np.stack([candidates[number] for number in order])
    files.write_arrays(stage / CANDIDATES, {"parameters": parameters}, {"generations": order})
    stage.note_progress(generation)
    reason = "target_return" if evolution.reached_target else "max_generations"
    return [CANDIDATES], {"generations": generation, "stop_reason": reason} | real
