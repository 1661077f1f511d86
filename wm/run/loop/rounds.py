"""A round's folder and settings. Its pieces are stages, so each resumes and is made only once."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from wm.config import Config
from wm.errors import DamagedFile
from wm.pool import Shared
from wm.real.policy import ControllerPolicy, Snapshot
from wm.run.history import round_folder
from wm.run.job import Job, Outcome
from wm.run.snapshots import read_snapshot
from wm.run.stage import RECORD, StageFolder
from wm.seeds import Purpose, seed
from wm.tracking.base import Trackers

log = logging.getLogger(__name__)

Summary = dict[str, Any]

DISPOSABLE = "disposable"
"""In a learner's summary: the round is quick to learn again, so its files may be thinned out."""


def intact(stage: StageFolder) -> bool:
    """Whether a piece is done and undamaged. What is damaged is named, and its record reopened."""
    try:
        return stage.verified() is not None
    except DamagedFile as error:
        log.warning("%s; making it again", error)
        (stage / RECORD).unlink()
        return False


def run_once(stage: StageFolder, work: Callable[[StageFolder], Outcome]) -> Summary:
    """The summary of a piece, with its `seconds`, after doing whatever of it is missing."""
    if not intact(stage):
        stage.begin({}, "")
        stage.finish(*work(stage))
    record = stage.finished()
    assert record
    return record.summary | {"seconds": record.seconds}


@dataclass
class Round:
    loop_job: Job
    number: int
    validated: bool = True
    """Whether its snapshot meets the validation episodes."""

    @property
    def folder(self) -> StageFolder:
        """The learner's piece. Its output is the round's snapshot."""
        return StageFolder(round_folder(self.loop_job.run, self.number))

    def piece(self, name: str) -> StageFolder:
        return StageFolder(self.folder / name)

    def job(self, **fields: Any) -> Job:
        """The loop's job with the lengths and seeds of this round, and with no output."""
        config, loop = self.loop_job.config, self.loop_job.config.loop

        def training(section: Any, ratio: float) -> dict[str, Any]:
            rate = section.learning_rate * loop.learning_rate_factor
            batches = max(1, round(ratio * loop.round_steps))
            return {"batches": batches, "learning_rate": rate, "seed": None}

        config = config.changed(
            seed=seed(config.seed, Purpose.ROUND, self.number),
            collect={"steps": loop.round_steps, "seed": None},
            vae=training(config.vae, loop.vae_updates_per_step) | {"kl_warmup": 0},
            rnn=training(config.rnn, loop.updates_per_step),
            controller={"max_generations": loop.generations},
            logging={"progress_bars": False},
        )
        job = replace(self.loop_job, config=config, tracker=Trackers(), **fields)
        job.env = self.loop_job.env  # Or workers would build it again at each change of role.
        return job

    @property
    def snapshot_name(self) -> str:
        """It is tagged with the collected steps that it has learned from."""
        config = self.loop_job.config
        steps = config.collect.steps + self.number * config.loop.round_steps
        return f"step-{steps:09d}.safetensors"

    def snapshot(self) -> Snapshot:
        record = self.folder.finished()
        assert record, "the round has been learned"
        return read_snapshot(self.folder / record.summary["snapshot"])

    @cached_property
    def policy(self) -> Shared:
        """Actors and the evaluator share it, so the weights reach each worker once."""
        slot = f"snapshot-{self.number % (self.loop_job.config.loop.lag + 2)}"
        return Shared(slot, ControllerPolicy, self.snapshot())

    def forget_policy(self) -> None:
        vars(self).pop("policy", None)

    @property
    def has_snapshot(self) -> bool:
        return intact(self.folder) and bool((own := self.folder.finished()) and own.outputs)

    def drop_snapshot(self) -> None:
        record = self.folder.finished()
        assert record, "the round has been learned"
        if record.outputs:
            self.folder.write(replace(record, outputs={}))
        (self.folder / record.summary["snapshot"]).unlink(missing_ok=True)


class Learner(Protocol):
    """A method's part of the rounds. Each call leaves a snapshot in the round's folder."""

    def first(self, round: Round, stage: StageFolder) -> Outcome:
        """Round 0, from the prefill."""

    def learn(
        self, round: Round, previous: Round, check: Callable[[], None], stage: StageFolder
    ) -> Outcome:
        """`check` raises when work beside it has failed."""


def stored_rounds(config: Config, newest: int) -> list[int]:
    """The rounds whose episodes the store holds, beside the prefill's, once `newest` is in."""
    if config.offline:
        return []
    cap = config.loop.store_steps
    fitting = max(1, (cap - config.collect.steps) // config.loop.round_steps) if cap else newest
    return list(range(max(1, newest - fitting + 1), newest + 1))


def evict_episodes(round: Round) -> None:
    """Delete those that this round has pushed over the cap."""
    if number := min(stored_rounds(round.loop_job.config, round.number), default=1) - 1:
        evicted = Round(round.loop_job, number).piece("collect")
        if record := evicted.finished():
            evicted.write(replace(record, outputs={}))
        shutil.rmtree(evicted / "episodes", ignore_errors=True)
