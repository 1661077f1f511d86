"""The final test: the chosen controller beside random play, on the same held-out seeds."""

import math
from typing import Any

from wm import files
from wm.config import CollectConfig
from wm.envs.making import DEFAULT_TIME_LIMIT
from wm.pool import Shared
from wm.real.evaluate import Rival, Score, same_horizon, score_beside, uncut_by_faults
from wm.real.faults import breaches_of, faults_in
from wm.real.intervals import describe
from wm.real.policy import ControllerPolicy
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


def rivals_of(job: Job) -> dict[str, Rival]:
    """Random play and, where it explored the data, the environment's `suggested` one."""
    rivals: dict[str, Rival] = {"random": CollectConfig(policy="uniform")}
    suggests = job.config.collect.policy == "suggested"
    return rivals | {"suggested": job.config.collect} if suggests else rivals


def longest_episode(job: Job) -> int:
    """The most calls of `step` in an episode of the final test."""
    settings, interface = job.config.evaluation, job.probed or job.store.interface
    undeclared = interface.time_limit == DEFAULT_TIME_LIMIT and not job.config.env.time_limit
    limit = max(interface.time_limit, settings.time_limit * undeclared)
    return min(limit, int(settings.amount or 0)) if settings.stop_mode == "iterations" else limit


def final_test(
    job: Job,
    policy: Shared,
    stage: StageFolder | None,
    horizon: int,
    rivals: dict[str, Rival],
) -> Scores:
    """Each episode's score, for `real` and for each of the rivals."""
    settings = job.config.evaluation
    limit = {"iterations": "steps", "time": "seconds"}.get(settings.stop_mode)
    rules = job.rules(**{limit: settings.amount} if limit else {})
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
    """An episode that a fault has cut has no return, and is left out."""
    whole = {name: uncut_by_faults(rows) for name, rows in scores.items()}
    return {name: describe(score[key] for score in rows) for name, rows in whole.items()}


def tested(scores: Scores, cut_after: int, over: str = "") -> dict[str, Any]:
    """Each player's figures, with how many of its episodes were `cut` before their end. `over` says
    what played as the baseline."""
    scores = scores | {"random": scores.get("random", [])}
    summary = described(scores)
    for name, rows in scores.items():
        summary[name]["cut"] = sum(bool(score.get("unfinished")) for score in rows)
        if name in ("real", "baseline") and (whole := uncut_by_faults(rows)):
            summary[name]["length"] = sum(score["steps"] for score in whole) / len(whole)
            summary[name]["terminated"] = sum(bool(score.get("terminated")) for score in whole)
            summary[name] |= breaches_of(rows)
    if "baseline" in scores:
        pairs = zip(scores["real"], scores["baseline"], strict=True)
        leads = (own["return"] - other["return"] for own, other in pairs)
        gain = describe(lead for lead in leads if not math.isnan(lead))
        summary["gain"] = {"mean": gain["mean"], "ci95": gain["ci95"], "over": over}
    faults = faults_in(score for rows in scores.values() for score in rows)
    return summary | {"cut_after": cut_after} | faults


def log_test(job: Job, stage: StageFolder, summary: dict[str, Any]) -> None:
    values = {"dream_return": summary["dream"]["mean"]}
    if summary["real"]["episodes"]:
        values |= {f"eval_{name}": summary["real"][name] for name in ("min", "max", "mean", "std")}
        values["random_return"] = summary["random"]["mean"]
    rewind_metrics(stage, -1)
    job.tracker.scalars("evaluation", 0, values)


def evaluate(job: Job, stage: StageFolder) -> Outcome:
    snapshot = read_snapshot(job.run.path)
    decisions, repeat = compared_decisions(job), snapshot.interface.action_repeat
    policy = Shared("policy", ControllerPolicy, snapshot)
    scores = final_test(job, policy, stage, decisions * repeat, rivals_of(job))
    every = [score for rows in scores.values() for score in rows]
    decisions = same_horizon(every, decisions, repeat)
    files.write_json(stage / EPISODES, scores)

    fresh = seeds(job.config.seed, Purpose.REPORT, count=_DREAMS)
    (dreamt,) = dream_objective(job, decisions)(snapshot.parameters[None], fresh)
    summary = tested(scores, job.config.evaluation.time_limit)
    summary["dream"] = describe(dreamt) | {"steps": decisions * repeat}
    if job.config.offline:
        summary["logged"] = describe(entry.reward for entry in job.store.entries)
    summary["same_horizon"] = described(scores, "early")
    log_test(job, stage, summary)
    return [EPISODES], summary | {"findings": keep_first({}, every)}
