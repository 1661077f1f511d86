"""The final test of `wm learn`: within the budget, and beside the random play of the prefill."""

import logging
import math
from functools import partial
from itertools import groupby

import numpy as np
import torch

from wm import files
from wm.agent.derive import short_test_steps
from wm.agent.starts import Starts
from wm.config import Config
from wm.data.episodes import Entry
from wm.data.sequences import encode
from wm.envs import Interface
from wm.pool import Shared
from wm.real.evaluate import Score, describe, same_horizon, score
from wm.real.policy import ControllerPolicy, Snapshot
from wm.run.findings import keep_first
from wm.run.folder import Run
from wm.run.job import Job, Outcome
from wm.run.learn.keys import recipe_of
from wm.run.learn.snapshots import agent_of
from wm.run.lineage import settings_of
from wm.run.loop.rounds import run_once
from wm.run.objectives import compared_decisions
from wm.run.snapshots import AGENT, read_snapshot
from wm.run.stage import StageFolder
from wm.run.stages import evaluation
from wm.seeds import Purpose, generator, seeds

log = logging.getLogger(__name__)

_TESTS = "tests"
"""In the loop's stage, which outlives a test: a folder for each test that the run has had."""
_DREAMS = 100


def reserved_steps(config: Config, interface: Interface) -> int:
    """Those of the budget that are kept for the test."""
    recipe, budget = recipe_of(config), config.loop.max_steps or 0
    most = config.evaluation.count * interface.time_limit
    if recipe.long_test:
        return min(most, int(recipe.test_share * budget))
    return min(most, short_test_steps(interface, recipe, budget))


def steps_of_tests(run: Run) -> int:
    records = (StageFolder(path).finished() for path in (run / "loop" / _TESTS).glob("*"))
    return sum(record.summary["real_steps"] for record in records if record)


def announce(job: Job) -> None:
    """Say beforehand what a test of the user's own length may cost."""
    config, count = job.config, job.config.evaluation.count
    if job.probed and recipe_of(config).long_test and not job.run.summary("evaluation"):
        most = count * evaluation.longest_episode(job)
        if (beyond := most - reserved_steps(config, job.probed)) > 0:
            text = "The test of %d episodes may take %s real steps, %s of them beyond the budget"
            log.warning(text, count, f"{most:,}", f"{beyond:,}")


def evaluate(job: Job, stage: StageFolder) -> Outcome:
    """An agent that has met this test before does not play again."""
    snapshot = read_snapshot(job.run.path)
    terms = [
        files.file_digest(job.run.output("selection", AGENT)),
        settings_of(job.config, stage.name),
    ]
    test = StageFolder(job.run / "loop" / _TESTS / files.digest(terms)[:12], stage.name)
    played = run_once(test, partial(_play, job, snapshot))
    real, horizon = played["scores"], played["cut_after"]
    scores = {"real": real, "random": _random_play(job, horizon, real)}
    repeat, every = snapshot.interface.action_repeat, [*real, *scores["random"]]
    decisions = same_horizon(every, min(compared_decisions(job), -(-horizon // repeat)), repeat)
    files.write_json(stage / evaluation.EPISODES, scores)
    summary = evaluation.tested(scores, horizon) | {"method": "agent"}
    summary["short_test"] = not recipe_of(job.config).long_test
    summary["same_horizon"] = evaluation.described(scores, "early")
    summary["dream"] = _dreamt(job, snapshot, decisions) | {"steps": decisions * repeat}
    if job.config.offline:
        summary["logged"] = describe(entry.reward for entry in job.store.entries)
    evaluation.log_test(job, stage, summary)
    met = {"real_steps": steps_of_tests(job.run), "findings": keep_first({}, real)}
    return [evaluation.EPISODES], summary | met


def _play(job: Job, snapshot: Snapshot, stage: StageFolder) -> Outcome:
    policy, early = Shared("policy", ControllerPolicy, snapshot), _early_steps(job)
    if recipe_of(job.config).long_test or job.config.offline:
        played = scores = evaluation.final_test(job, policy, stage, early, {})["real"]
        horizon = evaluation.longest_episode(job)
    else:
        spent = sum(job.run.summary(name)["real_steps"] for name in ("collect", "loop"))
        left = (job.config.loop.max_steps or 0) - spent - steps_of_tests(job.run)
        steps = max(0, min(reserved_steps(job.config, snapshot.interface), left))
        horizon, repeat = snapshot.interface.time_limit, snapshot.interface.action_repeat
        if steps < horizon:
            horizon = max(1, steps - steps % repeat or steps)
        played = _within(job, policy, stage, steps, horizon)
        # One that the last steps did not suffice for cannot stand beside the others.
        scores = [x for x in played if _ended(x) or x["failed"] or x["steps"] == horizon]
        scores = [
            x | {"unfinished": x["unfinished"] or not (_ended(x) or x["failed"])} for x in scores
        ]
    steps = sum(each["steps"] for each in played)
    return [], {"scores": scores, "cut_after": horizon, "real_steps": steps}


def _early_steps(job: Job) -> int:
    return compared_decisions(job) * job.store.interface.action_repeat


def _ended(score: Score) -> bool:
    return bool(score["terminated"] or score["truncated"])


def _within(job: Job, policy: Shared, stage: StageFolder, steps: int, horizon: int) -> list[Score]:
    """Episodes of at most `horizon` steps, for as long as those left would do for the longest yet.

    All that surely fit are played side by side, so the workers change nothing.
    """
    held_out = seeds(job.config.seed, Purpose.TEST, count=job.config.evaluation.count)
    saved = stage.restore()
    scores: list[Score] = saved[1] if saved else []
    while len(scores) < len(held_out):
        left = steps - sum(each["steps"] for each in scores)
        if left < max((each["steps"] for each in scores), default=1):
            break
        rules, upcoming = job.rules(steps=min(left, horizon)), held_out[len(scores) :]
        tasks = [(job.env, rules, policy, seed, _early_steps(job)) for seed in upcoming]
        for played in job.pool.map(score, tasks[: max(1, left // horizon)]):
            scores.append(played)
            stage.save(len(scores), {}, scores)
    return scores


def _random_play(job: Job, horizon: int, real: list[Score]) -> list[Score]:
    """The prefill's episodes, as far as they can stand beside a test that cuts after `horizon`."""
    store, limit = job.store, job.store.interface.time_limit
    if not any(each["steps"] > limit for each in real):
        horizon = min(horizon, limit)
    own = [x for x in store.entries if not store.rounds[x.file] and "/data" not in x.file]
    scores = []
    for _, group in groupby(own, lambda entry: entry.file.split("-")[0]):
        shard = list(group)
        for entry in shard:
            # We cut a shard's last episode, and any that reaches the limit or tires our patience.
            cut = entry is shard[-1] or entry.steps >= limit or job.config.collect.patience
            if not entry.faults and (entry.terminated or not cut or entry.steps >= horizon):
                scores.append(_scored(job, entry, horizon))
    return scores


def _scored(job: Job, entry: Entry, horizon: int) -> Score:
    interface = job.store.interface
    decisions = math.ceil(horizon / interface.action_repeat)
    rewards = job.store.read(entry).rewards[:decisions]
    early = float(rewards[: compared_decisions(job)].sum())
    facts = {"steps": min(entry.steps, horizon), "unfinished": entry.steps > horizon}
    return {"return": float(rewards.sum()), "early": early} | facts


def _dreamt(job: Job, snapshot: Snapshot, decisions: int) -> dict[str, float]:
    """The agent's return in whole dreams, from where the stored episodes began."""
    agent = agent_of(snapshot, recipe_of(job.config), torch.device("cpu"))
    entries = job.store.entries[:: -(-len(job.store.entries) // _DREAMS)]
    firsts = [{k: x[0].copy() for k, x in job.store.read(e).observations.items()} for e in entries]
    seen = {name: np.stack([each[name] for each in firsts]) for name in firsts[0]}
    mean, std = map(torch.from_numpy, encode(agent.encoder, seen))
    starts = Starts(mean, std, agent.model.blank(len(mean)))
    rng = generator(job.config.seed, Purpose.REPORT)
    return describe(agent.dreamt_returns(starts, _DREAMS, decisions, rng))
