"""A run's two Objectives: dreams on its workers, and real episodes."""

import math
from typing import Any

import numpy as np

from wm.compute.devices import spread
from wm.config import ControllerConfig
from wm.envs import Interface
from wm.models import frozen
from wm.paper import assembly
from wm.paper.dream import DreamObjective
from wm.paper.starts import episode_starts
from wm.pool import Pool, Shared
from wm.real.evaluate import returns_of, score_candidate
from wm.real.faults import faults_in, faults_of
from wm.real.policy import ControllerPolicy
from wm.run.findings import keep_first
from wm.run.job import Job

_DREAMS_IN_A_TASK = 512
_LONGEST_COMPARISON = 1000


def candidates_per_task(settings: ControllerConfig, device: str) -> int:
    """It must not depend on the number of workers: a batch's shape changes its rounding."""
    if settings.candidates_per_task:
        return settings.candidates_per_task
    if device != "cpu":
        return math.ceil(settings.population_size / len(spread(device)))
    dreams = settings.population_size * settings.number_of_samples
    return math.ceil(settings.population_size / (2 * math.ceil(dreams / _DREAMS_IN_A_TASK / 2)))


def compared_decisions(job: Job) -> int:
    """The horizon over which dream and real returns are compared: whole episodes, where it can."""
    evaluation = job.config.evaluation
    whole = job.store.episode_decisions(job.config.collect.patience)
    if evaluation.stop_mode == "iterations" and evaluation.amount:
        whole = min(whole, math.ceil(evaluation.amount / job.store.interface.action_repeat))
    return min(whole, _LONGEST_COMPARISON)


def compared_steps(job: Job) -> int:
    return compared_decisions(job) * job.store.interface.action_repeat


def dream_pool(job: Job) -> Pool:
    """The run's workers, or for dreams on GPUs one more for each."""
    device = job.dream_device
    return job.pool if device == "cpu" else job.pool.for_gpus(len(spread(device)))


def dream_objective(job: Job, episode_length: int = 0) -> DreamObjective:
    """The dream that evolution sees, or episodes of a length that can stand beside real ones."""
    settings, rnn, device = job.config.controller, job.world.rnn, job.dream_device
    starts = episode_starts(job.latents(), frozen(rnn)) if episode_length else job.starts()
    dreamer = assembly.shared_dreamer(rnn, job.config, device, starts, episode_length)
    chunk, steps = candidates_per_task(settings, device), episode_length or settings.time_limit
    return DreamObjective(dream_pool(job), dreamer, chunk, steps, 1 if device == "cpu" else chunk)


def most_real_steps(settings: ControllerConfig, generations: int, interface: Interface) -> int:
    """What an evolution takes if all its episodes reach the time limit."""
    episodes = settings.population_size * settings.number_of_samples
    episodes += 2 * settings.number_of_evaluations
    return generations * episodes * interface.time_limit if settings.objective == "real" else 0


class RealObjective:
    def __init__(self, job: Job, first: np.ndarray) -> None:
        self._job = job
        self._policy = Shared("policy", ControllerPolicy, job.snapshot(first.astype(np.float32)))
        self.record: dict[str, Any] = {"real_steps": 0, "findings": {}}
        self.spent = 0

    def __call__(self, parameters: Any, seeds: list[int], few: bool = False) -> np.ndarray:
        common = (self._job.env, self._job.rules(), self._policy)
        tasks = ((*common, row, seed, 0) for row in np.asarray(parameters) for seed in seeds)
        scores = list(self._job.pool.map(score_candidate, tasks))
        for score in scores:
            self._job.watches["controller"].see_score(score)
        self.record |= faults_of([self.record, faults_in(scores)])
        self.spent += (steps := sum(score["steps"] for score in scores))
        self.record["real_steps"] += steps
        keep_first(self.record["findings"], scores)
        rows = (scores[n : n + len(seeds)] for n in range(0, len(scores), len(seeds)))
        return np.array([returns_of(row) for row in rows])
