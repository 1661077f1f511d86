"""What really happened in each batch of logs. A later one shows what a deployment gained."""

import math
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np

from wm.data.episodes import Episode
from wm.envs.plant import action_names
from wm.logs.encoding import with_columns
from wm.plant.views import in_users_units
from wm.real.intervals import describe, student
from wm.run.job import Job


def batches_of(job: Job) -> dict[str, Any]:
    """For the results. Rewards and gains are for each step, as episodes may differ in length."""
    entries, batches = iter(job.store.entries), []
    for batch in job.run.summary("collect").get("batches", []):
        episodes = map(job.store.read, islice(entries, batch["episodes"]))
        batches.append(batch | _figures(list(episodes), job))
    for batch in batches[1:]:
        own, first = batch["reward"], batches[0]["reward"]
        lead = own["mean"] - first["mean"]
        half = math.hypot(*(x["ci95"][1] - x["mean"] for x in (own, first)))
        batch["gain"] = {"mean": lead, "ci95": [lead - half, lead + half]}
    return {"batches": batches} if batches else {}


def _figures(episodes: list[Episode], job: Job) -> dict[str, Any]:
    interface = with_columns(job.store.interface, job.config.data)
    lengths = np.array([len(each.rewards) for each in episodes])
    returns = np.array([each.rewards.sum() for each in episodes])
    mean, count = returns.sum() / lengths.sum(), len(episodes)
    deviation = describe((returns - mean * lengths) / lengths.mean())["std"]
    half = student(count - 1) * deviation / math.sqrt(count) if count > 1 else math.nan
    moves = (np.diff(in_users_units(each.actions, interface), axis=0) for each in episodes)
    travel = sum(np.abs(own).sum(0) for own in moves) / np.maximum(1, (lengths - 1).sum())
    breaches: Counter[str] = Counter()
    for limit in job.plant.limits:
        margins = (limit.margin(each.observations["vector"][1:]) for each in episodes)
        breaches[str(limit)] = sum(int((own < 0).sum()) for own in margins)
    return {
        "steps": int(lengths.sum()),
        "terminated": sum(each.terminated for each in episodes),
        "reward": {"mean": float(mean), "ci95": [float(mean - half), float(mean + half)]},
        "travel": dict(zip(action_names(interface), np.ravel(travel).tolist(), strict=True)),
        "breaches": dict(+breaches),
    }
