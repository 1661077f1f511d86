"""What every stage works with."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from wm import files
from wm.config import Config
from wm.data.episodes import EpisodeStore
from wm.data.latents import Latents
from wm.envs import Interface
from wm.envs.plant import Plant
from wm.files import Arrays
from wm.gui.observer import GuiObserver
from wm.logs.log import Log
from wm.models import RnnShape, Weights, frozen
from wm.paper import assembly
from wm.paper.starts import Starts, evolution_starts
from wm.pool import Pool, Shared
from wm.progress import progress_bar
from wm.real.faults import FaultWatch
from wm.real.play import Rules
from wm.real.policy import Snapshot
from wm.run.folder import Run
from wm.run.learn.plant import plant_in
from wm.run.migrations.checkpoints import migrated_checkpoint
from wm.run.stage import StageFolder
from wm.run.workers import environment
from wm.run.world import World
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
    check_failures: Callable[[], None] = lambda: None
    """Called between pieces of work. It raises when work beside this job has failed."""
    callback: Callable[[dict[str, Any]], Any] | None = None
    """Is told the figures of each round of a loop, and stops it by returning False."""
    logs: list[Log] = field(default_factory=list)
    baseline: Any = None
    """`plant.baseline`, where it was passed as an object."""
    tally: Path | None = None
    """The file that counts calls of `step`, in a run whose real steps are dear."""
    watches: dict[str, FaultWatch] = field(default_factory=lambda: defaultdict(FaultWatch))
    """By the name of the stage that plays. The rounds of a loop share them."""
    _starts: tuple[Weights[RnnShape], Starts] | None = field(default=None, init=False)

    @cached_property
    def env(self) -> Shared:
        return environment(self.config.env)

    @cached_property
    def plant(self) -> Plant:
        return plant_in(self.config, self.probed or self.store.interface)

    @property
    def store(self) -> EpisodeStore:
        return self.world.store

    @property
    def dream_device(self) -> str:
        """Ray's workers ask for a CPU each, and for no GPU."""
        return "cpu" if self.config.ray else str(self.device)

    def latents(self, held_out: bool = False) -> Latents:
        return self.world.latents(self.config.collect, self.device, held_out)

    def starts(self) -> Starts:
        """Those of evolution's dreams. Their warm-up is slow, so they are kept for as long as M.

        The latents and their priorities must be settled before the first call.
        """
        rnn = self.world.rnn
        if not self._starts or self._starts[0] is not rnn:
            self._starts = (rnn, evolution_starts(self.config, self.latents(), frozen(rnn)))
        return self._starts[1]

    def snapshot(self, parameters: np.ndarray) -> Snapshot:
        shape = assembly.controller_shape(self.config.controller, self.world.rnn.shape)
        return Snapshot(self.store.interface, self.world.vae, self.world.rnn, shape, parameters)

    def rules(self, **limits: Any) -> Rules:
        interface = self.probed or self.store.interface
        return Rules(interface, GuiObserver, tally=self.tally, plant=self.plant, **limits)

    def progress(self, name: str, total: int, unit: str, done: int = 0) -> "tqdm[Any]":
        hidden = not self.config.logging.progress_bars
        options = {"desc": f"{name:<10}", "total": total, "initial": done, "unit": f" {unit}"}
        return progress_bar(**options, disable=hidden)

    def due(self, stage: StageFolder) -> bool:
        """Whether to save. Where real steps are dear, each that has come in is saved at once."""
        self.check_failures()
        return bool(self.tally) or stage.due(self.config.logging.checkpoint_seconds)

    def map_resumably(
        self, stage: StageFolder | None, function: Any, tasks: list[Any], done: Iterable[Any] = ()
    ) -> list[Any]:
        """Each task gives a score, or a list of them. Those so far are the stage's checkpoint."""
        saved = stage.restore() if stage else None
        results: list[Any] = saved[1] if saved else list(done)
        name = stage.name if stage else "evaluation"
        with self.progress(name, len(tasks), "episodes", len(results)) as bar:
            for result in self.pool.map(function, tasks[len(results) :]):
                results.append(result)
                bar.update()
                if stage and (self.due(stage) or len(results) == len(tasks)):
                    stage.save(len(results), {}, results)
                for score in result if isinstance(result, list) else [result]:
                    self.watches[name].see_score(score)
        return results


class StageJournal:
    """The method's `Journal`, kept in a stage's folder."""

    def __init__(self, job: Job, stage: StageFolder) -> None:
        self.stage, self.name, self.save = stage, stage.name, stage.save
        self.due = partial(job.due, stage)
        self.log = partial(job.tracker.scalars, stage.name)
        self.bar = partial(job.progress, stage.name)

    def resume(self) -> tuple[Arrays, Any] | None:
        saved = self.stage.restore()
        rewind_metrics(self.stage, saved[1].get("step", saved[1].get("generation")) if saved else 0)
        return migrated_checkpoint(*saved) if saved else None


def rewind_metrics(stage: StageFolder, step: int) -> None:
    """Forget what was logged after the checkpoint that the stage goes on from."""
    if (stage / METRICS).exists():
        files.write_bytes(stage / METRICS, metrics_until(stage.path, step))
