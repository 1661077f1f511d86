"""Test a finished run again, without changing it."""

from pathlib import Path

import torch

from wm.agent.policy import ControllerPolicy
from wm.agent.snapshot import Snapshot
from wm.config.layers import layer_of_values, stack, validate
from wm.config.loading import load
from wm.config.schema import EvaluationConfig
from wm.errors import BadInput
from wm.pool import Shared
from wm.rollout.clip import check_clip_name, film
from wm.run import files
from wm.run.folder import CONFIG, Run
from wm.run.provenance import module_folders
from wm.seeds import Purpose, seed
from wm.stages.evaluation import described, final_test
from wm.stages.job import Job
from wm.stages.results import Results
from wm.stages.workplace import check_unchanged, probe, workplace
from wm.stages.world import World
from wm.tracking.base import Trackers


def retest(
    run: Run, episodes: int | None, root_seed: int | None, video: Path | None, debug: bool
) -> Results:
    if video:
        check_clip_name(video)
    snapshot, stored = Snapshot.read(run.path), run.config()
    count = (
        episodes if episodes is not None else stored.evaluation.count or EvaluationConfig().count
    )
    values: dict[str, int | None] = {
        "evaluation.episodes": count,
        "seed": stored.seed if root_seed is None else root_seed,
    }
    values["ray"] = None  # The cluster of the training may be long gone.
    layer = stack([load(run / CONFIG).layer, layer_of_values(values, "evaluate")])
    if stored.evaluation.stop_mode == "episodes":
        layer.pop(("evaluation", "amount"), None)
    config = validate(layer)
    with workplace(config, [Path.cwd(), *module_folders(run)], debug) as pool:
        check_unchanged(probe(config, pool), snapshot.interface)
        job = Job(run, config, pool, torch.device("cpu"), Trackers(), World(run))
        if video:
            policy = Shared("policy", ControllerPolicy, snapshot)
            first = seed(config.seed, Purpose.TEST)
            task = (job.env, config.env, snapshot.interface, policy, first, video.suffix)
            if not (clip := pool.result(pool.submit(film, *task))):
                raise BadInput(f"--video: {config.env.id} neither renders frames nor shows images")
            files.write_bytes(video, clip[0])
        results: Results = files.finite(described(final_test(job, snapshot, None)))
    return results
