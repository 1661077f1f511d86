"""Choose the final agent: among an evolution's candidates, or among a loop's snapshots."""

import logging
import math
from typing import Any

import numpy as np

from wm import files
from wm.pool import Shared
from wm.real.evaluate import Score, returns_of, score_candidate, uncut_by_faults
from wm.real.faults import faults_in
from wm.real.intervals import describe
from wm.real.policy import ControllerPolicy, Snapshot
from wm.real.select import choose, shortlist
from wm.run.findings import keep_first
from wm.run.job import Job, Outcome, rewind_metrics
from wm.run.objectives import compared_decisions, compared_steps, dream_objective
from wm.run.snapshots import AGENT, controller_digest, round_snapshot, write_snapshot
from wm.run.stage import StageFolder
from wm.run.stages.training import CANDIDATES
from wm.seeds import Purpose, seeds

log = logging.getLogger(__name__)

_DREAMS = 128
_LONG_DREAMS = 32
_SHOWN = ("generation", "fitness", "dream", "real", "real_same_horizon")


def dream_scores(job: Job, parameters: np.ndarray, whole: int) -> tuple[Any, Any]:
    """Returns `[P, R]` on fresh dreams: evolution's kind and, for the first `whole`, episodes."""
    fresh = seeds(job.config.seed, Purpose.RESCORE, 0, count=_DREAMS)
    fitness = dream_objective(job)(parameters, fresh, few=True)
    if not whole:
        return fitness, fitness[:, :0]
    episodes = dream_objective(job, compared_decisions(job))
    return fitness, episodes(parameters[:whole], fresh[:_LONG_DREAMS], few=True)


def validate(
    job: Job,
    stage: StageFolder,
    policy: Shared,
    entrants: list[Any],
    held_out: list[int],
    most_steps: float = math.inf,
) -> tuple[list[dict[str, Any]], list[Score]]:
    """Each pair of an environment and parameters meets the same seeds: its figures, all scores."""
    rules, steps, count = job.rules(steps=most_steps), compared_steps(job), len(held_out)
    tasks = [(env, rules, policy, row, seed, steps) for env, row in entrants for seed in held_out]
    scores, figures = job.map_resumably(stage, score_candidate, tasks) if tasks else [], []
    for number in range(len(entrants)):
        own = scores[number * count : (number + 1) * count]
        whole = uncut_by_faults(own)
        real, early = (describe(score[key] for score in whole) for key in ("return", "early"))
        figures.append({"returns": returns_of(own), "real": real, "real_same_horizon": early})
    return figures, scores


def _of_the_evolution(job: Job, stage: StageFolder) -> tuple[Snapshot, dict[str, Any]]:
    settings, episodes = job.config.controller, job.config.controller.validation_episodes
    arrays, facts = files.read_arrays(job.run.output("controller", CANDIDATES))
    picked = shortlist(facts["generations"], settings.validation_candidates if episodes else 1)
    parameters = arrays["parameters"][picked]
    generations = [facts["generations"][position] for position in picked]
    fitness, dreamt = dream_scores(job, parameters, len(parameters))
    policy = Shared("policy", ControllerPolicy, job.snapshot(parameters[-1]))
    held_out = seeds(job.config.seed, Purpose.SELECT, count=episodes)
    rows, scores = validate(job, stage, policy, [(job.env, row) for row in parameters], held_out)
    for row, number, short, long in zip(rows, generations, fitness, dreamt, strict=True):
        row |= {"generation": number, "fitness": describe(short), "dream": describe(long)}
    real = np.array([row["returns"] for row in rows])
    chosen = choose(real if episodes else fitness, first_stays=generations[0] == 0)
    if generations[chosen] == 0:
        log.info("selection: no new controller is clearly better, so the loaded one stays")
    met = {"real_steps": sum(s["steps"] for s in scores), "findings": keep_first({}, scores)}
    met |= faults_in(scores)
    return job.snapshot(parameters[chosen]), {"candidates": rows, "chosen": chosen} | met


def select(job: Job, stage: StageFolder) -> Outcome:
    """A loop has validated and chosen as it went, with the same two functions."""
    if loop := job.run.summary("loop"):
        summary = {"candidates": loop["rounds"], "chosen": loop["chosen"]}
        snapshot = round_snapshot(job.run, loop["rounds"][loop["chosen"]])
    else:
        snapshot, summary = _of_the_evolution(job, stage)
    write_snapshot(stage / AGENT, snapshot)
    rewind_metrics(stage, -1)
    best = files.finite(summary["candidates"][summary["chosen"]]["real"]["mean"])
    if best is not None:
        job.tracker.scalars("selection", 0, {"validation_return": best})
    summary["candidates"] = [{key: row[key] for key in _SHOWN} for row in summary["candidates"]]
    digest = controller_digest(snapshot.parameters)
    return [AGENT], summary | {"steps": compared_steps(job), "controller_sha256": digest}
