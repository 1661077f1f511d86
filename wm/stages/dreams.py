"""Put a run's dream on the workers, and score controllers in it."""

import math
from dataclasses import dataclass

import numpy as np

from wm.config.schema import ControllerConfig
from wm.envs.interface import Interface
from wm.models.controller import ControllerShape
from wm.models.devices import spread
from wm.models.rnn import RnnShape
from wm.models.weights import frozen_rnn
from wm.pool import Pool, Shared
from wm.rollout.dream import Dreamer, DreamRules
from wm.rollout.starts import episode_starts, recorded_starts
from wm.seeds import Purpose, generator
from wm.stages.job import Job

_DREAMS_IN_A_TASK = 512
_LONGEST_COMPARISON = 1000


def controller_shape(settings: ControllerConfig, rnn: RnnShape) -> ControllerShape:
    features = len(rnn.forecasts) or rnn.latents + rnn.hidden
    options = (settings.hidden_size, settings.sample_actions, bool(rnn.forecasts))
    return ControllerShape(features, rnn.action, *options)


def candidates_per_task(settings: ControllerConfig, device: str) -> int:
    """It must not depend on the number of workers: a batch's shape changes its rounding."""
    if settings.candidates_per_task:
        return settings.candidates_per_task
    if device != "cpu":
        return math.ceil(settings.population_size / len(spread(device)))
    dreams = settings.population_size * settings.number_of_samples
    return math.ceil(settings.population_size / (2 * math.ceil(dreams / _DREAMS_IN_A_TASK / 2)))


def compared_decisions(job: Job, interface: Interface) -> int:
    """The horizon over which dream and real returns are compared: whole episodes, where it can."""
    evaluation, decisions = job.config.evaluation, min(interface.decisions, _LONGEST_COMPARISON)
    if evaluation.stop_mode == "iterations" and evaluation.amount:
        return min(decisions, math.ceil(evaluation.amount / interface.action_repeat))
    return decisions


@dataclass
class DreamObjective:
    pool: Pool
    dreamer: Shared
    chunk: int
    steps: int
    spent: int = 0
    """Steps dreamt so far."""

    def __call__(self, parameters: np.ndarray, seeds: list[int], chunk: int = 0) -> np.ndarray:
        """`[P, D]` and `[R]` to returns `[P, R]`. All candidates meet the same starts and noise."""
        chunk = chunk or self.chunk
        firsts = range(0, len(parameters), chunk)
        tasks = [(self.dreamer, parameters[first : first + chunk], seeds) for first in firsts]
        self.spent += len(parameters) * len(seeds) * self.steps
        return np.concatenate(list(self.pool.map(Dreamer.__call__, tasks)))


def dream_objective(job: Job, episode_length: int = 0) -> DreamObjective:
    """The dream that evolution sees, or episodes of a length that can stand beside real ones."""
    settings, rnn, latents = job.config.controller, job.world.rnn, job.latents()
    if episode_length or settings.start == "episode_start":
        starts = episode_starts(latents, frozen_rnn(rnn))
    else:
        rng = generator(job.config.seed, Purpose.DREAM)
        starts = recorded_starts(latents, frozen_rnn(rnn), settings.warmup, rng)
    if episode_length:
        rules = DreamRules(episode_length, settings.temperature)
    else:
        stop = settings.stop_when_total_reward_exceeded
        rules = DreamRules(settings.time_limit, settings.temperature, stop, settings.trust)
    shape = controller_shape(settings, rnn.shape)
    dreamer = Shared("dream", Dreamer, rnn, shape, starts, rules, str(job.dream_device))
    return DreamObjective(
        job.pool, dreamer, candidates_per_task(settings, str(job.dream_device)), rules.steps
    )
