"""Test a run's agent again, without changing the run."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wm import files
from wm.config import layer_of_values, stack, validate
from wm.config.schema import EvaluationConfig
from wm.envs import Interface
from wm.envs.menu import whole_of
from wm.envs.observations import Part
from wm.errors import BadInput
from wm.pool import Shared
from wm.real.policy import ControllerPolicy, Translated
from wm.run.clip import check_clip_name, film
from wm.run.folder import Run
from wm.run.job import Job
from wm.run.learn.final_test import baseline_for_a_test
from wm.run.learn.plant import plant_in
from wm.run.provenance import module_folders
from wm.run.results import Results
from wm.run.snapshots import read_snapshot
from wm.run.stages.evaluation import final_test, longest_episode, rivals_of, tested
from wm.run.verdict import with_verdict
from wm.run.workers import probe, worker_pool
from wm.run.world import World
from wm.seeds import Purpose, seed
from wm.tools.objects import plant_layer
from wm.tracking.base import Trackers

log = logging.getLogger(__name__)

_CLIP_STEPS = 1000


def _checked(real: Interface, logged: Interface) -> Interface:
    """A table's columns are the numbers of the environment's observation, in their order."""
    own, theirs = (whole_of(each.action) for each in (logged, real))
    seen = logged.observation
    for name, words in logged.words:
        numbered = ", ".join(f"{word}={place}" for place, word in enumerate(words))
        how = "as a number" if name in logged.action_columns else "one-hot"
        log.warning("'%s' must be %s in the environment, in the order %s", name, how, numbered)
    if own.size != theirs.size:
        raise BadInput(
            f"{real.env_id} takes {theirs.size} action number(s); the logs had {own.size}"
        )
    (low, high), (least, most) = own.bounds[:2], theirs.bounds[:2]
    if (np.maximum(least - low, high - most) > 0.01 * (most - least)).any():
        log.warning("The controller acts in %s, and is clipped to %s", own, theirs)
    if real.observation.layout == seen.layout:
        return replace(real, observation=seen, action=theirs)
    counts = [sum(part.numbers for part in each.parts) for each in (real.observation, seen)]
    if counts[0] != counts[1] or seen.size or real.observation.size:
        raise BadInput(f"{real.env_id} shows {counts[0]} number(s); the logs had {counts[1]}")
    parts = (Part(part.path, "vector", (part.numbers,)) for part in real.observation.parts)
    return replace(real, observation=replace(seen, parts=tuple(parts)), action=theirs)


def retest(
    run: Run,
    env_id: str,
    episodes: int | None,
    root_seed: int | None,
    video: Path | None,
    debug: bool,
    baseline: Any = None,
) -> Results:
    if video:
        check_clip_name(video)
    snapshot, stored = read_snapshot(run.path), run.config()
    if env_id == "none":
        raise BadInput(f"{run.path} learned from logs; name an environment to test on with --env")
    count = stored.evaluation.count or EvaluationConfig().count
    values: dict[str, object] = {"evaluation.episodes": count if episodes is None else episodes}
    values["seed"] = stored.seed if root_seed is None else root_seed
    values["env.id"] = env_id
    values["ray"] = None  # The cluster of the training may be long gone.
    layer = stack([run.layer(), layer_of_values(values, "evaluate")])
    if stored.evaluation.stop_mode == "episodes":
        layer.pop(("evaluation", "amount"), None)
    planted, baseline = plant_layer({"baseline": baseline})
    config = validate(layer | planted)
    logged = snapshot.interface
    with worker_pool(config, [Path.cwd(), *module_folders(run)], debug) as pool:
        interface = probe(config, pool, None if stored.offline else snapshot.interface)
        policy = Shared("policy", ControllerPolicy, snapshot)
        if stored.offline:
            interface = _checked(interface, logged)
            policy = Shared("policy", Translated, snapshot, logged.action, interface.action)
        job = Job(run, config, pool, torch.device("cpu"), Trackers(), World(run), interface)
        rivals, count = rivals_of(job), config.evaluation.count
        job.plant = plant_in(config, logged)
        if stored.offline:  # Its units are the logs', and the agent keeps to it by itself.
            job.plant = replace(job.plant, max_change=())
        over = "random play"
        if config.plant.guarded:
            own, over = baseline_for_a_test(config, snapshot, interface.action, baseline)
            rivals = {"baseline": own}
        most = count * (1 + len(rivals)) * longest_episode(job) + _CLIP_STEPS * bool(video)
        text = "%d episodes of the controller, and as many of %s, take up to %s real steps"
        log.info(text, count, over, f"{most:,}")
        steps = _film(job, policy, video) if video else 0
        scores = final_test(job, policy, None, 0, rivals)
        results: Results = files.finite(tested(scores, config.evaluation.time_limit, over))
    steps += sum(score["steps"] for rows in scores.values() for score in rows)
    return with_verdict(results) | {"real_steps": steps}


def _film(job: Job, policy: Shared, video: Path) -> int:
    """Returns the steps that it took."""
    clip = film(job, policy, _CLIP_STEPS, seed(job.config.seed, Purpose.TEST), video.suffix)
    if not clip:
        raise BadInput(f"--video: {job.config.env.id} neither renders frames nor shows images")
    if clip.failure:
        raise BadInput(f"--video: {clip.failure}")
    files.write_bytes(video, clip.data)
    return clip.steps
