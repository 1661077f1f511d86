"""Which settings each stage depends on, and so which stages are stale or can be borrowed."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

from wm import files
from wm.config import Config, LoopConfig, frozen_defaults
from wm.errors import DamagedFile
from wm.run.folder import REPORT, RESULTS, Run
from wm.run.stage import Record, StageFolder

log = logging.getLogger(__name__)

STAGES: tuple[str, ...] = ("collect", "vae", "rnn", "controller", "selection", "evaluation")
LOOP_STAGES = (*STAGES[:4], "loop", *STAGES[4:])
AGENT_STAGES = (STAGES[0], *LOOP_STAGES[4:])
WORLD_MODEL = STAGES[:3]
LOADED_KEY = "--load"

_MOVED = {
    "collect.validation_share": "vae",
    "collect.mirror": "vae",
    "controller.validation_candidates": "selection",
    "controller.validation_episodes": "selection",
    "loop.prefill_steps": "",  # It acts through collect.steps.
    "agent.long_test": "evaluation",
    "plant.external": "loop",
    "plant.dithered": "evaluation",
    "env.single_instance": "",  # And this through loop.environments.
}
_LENGTH = "controller.max_generations"
_BUDGETS = {"loop.max_rounds", "loop.max_steps", "loop.max_seconds", "loop.target_return"}
_FOLLOW_THE_BUDGET = {"loop.round_steps", "loop.validation_episodes", "loop.validation_steps"}
_FOLLOW_THE_BUDGET |= {"agent.model_updates", "agent.encoder_updates", "agent.novelty_decisions"}
"""In `wm learn`. They change the rounds to come, and leave the past ones as they are."""

Settings = dict[str, Any]


def stage_of(key: str, method: str = "paper") -> str:
    """The first stage that a dotted key acts on."""
    section = key.partition(".")[0]
    stage = _MOVED.get(key, "collect" if section in ("env", "data", "plant") else section)
    return "loop" if method == "agent" and stage in ("agent", "vae") else stage


def _acts_on(key: str, stage: str, method: str) -> bool:
    """The plant's keys count for later stages too, as they need not show in a stage's outputs."""
    first = stage_of(key, method)
    later = key.startswith("plant.") and stage in AGENT_STAGES[AGENT_STAGES.index(first) :]
    return later or stage == first


def settings_of(config: Config, stage: str) -> Settings:
    """The values that a stage depends on, beside the stages before it."""
    values = config.flat().items()
    settings = {key: value for key, value in values if _acts_on(key, stage, config.method)}
    settings.pop(f"{stage}.seed", None)
    return settings | {"seed": config.seed_of(stage) if stage in WORLD_MODEL else config.seed}


def world_model_identity(config: Config) -> str:
    """Frozen defaults are left out, so that it stays the same when a release adds a key."""
    names = WORLD_MODEL if config.method == "paper" else AGENT_STAGES[:2]
    stages = [settings_of(config, stage) for stage in names]
    return files.digest([{key: own[key] for key in changes({}, own)} for own in stages])[:12]


def _frozen() -> Settings:
    return {".".join(key): node.plain() for key, node in frozen_defaults().items()}


def changes(old: Settings, new: Settings) -> list[str]:
    """The keys that differ. One that a stored record lacks counts as having its frozen default."""
    defaults = _frozen()

    def text(settings: Settings, key: str) -> str:
        known = key in settings or key in defaults
        return json.dumps(settings.get(key, defaults.get(key))) if known else ""

    def same(key: str) -> bool:
        if key.startswith("agent.") and key in old and key in new:
            return bool(old[key] == new[key])  # They are stored as written, and 1 is 1.0.
        return text(old, key) == text(new, key)

    return [key for key in old | new if not same(key)]


def _explain(old: Settings, new: Settings, keys: list[str]) -> str:
    def shown(value: Any) -> str:
        return "empty" if value is None else json.dumps(value)[:40]

    old = _frozen() | old
    return ", ".join(f"{k} changed from {shown(old.get(k))} to {shown(new.get(k))}" for k in keys)


def only_rescheduled(new: Settings, keys: list[str]) -> bool:
    """Whether `wm learn` has another budget of steps, and nothing else has changed its loop."""
    rescheduled = "loop.max_steps" in keys and "agent.model_updates" in new
    return rescheduled and set(keys) <= _BUDGETS | _FOLLOW_THE_BUDGET


def _extends(record: Record, new: Settings, keys: list[str]) -> bool:
    """Whether a stage can go on from where it is, because all that changed is when it ends."""
    if keys == [_LENGTH]:
        return bool(new[_LENGTH] >= record.progress)
    rescheduled = only_rescheduled(new, keys)
    if not (rescheduled or set(keys) <= _BUDGETS):
        return False
    budgets = ({key.split(".")[1]: x.get(key) for key in _BUDGETS} for x in (record.settings, new))
    old, now = (LoopConfig.model_validate(budget).limits for budget in budgets)
    # A limit that is new, or lower, need only leave room for what has been spent.
    spent = record.summary["rounds"][-1]["real_steps"] if record.done and record.summary else inf
    # `wm learn` has already refused a budget below that, for an unfinished loop too.
    floors = (record.progress, 0 if rescheduled else spent, record.seconds, inf)
    limits = zip(old, now, floors, strict=True)
    return all(new >= min(was, floor) for was, new, floor in limits)


def collections(
    folders: Iterable[Path], settings: Settings
) -> Iterator[tuple[StageFolder, Record]]:
    """The `collect` stages with these settings, but for their number of steps."""
    for stage in (StageFolder(folder / "collect") for folder in folders):
        with suppress(DamagedFile):
            record = stage.read()
            if record and set(changes(record.settings, settings)) <= {"collect.steps"}:
                yield stage, record


@dataclass(frozen=True)
class Plan:
    run: Run
    settings: dict[str, Settings]
    """Those of each stage to make, in their order."""

    def until(self, last: str) -> list[str]:
        names = list(self.settings)
        return names[: names.index(last) + 1]

    def reconcile(self, donors: Sequence[Path], last: str) -> None:
        """Set stale stages aside, reopen damaged ones, and borrow what donors have finished."""
        self._set_stale_aside(last)
        if "loop" in self.settings and not self.run.stage("loop").path.exists():
            self._set_aside(LOOP_STAGES.index("loop"), "a loop makes another controller", True)
        upstream = ""
        for name in self.until(last):
            stage = self.run.stage(name)
            self.drop_if_orphaned(name, upstream)
            if not stage.finished():
                self._borrow(stage, upstream, [*donors, *self.run.earlier()])
            if not stage.path.exists():
                self._borrow(stage, upstream, self.run.earlier(), unfinished=True)
            if name == "collect" and not stage.path.exists():
                self._keep_episodes(stage)
            if not (record := stage.verified()):
                return
            upstream = record.digest

    def _set_stale_aside(self, last: str) -> None:
        for position, name in enumerate(LOOP_STAGES):
            stage, new = self.run.stage(name), self.settings.get(name)
            if new is None:
                if stage.path.exists() and last not in WORLD_MODEL:
                    return self._set_aside(position, "this command has no such stage")
                continue
            try:
                record = stage.read()
            except DamagedFile as error:
                return self._set_aside(position, str(error))
            if record and record.done and record.summary.get("stop_reason") == "callback":
                self._set_aside(position + 1, "the loop goes on from where a callback stopped it")
                stage.write(record := replace(record, done=False))
            if record is None or not (keys := changes(record.settings, new)):
                continue
            why = _explain(record.settings, new, keys)
            if not _extends(record, new, keys):
                return self._set_aside(position, why)
            who, unit = ("the loop", "round") if name == "loop" else ("evolution", "generation")
            log.info("%s, so %s goes on from %s %d", why, who, unit, record.progress)
            self._set_aside(position + 1, "the controller changes")
            stage.write(replace(record, settings=new, done=False))

    def drop_if_orphaned(self, name: str, upstream: str) -> None:
        """A stage is void once the one before it has given other results, as on a GPU it may."""
        record = self.run.stage(name).read()
        if record and record.upstream != upstream:
            self._set_aside(LOOP_STAGES.index(name), "the stage before has other results now")

    def _set_aside(self, position: int, why: str, only_stages: bool = False) -> None:
        stale = [name for name in LOOP_STAGES[position:] if self.run.stage(name).path.exists()]
        if stale or (not only_stages and any((self.run / n).exists() for n in (RESULTS, REPORT))):
            target = self.run.set_aside(stale)
            again = ", ".join(stale) or "the results"
            log.info("Out of date: %s, because %s. Set aside in %s", again, why, target)
            if any(target.glob("loop/round-*/collect")) and not why.startswith("env."):
                taken = str(self.run.path) in self.settings["collect"]["data.sources"]
                how = "start a run in another folder with" if taken else "add"
                text = "To learn from its loop's episodes again, %s --data %s"
                log.warning(text, how, self.run.path)

    def _keep_episodes(self, stage: StageFolder) -> None:
        """Go on from the largest collection that differs in its number of steps alone."""
        if found := list(collections(self.run.earlier(), self.settings["collect"])):
            donor, record = max(found, key=lambda pair: pair[1].progress)
            log.info("collect: keeping the episodes of %s", donor.path)
            stage.copy_from(donor)
            stage.write(replace(record, settings=self.settings["collect"], done=False, outputs={}))

    def _borrow(
        self, stage: StageFolder, upstream: str, donors: Sequence[Path], unfinished: bool = False
    ) -> None:
        for folder in donors:
            donor = StageFolder(folder / stage.name)
            try:
                record = donor.read() if unfinished else donor.finished()
            except DamagedFile:
                continue
            if record and self._fits(stage.name, record, upstream):
                if stage.path.exists():
                    self._set_aside(LOOP_STAGES.index(stage.name), f"{folder} has finished it")
                log.info("%s: taken from %s", stage.name, folder)
                return stage.copy_from(donor)

    def _fits(self, name: str, record: Record, upstream: str) -> bool:
        return record.upstream == upstream and not changes(record.settings, self.settings[name])
