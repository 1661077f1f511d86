"""The work of `test_pretend_gpu.py`, in a process of its own. It prints what it saw as JSON."""

import json
import logging.handlers
import sys
from pathlib import Path

import numpy as np
import pretend_gpu
import torch
from support import GPU_RUNS, metrics, train
from test_dream import dreamer, rules_of
from test_models import ACTIONS

import wm.run.pipeline
from wm.compute.graphs import Graphed
from wm.pool.inline import InlinePool

DEVICE, counts = torch.device("pretend"), pretend_gpu.counts
BRIEF = {"env.time_limit": 8, "collect.steps": 48, "evaluation.episodes": 1, "vae.batches": 6}
BRIEF |= {"rnn.batches": 6, "rnn.sequence_length": 3, "controller.time_limit": 3}
BRIEF |= {"controller.validation_episodes": 1, "controller.save_every": 4}


class RealEpisodes(InlinePool):
    """The run's pool. It counts what its own tasks launch on the device."""

    def submit(self, function, *args):
        before = counts["operations"]
        future = super().submit(function, *args)
        counts["by CPU workers"] += counts["operations"] - before
        return future

    def for_gpus(self, count):
        return GPU_WORKER


def curves(run):
    """The losses of both models, and the fitness of each generation."""
    rows = [row for stage in ("vae", "rnn") for row in logged(run, stage)]
    losses = [row[name] for row in rows for name in ("loss", "validation_loss")]
    return losses + [row["mean"] for row in metrics(run, "controller")]


def logged(run, stage):
    return metrics(run, stage) if (run / stage / "metrics.jsonl").exists() else []


def whole_run(folder, settings):
    stage, found = "loop" if "loop.max_rounds" in settings else None, {}
    for device in (torch.device("cpu"), DEVICE):
        counts.clear()
        wm.run.pipeline.resolve_device = lambda _, device=device: device
        train(folder / device.type, BRIEF | settings, stage=stage)
        found[device.type] = curves(folder / device.type)
    return found | {"counts": dict(counts)}


def dream_costs(steps):
    """Of a generation whose graph has been captured, after other batches have pushed it aside."""
    cpu, parameters = dreamer(ACTIONS[0], rules_of(steps, 1.0), sample=True)
    gpu, _ = dreamer(ACTIONS[0], rules_of(steps, 1.0), sample=True, device="pretend")
    for seeds in ([1, 2], [1, 2], [1, 2], [1], [1, 2, 3], [1, 2, 3, 4]):
        gpu(parameters, seeds)
    counts.clear()
    task = (-parameters.astype(np.float64), [5, 6])
    return {"error": float(np.abs(gpu(*task) - cpu(*task)).max()), **counts}


def uncapturable():
    """It reads a value, so it must go on plainly, and count each call once."""
    calls = torch.zeros((), device=DEVICE)
    graphed = Graphed(lambda x: x * calls.add_(1).item(), DEVICE)
    return [graphed(torch.ones(1, device=DEVICE)).item() for _ in range(5)]


def refusals():
    """What the device itself catches."""
    here, found = torch.ones(2, device=DEVICE), []
    for mistake in (lambda: here + torch.ones(2), here.double, here.numpy):
        try:
            mistake()
        except (RuntimeError, TypeError) as error:
            found.append(str(error))
    return found


if __name__ == "__main__":
    wm.run.workers.InlinePool = RealEpisodes
    sys.modules["wm.paper.foresight"]._DREAMS_IN_A_BATCH = 64
    warnings = logging.handlers.BufferingHandler(100)
    logging.getLogger("wm.compute.graphs").addHandler(warnings)
    with InlinePool() as GPU_WORKER:
        seen = {name: whole_run(Path(name), settings) for name, settings in GPU_RUNS.items()}
    seen |= {"short": dream_costs(2), "long": dream_costs(12), "refusals": refusals()}
    seen["failed captures"] = [record.getMessage() for record in warnings.buffer]
    print(json.dumps(seen | {"uncapturable": uncapturable(), "warnings": len(warnings.buffer)}))
