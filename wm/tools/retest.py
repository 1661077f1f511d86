"""Test a finished run again, without changing it."""

from pathlib import Path

import torch

from wm import assembly, files
from wm.config import layer_of_values, stack, validate
from wm.config.schema import EvaluationConfig
from wm.errors import BadInput
from wm.pool import Shared
from wm.run.clip import check_clip_name, film
from wm.run.folder import Run
from wm.run.job import Job
from wm.run.provenance import module_folders
from wm.run.results import Results
from wm.run.snapshots import read_snapshot
from wm.run.stages.evaluation import final_test, tested
from wm.run.workers import probe, worker_pool
from wm.run.world import World
from wm.seeds import Purpose, seed
from wm.tracking.base import Trackers

_CLIP_STEPS = 1000


def retest(
    run: Run,
    env_id: str,
    episodes: int | None,
    root_seed: int | None,
    video: Path | None,
    debug: bool,
) -> Results:
    if video:
        check_clip_name(video)
    snapshot, stored = read_snapshot(run.path), run.config()
    count = stored.evaluation.count or EvaluationConfig().count
    values: dict[str, object] = {"evaluation.episodes": count if episodes is None else episodes}
    values["seed"] = stored.seed if root_seed is None else root_seed
    values["env.id"] = env_id
    values["ray"] = None  # The cluster of the training may be long gone.
    layer = stack([run.layer(), layer_of_values(values, "evaluate")])
    if stored.evaluation.stop_mode == "episodes":
        layer.pop(("evaluation", "amount"), None)
    config = validate(layer)
    with worker_pool(config, [Path.cwd(), *module_folders(run)], debug) as pool:
        interface = probe(config, pool, snapshot.interface)
        job = Job(run, config, pool, torch.device("cpu"), Trackers(), World(run), interface)
        if video:
            policy = Shared("policy", assembly.policy, snapshot)
            first = seed(config.seed, Purpose.TEST)
            if not (clip := film(job, policy, _CLIP_STEPS, first, video.suffix)):
                raise BadInput(f"--video: {config.env.id} neither renders frames nor shows images")
            files.write_bytes(video, clip[0])
        results: Results = files.finite(tested(final_test(job, snapshot, None, 0), job))
    return results
