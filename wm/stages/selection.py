"""Choose the final controller among the saved candidates, on real validation episodes."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from wm.agent.policy import ControllerPolicy
from wm.agent.snapshot import AGENT, controller_digest
from wm.pool import Shared
from wm.rollout.real import Budget
from wm.rollout.tasks import Trial, play_trial
from wm.run import files
from wm.run.stage import StageFolder
from wm.seeds import Purpose, seeds
from wm.stages.controller import CANDIDATES
from wm.stages.dreams import compared_decisions, dream_objective
from wm.stages.findings import findings_of
from wm.stages.job import Job, Outcome, rewind_metrics
from wm.stages.real_objective import snapshot_of
from wm.stages.scores import describe
from wm.stages.search import ranks

log = logging.getLogger(__name__)

_DREAMS = 128
_LONG_DREAMS = 32


def shortlist(generations: list[int], most: int) -> list[int]:
    """Positions evenly spaced up to the last. A loaded controller, generation 0, comes on top."""
    loaded = int(generations[0] == 0)
    count = len(generations) - loaded
    taken = min(most, count)
    return [0] * loaded + [loaded + (index + 1) * count // taken - 1 for index in range(taken)]


def choose(returns: np.ndarray, has_loaded: bool) -> int:
    """The best row of `[candidates, episodes]`; of equals, the latest.

    A loaded controller is row 0. It stays unless the best leads it by more than the standard error
    of their paired returns.
    """
    best = len(returns) - 1 - int(ranks(returns.mean(1)[::-1]).argmin())
    if has_loaded and np.isfinite(returns[0]).all():
        lead = returns[best] - returns[0]
        error = lead.std(ddof=1) / len(lead) ** 0.5 if len(lead) > 1 else 0
        return best if lead.mean() > error else 0
    return best


def dream_scores(job: Job, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[P, R]` on fresh dreams: evolution's kind, and those that stand beside episodes."""
    fresh = seeds(job.config.seed, Purpose.RESCORE, 0, count=_DREAMS)
    fitness = dream_objective(job)(parameters, fresh, chunk=1)
    episodes = dream_objective(job, compared_decisions(job, job.store.interface))
    whole = episodes(parameters, fresh[:_LONG_DREAMS], chunk=1)
    return fitness, whole


def select(job: Job, stage: StageFolder) -> Outcome:
    """The dream score never picks among the candidates of an evolution, which exploits it."""
    settings, root, interface = job.config.controller, job.config.seed, job.store.interface
    episodes = settings.validation_episodes
    arrays, facts = files.read_arrays(job.run.output("controller", CANDIDATES))
    picked = shortlist(facts["generations"], settings.validation_candidates if episodes else 1)
    parameters, generations = (
        arrays["parameters"][picked],
        [facts["generations"][i] for i in picked],
    )
    snapshot = snapshot_of(job, parameters[-1])

    fitness, dreamt = dream_scores(job, parameters)
    horizon = compared_decisions(job, interface) * interface.action_repeat
    scores: list[dict[str, Any]] = []
    if episodes:
        trial = Trial(interface, Budget(), horizon)
        policy = Shared("policy", ControllerPolicy, snapshot)
        held_out = seeds(root, Purpose.SELECT, count=episodes)
        tasks = [(job.env, trial, policy, row, seed) for row in parameters for seed in held_out]
        scores = job.map_resumably(stage, play_trial, tasks)
    real, early = (
        np.array([score[key] for score in scores]).reshape(len(picked), episodes)
        for key in ("return", "early")
    )
    chosen = choose(real if episodes else fitness, has_loaded=generations[0] == 0)
    if generations[chosen] == 0:
        log.info("selection: no new controller is clearly better, so the loaded one stays")
    replace(snapshot, parameters=parameters[chosen]).write(stage / AGENT)

    returns = {"fitness": fitness, "dream": dreamt, "real": real, "real_same_horizon": early}
    candidates = [
        {"generation": number} | {name: describe(rows[row]) for name, rows in returns.items()}
        for row, number in enumerate(generations)
    ]
    rewind_metrics(stage, -1)
    if episodes:
        job.tracker.scalars("selection", 0, {"validation_return": float(real[chosen].mean())})
    return [AGENT], {
        "candidates": candidates,
        "chosen": chosen,
        "steps": horizon,
        "controller_sha256": controller_digest(parameters[chosen]),
        "real_steps": sum(score["steps"] for score in scores),
        "findings": findings_of(scores),
    }
