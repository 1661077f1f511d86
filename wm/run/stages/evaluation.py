"""The final test: the chosen controller beside random play, on the same held-out seeds."""

from typing import Any

from wm import files
from wm.paper import assembly
from wm.config import CollectConfig
from wm.envs.making import DEFAULT_TIME_LIMIT
from wm.real.evaluate import Score, describe, same_horizon, score_beside
from wm.pool import Shared
from wm.run.findings import keep_first
from wm.run.job import Job, Outcome, rewind_metrics
from wm.run.objectives import compared_decisions, dream_objective
from wm.run.snapshots import read_snapshot
from wm.run.stage import StageFolder
from wm.run.workers import environment
from wm.seeds import Purpose, seeds

EPISODES = "episodes.json"
_DREAMS = 100
_ENDLESS = 3
"""If so many episodes outlast a generous limit, the task has no end, and more would take hours."""

Scores = dict[str, list[Score]]


def final_test(job: Job, policy: Shared, stage: StageFolder | None, horizon: int) -> Scores:
    """Each episode's score for `real`, `random` and, where it explored the data, `suggested`."""
    settings = job.config.evaluation
    limit = {"iterations": "steps", "time": "seconds"}.get(settings.stop_mode)
    rules = job.rules(**{limit: settings.amount} if limit else {})
    rivals = {"random": CollectConfig(policy="uniform")}
    if job.config.collect.policy == "suggested":
        rivals["suggested"] = job.config.collect
    held_out = seeds(job.config.seed, Purpose.TEST, count=settings.count)
    env, usual = job.env, settings.time_limit == DEFAULT_TIME_LIMIT
    env = env if usual else environment(job.config.env, "env", settings.time_limit)
    tasks = [(env, rules, policy, list(rivals.values()), seed, horizon) for seed in held_out]
    first = tasks[:_ENDLESS] if settings.time_limit > DEFAULT_TIME_LIMIT else tasks
    matches = job.map_resumably(stage, score_beside, first) if tasks else []
    if len(matches) < len(tasks) and not all(own.get("unfinished") for own, *_ in matches):
        matches = job.map_resumably(stage, score_beside, tasks, matches)
    return {name: [each[n] for each in matches] for n, name in enumerate(["real", *rivals])}


def described(scores: Scores, key: str = "return") -> dict[str, Any]:
    return {name: describe(score[key] for score in rows) for name, rows in scores.items()}


def tested(scores: Scores, job: Job) -> dict[str, Any]:
    """Each player's figures, with how many of its episodes were `cut` for want of a time limit."""
    summary = described(scores)
    for name, rows in scores.items():
        summary[name]["cut"] = sum(bool(score.get("unfinished")) for score in rows)
    return summary | {"cut_after": job.config.evaluation.time_limit}


def evaluate(job: Job, stage: StageFolder) -> Outcome:
    snapshot = read_snapshot(job.run.path)
    decisions, repeat = compared_decisions(job), snapshot.interface.action_repeat
    scores = final_test(job, Shared("policy", assembly.policy, snapshot), stage, decisions * repeat)
    every = [score for rows in scores.values() for score in rows]
    decisions = same_horizon(every, decisions, repeat)
    files.write_json(stage / EPISODES, scores)

    fresh = seeds(job.config.seed, Purpose.REPORT, count=_DREAMS)
    (dreamt,) = dream_objective(job, decisions)(snapshot.parameters[None], fresh)
    summary = tested(scores, job) | {"dream": describe(dreamt) | {"steps": decisions * repeat}}
    if job.config.offline:
        summary["logged"] = describe(entry.reward for entry in job.store.entries)
    summary["same_horizon"] = described(scores, "early")

    values = {"dream_return": summary["dream"]["mean"]}
    if scores["real"]:
        values |= {f"eval_{name}": summary["real"][name] for name in ("min", "max", "mean", "std")}
        values["random_return"] = summary["random"]["mean"]
    rewind_metrics(stage, -1)
    job.tracker.scalars("evaluation", 0, values)
    return [EPISODES], summary | {"findings": keep_first({}, every)}
