"""Collect real episodes with an exploring policy."""

import logging
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

from wm.data.episodes import INDEX, Entry, EpisodeStore
from wm.rollout.tasks import Collected, Share, collect_share
from wm.run import files
from wm.run.stage import StageFolder
from wm.stages.findings import keep_first
from wm.stages.job import Job, Outcome, rewind_metrics

log = logging.getLogger(__name__)


def collect(job: Job, stage: StageFolder) -> Outcome:
    return collect_with(job, stage, collect_share, (job.env, job.probed, job.config.collect))


def collect_with(
    job: Job,
    stage: StageFolder,
    task: Callable[..., list[Collected]],
    common: tuple[Any, ...],
    batch: int = 0,
) -> Outcome:
    """Run `task(*common, share)` until every share is full.

    The steps are cut into shares of a fixed size, so no episode depends on the workers.
    A task that plays a `batch` of environments makes its share whole or not at all.
    """
    settings, interface, root = job.config.collect, job.probed, job.config.seed_of("collect")
    assert interface
    size = max(settings.task_steps, max(1, batch) * interface.time_limit)
    quotas = [min(size, settings.steps - start) for start in range(0, settings.steps, size)]
    shares: list[list[Entry]] = [[] for _ in quotas]
    findings: dict[str, Any] = {}
    if saved := stage.restore():
        shares = [_whole(stage, [Entry(*row) for row in rows]) for rows in saved[1]["shares"]]
        findings = saved[1]["findings"]
        for done, quota in zip(shares, quotas, strict=True):
            if batch and sum(entry.steps for entry in done) < quota:
                done.clear()
    left = [quota - sum(e.steps for e in done) for quota, done in zip(quotas, shares, strict=True)]

    def save() -> None:
        rows = [[astuple(entry) for entry in share] for share in shares]
        stage.save(settings.steps - sum(left), {}, {"shares": rows, "findings": findings})

    with job.progress("collect", settings.steps, "steps", settings.steps - sum(left)) as bar:
        while open_shares := [share for share, steps in enumerate(left) if steps]:
            tasks = [
                (*common, Share(root, n, quotas[n], len(shares[n]), left[n])) for n in open_shares
            ]
            for share, found in zip(open_shares, job.pool.map(task, tasks), strict=True):
                for episode in found:
                    shares[share].append(_store(stage, share, len(shares[share]), episode))
                    keep_first(findings, episode.finding, shares[share][-1].file)
                    left[share] -= episode.steps
                    bar.update(episode.steps)
                if job.due(stage):
                    save()
    save()
    entries = [entry for share in shares for entry in share]
    EpisodeStore.write_index(stage.path, interface, entries)
    if max(entry.steps for entry in entries) == settings.patience:
        log.warning("No episode lasted beyond collect.patience: none had a positive reward in time")
    mean = sum(entry.reward for entry in entries) / len(entries)
    rewind_metrics(stage, 0)
    job.tracker.scalars("collect", settings.steps, {"episodes": len(entries), "return": mean})
    summary = {"episodes": len(entries), "real_steps": settings.steps, "findings": findings}
    summary["return"] = mean
    return [INDEX, *(entry.file for entry in entries)], summary


def _store(stage: StageFolder, share: int, number: int, episode: Collected) -> Entry:
    name = f"episodes/{share:05d}-{number:04d}.npz"
    # Not synced: after a power cut, the checksum shows which episodes to collect again.
    files.write_bytes(stage / name, episode.data, sync=False)
    facts = (episode.length, episode.steps, episode.reward, episode.terminated)
    return Entry(name, files.digest(episode.data), *facts)


def _whole(stage: StageFolder, entries: list[Entry]) -> list[Entry]:
    """The episodes of a share up to its first damaged one."""
    for number, entry in enumerate(entries):
        if files.file_digest(stage / entry.file) != entry.sha256:
            log.warning("Collecting %s again", stage / entry.file)
            return entries[:number]
    return entries
