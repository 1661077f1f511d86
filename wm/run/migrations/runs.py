"""In format 1, `wm learn` was a loop of the paper's pipeline, with three stages before round 0."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from wm import files
from wm.config import Layer, validate
from wm.data.episodes import INDEX, EpisodeStore
from wm.envs import Interface
from wm.errors import DamagedFile
from wm.run.folder import CONFIG, Run, next_numbered
from wm.run.lineage import AGENT_STAGES, Settings, changes, settings_of
from wm.run.migrations.configs import agent_settings
from wm.run.request import RECIPE
from wm.run.results import TALLY
from wm.run.stage import Record, StageFolder

log = logging.getLogger(__name__)

_OBSOLETE = ("vae", "rnn", "controller")
_FIRST_DIGEST = "first_digest"


def migrate_run(
    run: Run, layer: Layer, wanted: dict[str, Settings], interface: Interface | None
) -> None:
    """Give its stages the records that they would have today. The rounds stay as they are.

    A setting that format 1 lacked, or that the `layer` leaves to the recipe, counts as having its
    `wanted` value. Each step may be repeated, and the caller then writes the new config, so a kill
    at any point does no harm.
    """
    if not (run / CONFIG).is_file():
        return
    if not agent_settings(validate(run.stored_layer())):
        return
    config = run.config()
    derived = {".".join(key) for key, node in layer.items() if node.origin.startswith(RECIPE)}
    upstream = ""
    with suppress(DamagedFile):  # What is damaged is set aside later, like anything out of date.
        for name in AGENT_STAGES:
            if not (record := run.stage(name).read()):
                break
            had = settings_of(config, name)
            summary = record.summary | {_FIRST_DIGEST: first_digest(record)}
            record = replace(record, settings=had, upstream=upstream, summary=summary)
            if name != "collect":
                chosen = {key: value for key, value in had.items() if key not in derived}
                record = replace(record, settings=wanted[name] | chosen)
            elif interface and record.done and only_names_angles(had, wanted[name]):
                record = _with_angles(run, replace(record, settings=wanted[name]), interface)
            run.stage(name).write(record)
            upstream = record.digest
    _count_calls(run)
    if obsolete := [name for name in _OBSOLETE if (run / name).exists()]:
        target = next_numbered(run / "set-aside", "{:04d}")
        for name in obsolete:
            with files.writing(target):
                files.rename(run / name, target / name)
        log.info("%s is converted to format %d, and keeps its episodes", run.path, files.FORMAT)


def first_digest(record: Record) -> str:
    """The one that it had before it was converted."""
    return str(record.summary.get(_FIRST_DIGEST, record.digest))


def only_names_angles(had: Settings, wanted: Settings) -> bool:
    """Format 1 guessed them, so naming them must not cost a run its episodes."""
    keys = changes(had, wanted)
    return bool(keys) and all(wanted.get(key) == "angle" and key not in had for key in keys)


def _with_angles(run: Run, record: Record, named: Interface) -> Record:
    store = EpisodeStore(run / "collect")
    seen = replace(store.interface.observation, angles=named.observation.angles)
    store.write_index(store.folder, replace(store.interface, observation=seen), store.entries)
    digest = files.file_digest(store.folder / INDEX)
    return replace(record, outputs=record.outputs | {INDEX: digest or ""})


def _count_calls(run: Run) -> None:
    """So that steps which are repeated from now on show as such."""
    for name, pattern in {"collect": "stage.json", "loop": "round-*/*/stage.json"}.items():
        if (run / name).exists() and not (run / name / TALLY).exists():
            with suppress(DamagedFile):
                records = (StageFolder(x.parent).finished() for x in (run / name).glob(pattern))
                steps = sum(record.summary.get("real_steps", 0) for record in records if record)
                files.write_bytes(run / name / TALLY, b"." * steps)


def migrated_study(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """The settings of a sweep of `wm learn`. Those of the recipe count as being the `wanted` ones,
    as each trial checks its own."""
    if "rnn.discount" not in stored or "agent.discount" not in wanted:
        return stored
    kept = ("env.", "data.", "--", "seed", "loop.max_")
    return wanted | {key: value for key, value in stored.items() if key.startswith(kept)}
