"""Score controllers on real episodes, as the dream objective does in dreams."""

from typing import Any

import numpy as np

from wm.agent.policy import ControllerPolicy
from wm.agent.snapshot import Snapshot
from wm.config.schema import ControllerConfig
from wm.envs.interface import Interface
from wm.pool import Shared
from wm.rollout.real import Budget
from wm.rollout.tasks import Trial, play_candidate
from wm.stages.dreams import controller_shape
from wm.stages.findings import keep_first
from wm.stages.job import Job


def most_real_steps(settings: ControllerConfig, generations: int, interface: Interface) -> int:
    """What an evolution takes if all its episodes reach the time limit."""
    episodes = settings.population_size * settings.number_of_samples
    episodes += 2 * settings.number_of_evaluations
    return generations * episodes * interface.time_limit if settings.objective == "real" else 0


def snapshot_of(job: Job, parameters: np.ndarray) -> Snapshot:
    world = job.world
    shape = controller_shape(job.config.controller, world.rnn.shape)
    return Snapshot(world.store.interface, world.vae, world.rnn, shape, parameters)


class RealObjective:
    def __init__(self, job: Job, first: np.ndarray) -> None:
        self._job = job
        self._policy = Shared(
            "policy", ControllerPolicy, snapshot_of(job, first.astype(np.float32))
        )
        self.spent = 0
        """Real steps so far."""
        self.findings: dict[str, Any] = {}

    def __call__(self, parameters: np.ndarray, seeds: list[int], chunk: int = 0) -> np.ndarray:
        """`[P, D]` and `[R]` to returns `[P, R]`. A task is one candidate, whatever the `chunk`."""
        trial = Trial(self._job.store.interface, Budget(), 0)
        tasks = [(self._job.env, trial, self._policy, row, seeds) for row in parameters]
        returns = []
        for scores in self._job.pool.map(play_candidate, tasks):
            returns.append([score["return"] for score in scores])
            for score in scores:
                self.spent += score["steps"]
                keep_first(self.findings, score["finding"])
        return np.array(returns)
