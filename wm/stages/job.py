"""What every stage works with."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from tqdm import tqdm

from wm.config.schema import Config
from wm.data.episodes import EpisodeStore
from wm.data.latents import Latents
from wm.envs.interface import Interface
from wm.pool import Pool, Shared
from wm.rollout.real import shared_env
from wm.run import files
from wm.run.folder import Run
from wm.run.stage import StageFolder
from wm.stages.world import World
from wm.tracking.base import Tracker
from wm.tracking.jsonl import METRICS, metrics_until

Outcome = tuple[list[str], dict[str, Any]]
"""A stage's output files and its summary."""


@dataclass
class Job:
    run: Run
    config: Config
    pool: Pool
    device: torch.device
    tracker: Tracker
    world: World
    probed: Interface | None = None
    """The environment as it is now, when the stages to run need it."""
    heed: Callable[[], None] = lambda: None
    """Called between pieces of work. It raises when work beside this job has failed."""

    @cached_property
    def env(self) -> Shared:
        return shared_env(self.config.env)

    @property
    def store(self) -> EpisodeStore:
        return self.world.store

    @property
    def dream_device(self) -> torch.device:
        """Ray's workers ask for a CPU each, and for no GPU."""
        return torch.device("cpu") if self.config.ray else self.device

    def latents(self, held_out: bool = False) -> Latents:
        return self.world.latents(self.config.collect, self.device, held_out)

    def progress(self, name: str, total: int, unit: str, done: int = 0) -> "tqdm[Any]":
        return tqdm(
            desc=f"{name:<10}",
            total=total,
            initial=done,
            unit=f" {unit}",
            disable=not self.config.logging.progress_bars,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            dynamic_ncols=True,
        )

    def due(self, stage: StageFolder) -> bool:
        self.heed()
        return stage.due(self.config.logging.checkpoint_seconds)

    def map_resumably(
        self, stage: StageFolder | None, function: Callable[..., Any], tasks: list[tuple[Any, ...]]
    ) -> list[Any]:
        """Play one episode for each task, saving the results so far in the stage's checkpoint."""
        saved = stage.restore() if stage else None
        results: list[Any] = saved[1] if saved else []
        name = stage.name if stage else "evaluation"
        with self.progress(name, len(tasks), "episodes", len(results)) as bar:
            for result in self.pool.map(function, tasks[len(results) :]):
                results.append(result)
                bar.update()
                if stage and (self.due(stage) or len(results) == len(tasks)):
                    stage.save(len(results), {}, results)
        return results


def rewind_metrics(stage: StageFolder, step: int) -> None:
    """Forget what was logged after the checkpoint that the stage goes on from."""
    files.write_bytes(stage / METRICS, metrics_until(stage.path, step))
