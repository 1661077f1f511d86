"""Step 7: score a controller on real episodes, beside random play."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from wm.config import CollectConfig
from wm.envs import Env, Policy, explorer
from wm.real.intervals import describe
from wm.real.play import Rules, play
from wm.real.policy import ControllerPolicy

Score = dict[str, Any]
Rival = CollectConfig | Policy
"""An explorer, or the baseline."""


def score(env: Env, rules: Rules, policy: Policy, seed: int, horizon: int) -> Score:
    """One episode. `early` and `rewards` cover the first `horizon` steps, as a dream does.

    One that a fault has cut has no return.
    """
    (played,) = play([env], rules, policy, [seed])
    whole = not (played.broken or played.failed)
    total = float(np.sum(played.rewards)) if whole else math.nan
    first = played.rewards[:horizon] if whole else [math.nan]
    facts = {"steps": played.steps, "cut": played.cut, "rewards": first}
    facts |= {"faults": played.faults, "failed": played.failed}
    facts["terminated"] = bool(played.terminated)
    facts["truncated"] = bool(played.truncated and not played.terminated)
    facts["unfinished"] = played.unfinished
    facts |= {"breaches": dict(played.breaches)} if played.breaches else {}
    return {"return": total, "early": float(np.sum(first))} | facts | played.notes


def score_candidate(
    env: Env, rules: Rules, agent: ControllerPolicy, parameters: np.ndarray, seed: int, horizon: int
) -> Score:
    """A broken candidate scores NaN, and so ranks last."""
    policy = agent.with_parameters(parameters)
    return score(env, replace(rules, lenient=True), policy, seed, horizon) | {"rewards": None}


def score_beside(
    env: Env, rules: Rules, agent: Policy, rivals: list[Rival], seed: int, horizon: int
) -> list[Score]:
    """The agent's score, then those of its rivals. If the clock cuts it, they get its steps."""
    own = score(env, rules, agent, seed, horizon)
    if own["cut"] and rules.seconds < math.inf:
        rules = replace(rules, steps=own["steps"], seconds=math.inf)
    codec = rules.interface.action
    policies = (explorer(x, codec, env) if isinstance(x, CollectConfig) else x for x in rivals)
    return [own, *(score(env, rules, policy, seed, horizon) for policy in policies)]


def uncut_by_faults(scores: Iterable[Score]) -> list[Score]:
    return [each for each in scores if not each.get("failed")]


def returns_of(scores: list[Score]) -> list[float]:
    """One player's. An episode that a fault has cut counts as an average one of the others."""
    usual = describe(each["return"] for each in uncut_by_faults(scores))["mean"]
    return [usual if each.get("failed") else each["return"] for each in scores]


def same_horizon(scores: list[Score], decisions: int, repeat: int) -> int:
    """The decisions that no clock cut short, up to where the environment truncated the longest
    episode. Each score's `early` becomes their return."""
    scores = uncut_by_faults(scores)
    longest = max((s["steps"] for s in scores), default=0)
    if any(s.get("truncated") and s["steps"] == longest for s in scores):
        decisions = min(decisions, math.ceil(longest / repeat))
    uncut = min([decisions, *(max(1, s["steps"] // repeat) for s in scores if s.get("cut"))])
    for each in scores:
        if (rewards := each.pop("rewards", None)) and uncut < decisions:
            each["early"] = sum(rewards[: uncut * repeat])
    return uncut
