"""Collect real episodes with an exploring policy, beside those that `data.sources` brings."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from functools import partial
from itertools import accumulate
from typing import Any

from wm import files
from wm.data.episodes import FEWEST_EPISODES, INDEX, Entry, EpisodeStore
from wm.envs import Interface
from wm.envs.fidelity import Fidelity, Tally, add, check_fidelity
from wm.errors import CannotWrite, DamagedFile, RunFailed
from wm.gui.observer import GuiObserver
from wm.real.collect import Collected, Shard, collect_shard
from wm.real.faults import breaches_of, brief
from wm.real.noise import dithered_shard
from wm.run import imports
from wm.run.findings import keep_first
from wm.run.folder import Run
from wm.run.imports import BEGUN
from wm.run.job import Job, Outcome, rewind_metrics
from wm.run.learn.plant import baseline_in
from wm.run.lineage import collections, settings_of
from wm.run.migrations.checkpoints import read_otherwise
from wm.run.request import Request
from wm.run.stage import StageFolder

log = logging.getLogger(__name__)

_ENOUGH_TO_JUDGE = 2000


def stored_interface(request: Request) -> Interface | None:
    """That of the episodes which the command will build on."""
    run, settings = Run(request.output), settings_of(request.config, "collect")
    found = list(collections([run.path, *request.donors, *run.earlier()], settings))
    for folder in [s.path for s, _ in found] + [s / BEGUN for s, _ in found]:
        with suppress(DamagedFile):
            return EpisodeStore(folder).interface
    return None


def collect(job: Job, stage: StageFolder) -> Outcome:
    interface = job.probed
    assert interface
    imported = _imported(job, stage, interface)
    watched = partial(Fidelity, interface.observation, GuiObserver)
    observer = GuiObserver if interface.render else watched
    task: Callable[..., Any] = collect_shard
    players: tuple[Any, ...] = (job.env, job.config.collect)
    if baseline := baseline_in(job.config, interface, job.baseline):
        task, players = dithered_shard, (*players, baseline, job.config.plant.exploration)
    outputs, summary = collect_with(job, stage, task, players, imported=imported, observer=observer)
    batches = imports.batches_in(job.config, job.logs, len(imported))
    return outputs, summary | ({"batches": batches} if len(batches) > 1 else {})


def _imported(job: Job, stage: StageFolder, interface: Interface) -> list[Entry]:
    with suppress(DamagedFile):
        entries = EpisodeStore(stage / BEGUN).entries
        if _intact(stage, entries) == entries:
            return entries
    if read_otherwise(stage, interface):
        log.warning("collect: observations are read more faithfully now, so it starts again")
        stage.save(0, {}, {"shares": [], "findings": {}})
    entries = []
    for entry, data in imports.imported(job.config, job.logs, interface):
        entries.append(replace(entry, file=f"episodes/data{len(entries):07d}-0000.npz"))
        files.write_bytes(stage / entries[-1].file, data, sync=False)
    EpisodeStore.write_index(stage / BEGUN, interface, entries)
    return entries


def collect_with(
    job: Job,
    stage: StageFolder,
    task: Callable[..., Any],
    players: tuple[Any, ...],
    batch: int = 0,
    imported: Sequence[Entry] = (),
    observer: Any = GuiObserver,
) -> Outcome:
    """Run `task(rules, *players, shard)` until every shard is full.

    The steps are cut into shards of a fixed size, so no episode depends on the workers.
    A task that plays a `batch` of environments makes its shard whole or not at all.
    """
    settings, interface, root = job.config.collect, job.probed, job.config.seed_of("collect")
    assert interface
    rules = replace(job.rules(patience=settings.patience, record=True), observer=observer)
    reused = _steps(imported)
    total = max(0, settings.steps - reused)
    size = max(settings.task_steps, max(1, batch) * interface.time_limit)
    prefill = task in (collect_shard, dithered_shard)
    if job.config.method == "agent" and prefill and not imported and total <= size:
        # Training needs two episodes. Where one can be whole, it is a baseline for the test.
        half = -(-total // FEWEST_EPISODES)
        size = max(half, interface.time_limit) if total > interface.time_limit else half
    # The seeds depend on what was imported, or they might be those that made it.
    first = int(files.digest([entry.sha256 for entry in imported])[:8], 16) if imported else 0
    quotas = [min(size, total - start) for start in range(0, total, size)]
    tally: Tally
    tally, saved = stage.restore() or ({}, {"shares": [], "findings": {}})
    findings, shards = saved["findings"], list[list[Entry]]()
    faults: list[str] = saved.get("faults", [])  # The first, in words.
    breaches: Counter[str] = Counter(saved.get("breaches", {}))
    for quota, rows in zip(quotas, saved["shares"] + [[]] * len(quotas), strict=False):
        done = _intact(stage, [Entry(*row) for row in rows])
        done = done[: sum(steps <= quota for steps in accumulate(e.steps for e in done))]
        shards.append([] if batch and _steps(done) < quota else done)
    left = [quota - _steps(done) for quota, done in zip(quotas, shards, strict=True)]

    def save() -> None:
        rows = [[astuple(entry) for entry in shard] for shard in shards]
        facts = {"shares": rows, "findings": findings, "faults": faults, "breaches": breaches}
        stage.save(total - sum(left), tally, facts)

    def keep(shard: int, episode: Collected) -> None:
        shards[shard].append(store_episode(stage, shard, len(shards[shard]), episode))
        keep_first(findings, [episode.notes], shards[shard][-1].file)
        add(tally, episode.notes.get("fidelity", {}))
        left[shard] -= episode.steps
        faults.extend(episode.faults[: 1 - len(faults)])
        breaches.update(episode.breaches)
        bar.update(episode.steps)

    judged = False
    bar = job.progress("collect", total, "steps", total - sum(left))
    with bar, _saving_at_the_end(save):
        while open_shards := [shard for shard, steps in enumerate(left) if steps]:
            places = [Shard(root, first + n, len(shards[n]), left[n]) for n in open_shards]
            tasks = [(rules, *players, place) for place in places]
            for shard, found in zip(open_shards, job.pool.map(task, tasks), strict=True):
                for episode in found:
                    keep(shard, episode)
                for episode in found:
                    job.watches["collect"].see(episode.faults, episode.steps, episode.whole)
                if not judged and (judged := total - sum(left) >= _ENOUGH_TO_JUDGE):
                    check_fidelity(interface.observation, tally, job.config.env, warn=False)
                if job.due(stage):
                    save()
    check_fidelity(interface.observation, tally, job.config.env, warn=True)
    own = [entry for shard in shards for entry in shard]
    entries = [*imported, *(entry for entry in own if entry.length)]
    if prefill and not entries:
        raise RunFailed(f"the environment failed in every episode. For example, {faults[0]}")
    EpisodeStore.write_index(stage.path, interface, entries)
    if max((entry.steps for entry in entries), default=0) == settings.patience:
        log.warning("No episode lasted beyond collect.patience: none had a positive reward in time")
    mean = sum(entry.reward for entry in entries) / max(1, len(entries))
    rewind_metrics(stage, 0)
    job.tracker.scalars("collect", settings.steps, {"episodes": len(entries), "return": mean})
    summary = {"episodes": len(entries), "real_steps": total, "findings": findings, "return": mean}
    if count := sum(entry.faults for entry in own):
        summary |= {"faults": count, "first_fault": brief(faults[0])}
    summary |= breaches_of([{"breaches": breaches}])
    summary |= {"reused_steps": reused} if imported else {}
    return [INDEX, *(entry.file for entry in entries)], summary


@contextmanager
def _saving_at_the_end(save: Callable[[], None]) -> Iterator[None]:
    """After a failure too, so that no real step that has come in is lost."""
    try:
        yield
    except Exception:
        with suppress(CannotWrite):
            save()
        raise
    save()


def _steps(entries: Sequence[Entry]) -> int:
    return sum(entry.steps for entry in entries)


def store_episode(stage: StageFolder, shard: int, number: int, episode: Collected) -> Entry:
    name = f"episodes/{shard:05d}-{number:04d}.npz"
    # Not synced: after a power cut, the checksum shows which episodes to collect again.
    files.write_bytes(stage / name, episode.data, sync=False)
    facts = (episode.length, episode.steps, episode.reward, episode.terminated)
    return Entry(name, files.digest(episode.data), *facts, len(episode.faults))


def _intact(stage: StageFolder, entries: list[Entry]) -> list[Entry]:
    """The episodes of a shard up to its first damaged one."""
    for number, entry in enumerate(entries):
        if files.file_digest(stage / entry.file) != entry.sha256:
            log.warning("Collecting %s again", stage / entry.file)
            return entries[:number]
    return entries
