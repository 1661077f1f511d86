"""The controller of `--load`. A run remembers it, so that an interrupted command resumes."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wm import files
from wm.errors import BadInput, DamagedFile
from wm.run.folder import Run
from wm.run.history import LOADED
from wm.run.lineage import LOADED_KEY, WORLD_MODEL, changes, settings_of
from wm.run.request import Request
from wm.run.results import gather
from wm.run.snapshots import read_snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    parameters: np.ndarray
    world: str
    """The digest of the RNN's stage, whose `[z, h]` it reads."""
    real_steps: int
    """What it has cost beside the world model's episodes."""
    settings: dict[str, int | bool | None]
    """The controller's keys that give its parameters their meaning."""

    def write(self, path: Path) -> None:
        facts = asdict(self)
        files.write_arrays(path, {"parameters": facts.pop("parameters")}, facts)

    @classmethod
    def read(cls, path: Path) -> "Loaded":
        arrays, facts = files.read_arrays(path)
        return cls(arrays["parameters"], **facts)

    @classmethod
    def of(cls, run: Run) -> "Loaded":
        snapshot, rnn = read_snapshot(run.path), run.stage("rnn").finished()
        steps = gather(run)["real_steps"] - run.summary("collect").get("real_steps", 0)
        shape = snapshot.controller
        settings: Any = {"hidden_size": shape.hidden, "sample_actions": shape.sample}
        return cls(snapshot.parameters, rnn.digest if rnn else "", steps, settings)


def warm_start(request: Request, run: Run) -> Loaded | None:
    """Loading a run into itself sets its controller aside, so a copy stays until the end."""
    itself = request.loaded is not None and request.loaded.path.samefile(run.path)
    if not itself:
        forget_own(run)
    if request.loaded is None:
        return _remembered(request, run)
    if itself and (run / LOADED).exists():
        loaded = Loaded.read(run / LOADED)
    else:
        begun = _remembered(request, run) if itself and not run.summary("selection") else None
        loaded = begun or Loaded.of(request.loaded)
    for key, value in loaded.settings.items():
        if getattr(request.config.controller, key) != value:
            theirs = "none" if value is None else str(value).lower()
            raise BadInput(f"the controller to load has {theirs}", f"controller.{key}")
    if itself:
        loaded.write(run / LOADED)
    return loaded


def forget_own(run: Run) -> None:
    with files.writing(run / LOADED):
        (run / LOADED).unlink(missing_ok=True)


def _remembered(request: Request, run: Run) -> Loaded | None:
    """That of an earlier command, unless a setting that evolution builds on has changed since."""
    path = run.stage("controller") / LOADED
    if not path.exists():
        return None
    try:
        for name in (*WORLD_MODEL, "controller"):
            record = run.stage(name).read()
            stale = changes(record.settings, settings_of(request.config, name)) if record else []
            if set(stale) - {LOADED_KEY, "controller.max_generations"}:
                log.info("The loaded controller is dropped, because %s changed", stale[0])
                return None
        return Loaded.read(path)
    except DamagedFile as error:
        log.warning("%s; evolving from scratch, unless you give --load again", error)
        return None
