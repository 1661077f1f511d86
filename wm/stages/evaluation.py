"""The final test: the chosen controller beside random play, on the same held-out seeds."""

from typing import Any

from wm.agent.policy import ControllerPolicy
from wm.agent.snapshot import Snapshot
from wm.config.schema import CollectConfig, EvaluationConfig
from wm.pool import Shared
from wm.rollout.real import Budget
from wm.rollout.tasks import Trial, play_match
from wm.run import files
from wm.run.stage import StageFolder
from wm.seeds import Purpose, seeds
from wm.stages.dreams import compared_decisions, dream_objective
from wm.stages.findings import findings_of
from wm.stages.job import Job, Outcome, rewind_metrics
from wm.stages.scores import describe

EPISODES = "episodes.json"
_DREAMS = 100

Scores = dict[str, list[dict[str, Any]]]


def _budget(settings: EvaluationConfig) -> Budget:
    if settings.stop_mode == "episodes" or settings.amount is None:
        return Budget()
    if settings.stop_mode == "time":
        return Budget(seconds=settings.amount)
    return Budget(steps=settings.amount)


def final_test(job: Job, snapshot: Snapshot, stage: StageFolder | None) -> Scores:
    """Each episode's score for `real`, `random` and, where it explored the data, `suggested`."""
    interface, settings = snapshot.interface, job.config.evaluation
    horizon = compared_decisions(job, interface) * interface.action_repeat
    trial = Trial(interface, _budget(settings), horizon, keep_rewards=settings.stop_mode == "time")
    controller = (Shared("policy", ControllerPolicy, snapshot), snapshot.parameters)
    rivals = {"random": CollectConfig(policy="uniform")}
    if job.config.collect.policy == "suggested":
        rivals["suggested"] = job.config.collect
    held_out = seeds(job.config.seed, Purpose.TEST, count=settings.count)
    tasks = [(job.env, trial, *controller, list(rivals.values()), seed) for seed in held_out]
    matches = job.map_resumably(stage, play_match, tasks) if tasks else []
    return {name: [each[n] for each in matches] for n, name in enumerate(["real", *rivals])}


def _shorten_horizon(scores: Scores, decisions: int, repeat: int) -> int:
    """The decisions that no clock has cut from any episode. `early` becomes their return."""
    every = [score for rows in scores.values() for score in rows if "rewards" in score]
    decisions = min([decisions, *(max(1, s["steps"] // repeat) for s in every if s["cut"])])
    for score in every:
        score["early"] = sum(score.pop("rewards")[: decisions * repeat])
    return decisions


def described(scores: Scores, key: str = "return") -> dict[str, Any]:
    return {name: describe(score[key] for score in rows) for name, rows in scores.items()}


def evaluate(job: Job, stage: StageFolder) -> Outcome:
    snapshot = Snapshot.read(job.run.path)
    scores = final_test(job, snapshot, stage)
    repeat = snapshot.interface.action_repeat
    decisions = _shorten_horizon(scores, compared_decisions(job, snapshot.interface), repeat)
    files.write_json(stage / EPISODES, scores)

    fresh = seeds(job.config.seed, Purpose.REPORT, count=_DREAMS)
    (dreamt,) = dream_objective(job, decisions)(snapshot.parameters[None], fresh)
    summary = described(scores) | {"dream": describe(dreamt) | {"steps": decisions * repeat}}
    summary["same_horizon"] = described(scores, "early")

    values = {"dream_return": summary["dream"]["mean"]}
    if scores["real"]:
        values |= {f"eval_{name}": summary["real"][name] for name in ("min", "max", "mean", "std")}
        values["random_return"] = summary["random"]["mean"]
    rewind_metrics(stage, -1)
    job.tracker.scalars("evaluation", 0, values)
    found = findings_of(score for rows in scores.values() for score in rows)
    return [EPISODES], summary | {"findings": found}
