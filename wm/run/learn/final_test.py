"""The final test of `wm learn`: within the budget, and beside the random play of the prefill."""

import logging
import math
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from wm import files
from wm.agent.derive import short_test_steps
from wm.compute.devices import using_threads
from wm.config import Config
from wm.data.episodes import Entry
from wm.data.sequences import encode
from wm.envs import Interface, Policy
from wm.envs.menu import Actions
from wm.logs.sources import IN_MEMORY
from wm.plant.caution import clone_in
from wm.pool import Shared
from wm.real.evaluate import Rival, Score, same_horizon, score_beside
from wm.real.faults import breaches_of
from wm.real.intervals import describe
from wm.real.policy import ControllerPolicy, Snapshot, Translated
from wm.run.findings import keep_first
from wm.run.folder import Run
from wm.run.job import Job, Outcome
from wm.run.learn.batches import batches_of
from wm.run.learn.judgement import judge
from wm.run.learn.keys import recipe_of
from wm.run.learn.plant import baseline_in
from wm.run.learn.snapshots import agent_of
from wm.run.lineage import settings_of
from wm.run.loop.rounds import run_once
from wm.run.objectives import compared_decisions, compared_steps
from wm.run.snapshots import AGENT, read_snapshot
from wm.run.stage import StageFolder
from wm.run.stages import evaluation
from wm.seeds import Purpose, generator, seeds

log = logging.getLogger(__name__)

_TESTS = "tests"
"""In the loop's stage, which outlives a test: a folder for each test that the run has had."""
_DREAMS = 100


def _players(config: Config) -> int:
    """Where no random play has gone before, the baseline meets the test's episodes too."""
    return 1 + config.plant.guarded


def baseline_for_a_test(
    config: Config, snapshot: Snapshot, action: Actions, given: Any
) -> tuple[Policy, str]:
    """It acts in the environment's own `action`, which may be wider than the logs'. The name says
    what stands in for one that cannot be called."""
    lost = config.plant.baseline == IN_MEMORY and given is None
    if not lost and (
        named := baseline_in(config, replace(snapshot.interface, action=action), given)
    ):
        return named, "the baseline" if config.plant.baseline else "a constant action"
    if lost:
        log.warning(
            "The baseline was a Python object. Its clone stands in, unless you give it again"
        )
    name = "the baseline's clone" if lost else "the clone of the logs' controller"
    return Translated(clone_in(snapshot), snapshot.interface.action, action), name


def reserved_steps(config: Config, interface: Interface) -> int:
    """Those of the budget that are kept for the test."""
    recipe, budget = recipe_of(config), config.loop.max_steps or 0
    most = _players(config) * config.evaluation.count * interface.time_limit
    if recipe.long_test:
        return min(most, int(recipe.test_share * budget))
    return min(most, short_test_steps(interface, recipe, budget))


def steps_of_tests(run: Run, but: StageFolder | None = None) -> int:
    """Of one that was interrupted, those in its checkpoint."""
    steps = 0
    for test in map(StageFolder, (run / "loop" / _TESTS).glob("*")):
        if but and test.path == but.path:
            continue
        if record := test.finished():
            steps += record.summary["real_steps"]
        elif saved := test.restore():
            steps += sum(score["steps"] for match in saved[1] for score in match)
    return steps


def announce(job: Job) -> None:
    """Say beforehand what a test of the user's own length may cost."""
    config, count = job.config, job.config.evaluation.count
    if job.probed and recipe_of(config).long_test and not job.run.summary("evaluation"):
        most = _players(config) * count * evaluation.longest_episode(job)
        if (beyond := most - reserved_steps(config, job.probed)) > 0:
            text = "The test of %d episodes may take %s real steps, %s of them beyond the budget"
            log.warning(text, count, f"{most:,}", f"{beyond:,}")


@using_threads(1)
def evaluate(job: Job, stage: StageFolder) -> Outcome:
    """An agent that has met this test before does not play again."""
    snapshot = read_snapshot(job.run.path)
    agent = files.file_digest(job.run.output("selection", AGENT))
    terms = [agent, settings_of(job.config, stage.name)]
    test = StageFolder(job.run / "loop" / _TESTS / files.digest(terms)[:12], stage.name)
    played = run_once(test, partial(_play, job, snapshot))
    real, horizon = played["scores"], played["cut_after"]
    scores = {"real": real, "random": _random_play(job, horizon, real)}
    if job.config.plant.guarded and not job.config.offline:
        scores |= {"random": [], "baseline": played["baseline"]}
    every = [score for rows in scores.values() for score in rows]
    repeat = snapshot.interface.action_repeat
    decisions = min(compared_decisions(job), math.ceil(horizon / repeat))
    decisions = same_horizon(every, decisions, repeat)
    files.write_json(stage / evaluation.EPISODES, scores)
    summary = evaluation.tested(scores, horizon, played.get("over", "")) | {"method": "agent"}
    summary["short_test"] = not recipe_of(job.config).long_test
    summary["same_horizon"] = evaluation.described(scores, "early")
    summary["dream"] = _dreamt(job, snapshot, decisions) | {"steps": decisions * repeat}
    if job.config.offline:
        summary["logged"] = describe(entry.reward for entry in job.store.entries)
    evaluation.log_test(job, stage, summary)
    met = {"real_steps": steps_of_tests(job.run), "findings": keep_first({}, real)}
    outputs, judged = judge(job, snapshot, stage) if snapshot.validators else ([], {})
    summary |= judged | batches_of(job) | breaches_of(every)
    return [evaluation.EPISODES, *outputs], summary | met


def _play(job: Job, snapshot: Snapshot, stage: StageFolder) -> Outcome:
    policy = Shared("policy", ControllerPolicy, snapshot)
    rivals: dict[str, Rival] = {}
    over = ""
    if job.config.plant.guarded:
        action = snapshot.interface.action
        rivals["baseline"], over = baseline_for_a_test(job.config, snapshot, action, job.baseline)
    if recipe_of(job.config).long_test or job.config.offline:
        horizon = evaluation.longest_episode(job)
        scores = evaluation.final_test(job, policy, stage, compared_steps(job), rivals)
    else:
        steps = _steps_for_a_short_test(job, stage)
        horizon = _horizon(snapshot.interface, steps // _players(job.config))
        matches = _within(job, policy, list(rivals.values()), stage, steps, horizon)
        # One that the last steps did not suffice for counts as cut. Were it left out, the test
        # would favour short episodes.
        for score in (score for match in matches for score in match):
            score["unfinished"] |= not _ended(score)
        scores = {name: [x[n] for x in matches] for n, name in enumerate(["real", *rivals])}
    steps = sum(score["steps"] for rows in scores.values() for score in rows)
    facts = {"cut_after": horizon, "real_steps": steps, "over": over}
    return [], {"scores": scores.pop("real")} | facts | scores


def _steps_for_a_short_test(job: Job, stage: StageFolder) -> int:
    spent = sum(job.run.summary(name)["real_steps"] for name in ("collect", "loop"))
    left = (job.config.loop.max_steps or 0) - spent - steps_of_tests(job.run, but=stage)
    return max(0, min(reserved_steps(job.config, job.store.interface), left))


def _horizon(interface: Interface, steps: int) -> int:
    """The time limit, or as many whole decisions as `steps` allow."""
    if steps >= interface.time_limit:
        return interface.time_limit
    return steps - steps % interface.action_repeat or max(1, steps)


def _ended(score: Score) -> bool:
    return bool(score["terminated"] or score["truncated"] or score["failed"])


def _within(
    job: Job, policy: Shared, rivals: list[Rival], stage: StageFolder, steps: int, horizon: int
) -> list[list[Score]]:
    """Episodes of at most `horizon` steps, for as long as those left would do for the longest yet.

    All that surely fit are played side by side, so the workers change nothing.
    """
    held_out = seeds(job.config.seed, Purpose.TEST, count=job.config.evaluation.count)
    early = compared_steps(job)
    saved = stage.restore()
    matches: list[list[Score]] = saved[1] if saved else []
    while upcoming := held_out[len(matches) :]:
        lengths = [score["steps"] for match in matches for score in match]
        left = (steps - sum(lengths)) // (1 + len(rivals))
        if left < max(lengths, default=1):
            break
        rules = job.rules(steps=min(left, horizon))
        fitting = upcoming[: max(1, left // horizon)]
        tasks: list[Any] = [(job.env, rules, policy, rivals, seed, early) for seed in fitting]
        for match in job.pool.map(score_beside, tasks):
            matches.append(match)
            stage.save(len(matches), {}, matches)
            job.watches[stage.name].see_score(match[0])
    return matches


def _random_play(job: Job, horizon: int, real: list[Score]) -> list[Score]:
    """The prefill's episodes, as far as they can stand beside a test that cuts after `horizon`."""
    store, limit = job.store, job.store.interface.time_limit
    if not any(each["steps"] > limit for each in real):
        horizon = min(horizon, limit)
    own = [x for x in store.entries if not store.rounds[x.file] and "/data" not in x.file]
    # An environment that ends its episodes at the horizon has not had them cut there.
    ends_there = any(x["steps"] == horizon and not x["unfinished"] for x in real)
    scores = []
    for _, group in groupby(own, lambda entry: entry.file.split("-")[0]):
        shard = list(group)
        for entry in shard:
            # We cut a shard's last episode, and any that reaches the limit or tires our patience.
            cut = entry is shard[-1] or entry.steps >= limit or job.config.collect.patience
            if not entry.faults and (entry.terminated or not cut or entry.steps >= horizon):
                scores.append(_scored(job, entry, horizon, ends_there or not cut))
    return scores


def _scored(job: Job, entry: Entry, horizon: int, whole: bool) -> Score:
    interface = job.store.interface
    decisions = math.ceil(horizon / interface.action_repeat)
    rewards = job.store.read(entry).rewards[:decisions]
    early = float(rewards[: compared_decisions(job)].sum())
    ends_at_the_horizon = whole or entry.terminated or horizon == interface.time_limit
    unfinished = entry.steps > horizon or (entry.steps == horizon and not ends_at_the_horizon)
    facts = {"steps": min(entry.steps, horizon), "unfinished": unfinished}
    return {"return": float(rewards.sum()), "early": early} | facts


def _dreamt(job: Job, snapshot: Snapshot, decisions: int) -> dict[str, float]:
    """The agent's return in whole dreams, from where the stored episodes began."""
    agent = agent_of(snapshot, recipe_of(job.config), torch.device("cpu"), job.plant)
    entries = job.store.entries[:: -(-len(job.store.entries) // _DREAMS)]
    firsts = [{k: x[0].copy() for k, x in job.store.read(e).observations.items()} for e in entries]
    seen = {name: np.stack([each[name] for each in firsts]) for name in firsts[0]}
    mean, _ = encode(agent.encoder, seen)
    rng = generator(job.config.seed, Purpose.REPORT)
    z, parameters = torch.tensor(rng.choice(mean, _DREAMS)), torch.tensor(snapshot.parameters)
    return describe(agent.dreamt_returns(z, decisions, rng, parameters).double().numpy())
