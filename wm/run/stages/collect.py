"""Collect real episodes with an exploring policy."""

import logging
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

from wm import files
from wm.data.episodes import INDEX, Entry, EpisodeStore
from wm.method.collect import Collected, Shard, collect_shard
from wm.run.findings import keep_first
from wm.run.job import Job, Outcome, rewind_metrics
from wm.run.stage import StageFolder

log = logging.getLogger(__name__)


def collect(job: Job, stage: StageFolder) -> Outcome:
    return collect_with(job, stage, collect_shard, (job.env, job.config.collect))


def collect_with(
    job: Job, stage: StageFolder, task: Callable[..., Any], players: tuple[Any, ...], batch: int = 0
) -> Outcome:
    """Run `task(rules, *players, shard)` until every shard is full.

    The steps are cut into shards of a fixed size, so no episode depends on the workers.
    A task that plays a `batch` of environments makes its shard whole or not at all.
    """
    settings, interface, root = job.config.collect, job.probed, job.config.seed_of("collect")
    assert interface
    common = (job.rules(patience=settings.patience, record=True), *players)
    size = max(settings.task_steps, max(1, batch) * interface.time_limit)
    quotas = [min(size, settings.steps - start) for start in range(0, settings.steps, size)]
    shards: list[list[Entry]] = [[] for _ in quotas]
    findings: dict[str, Any] = {}
    if saved := stage.restore():
        shards = [_intact(stage, [Entry(*row) for row in rows]) for rows in saved[1]["shares"]]
        findings = saved[1]["findings"]
        for done, quota in zip(shards, quotas, strict=True):
            if batch and sum(entry.steps for entry in done) < quota:
                done.clear()
    left = [quota - sum(e.steps for e in done) for quota, done in zip(quotas, shards, strict=True)]

    def save() -> None:
        rows = [[astuple(entry) for entry in shard] for shard in shards]
        stage.save(settings.steps - sum(left), {}, {"shares": rows, "findings": findings})

    with job.progress("collect", settings.steps, "steps", settings.steps - sum(left)) as bar:
        while open_shards := [shard for shard, steps in enumerate(left) if steps]:
            tasks = [(*common, Shard(root, n, len(shards[n]), left[n])) for n in open_shards]
            for shard, found in zip(open_shards, job.pool.map(task, tasks), strict=True):
                for episode in found:
                    shards[shard].append(store_episode(stage, shard, len(shards[shard]), episode))
                    keep_first(findings, [episode.notes], shards[shard][-1].file)
                    left[shard] -= episode.steps
                    bar.update(episode.steps)
                if job.due(stage):
                    save()
    save()
    entries = [entry for shard in shards for entry in shard]
    EpisodeStore.write_index(stage.path, interface, entries)
    if max(entry.steps for entry in entries) == settings.patience:
        log.warning("No episode lasted beyond collect.patience: none had a positive reward in time")
    mean = sum(entry.reward for entry in entries) / len(entries)
    rewind_metrics(stage, 0)
    job.tracker.scalars("collect", settings.steps, {"episodes": len(entries), "return": mean})
    summary = {"episodes": len(entries), "real_steps": settings.steps, "findings": findings}
    summary["return"] = mean
    return [INDEX, *(entry.file for entry in entries)], summary


def store_episode(stage: StageFolder, shard: int, number: int, episode: Collected) -> Entry:
    name = f"episodes/{shard:05d}-{number:04d}.npz"
    # Not synced: after a power cut, the checksum shows which episodes to collect again.
    files.write_bytes(stage / name, episode.data, sync=False)
    facts = (episode.length, episode.steps, episode.reward, episode.terminated)
    return Entry(name, files.digest(episode.data), *facts)


def _intact(stage: StageFolder, entries: list[Entry]) -> list[Entry]:
    """The episodes of a shard up to its first damaged one."""
    for number, entry in enumerate(entries):
        if files.file_digest(stage / entry.file) != entry.sha256:
            log.warning("Collecting %s again", stage / entry.file)
            return entries[:number]
    return entries
