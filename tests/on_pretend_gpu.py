"""The work of `test_pretend_gpu.py`, in a process of its own. It prints what it saw as JSON."""

import json
import logging
import sys
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pretend_gpu
import torch
from support import GPU_LEARNS, GPU_RUNS, TINY_LEARN, metrics, train
from test_dream import dreamer, rules_of
from test_models import ACTIONS

import wm
import wm.run.pipeline
from wm.agent.fitness import Dreamer
from wm.agent.replay import Replay
from wm.agent.targets import earned_trust
from wm.compute.graphs import Graphed
from wm.compute.replaying import Varying, replayed, uniform
from wm.pool.inline import InlinePool
from wm.progress import Warnings
from wm.run.learn.learner import AgentLearner
from wm.run.snapshots import read_snapshot

DEVICE, counts = torch.device("pretend"), pretend_gpu.counts
BRIEF = {"env.time_limit": 8, "collect.steps": 48, "evaluation.episodes": 1, "vae.batches": 6}
BRIEF |= {"rnn.batches": 6, "rnn.sequence_length": 3, "controller.time_limit": 3}
BRIEF |= {"controller.validation_episodes": 1, "controller.save_every": 4}
AGENT = {"model_first_updates": 4, "batch_size": 4, "sequence_length": 3, "horizon": 2}
AGENT |= {"critic_first_updates": 3, "critic_updates": 3, "critic_batch_size": 16}
AGENT |= {"first_generations": 2, "generations": 2, "population": 8, "regression_starts": 64}
AGENT |= {"target_updates": 2, "segment_steps": 2, "trust_steps": 16, "features": 8}
SHORT_LEARN = TINY_LEARN | {"env.time_limit": 8, "collect.steps": 48, "evaluation.episodes": 1}
SHORT_LEARN |= {"loop.round_steps": 16, "loop.updates_per_step": 0.2, "loop.max_rounds": 1}
SHORT_LEARN |= {f"agent.{name}": value for name, value in AGENT.items()}


class RealEpisodes(InlinePool):
    """The run's pool. It counts what its own tasks launch on the device."""

    def submit(self, function, *args):
        before = counts["operations"]
        future = super().submit(function, *args)
        counts["by CPU workers"] += counts["operations"] - before
        return future

    def for_gpus(self, count):
        return GPU_WORKER


def staged_run(settings, run):
    """The losses of both models, and the fitness of each generation."""
    train(run, BRIEF | settings)
    rows = [row for stage in ("vae", "rnn") for row in metrics(run, stage)]
    losses = [row[name] for row in rows for name in ("loss", "validation_loss")]
    return losses + [row["mean"] for row in metrics(run, "controller")]


def learned_run(env, settings, run):
    """The losses and the fitness of each round."""
    wm.learn(env, 400, output=run, overrides=SHORT_LEARN | settings, debug=True)
    snapshot = read_snapshot(run)
    assert (snapshot.encoder.shape.kind == "picture") == ("env.resize" in settings)
    assert bool(snapshot.ensemble) == ("agent.pessimism" in settings)
    names = ("validation_latent", "validation_reward", "critic_loss", "fitness")
    return [row[name] for row in metrics(run, "loop") for name in names]


def round_costs(env, settings, run, factor=1):
    """The counts of each round after the prefill's, with `factor` times the work in a round.
    Each round's trust asks for other dreams."""
    work = {"model_updates": 3, "critic_updates": 6, "generations": 3, "encoder_updates": 3}
    settings = settings | {f"agent.{name}": factor * x for name, x in work.items()}
    settings = SHORT_LEARN | settings | {"loop.max_rounds": 5, "agent.units_growth": 1000}
    settings |= {"loop.validation_share": None} if factor > 1 else {}
    del settings["loop.updates_per_step"]
    rounds, learn, encode = [], AgentLearner._round, Replay.encode
    trusts = iter([0.3, 0.9, 0.0, 0.6, 1.0])

    def counted(learner, round, *args):
        counts.clear()
        outcome = learn(learner, round, *args)
        rounds.append(counts | Counter(validated=round.validated))
        return outcome

    def counted_encoding(*args):
        before = counts["sent"]
        encode(*args)
        counts["sent for the replay"] += counts["sent"] - before

    with (
        patch.object(AgentLearner, "_round", counted),
        patch.object(Replay, "encode", counted_encoding),
        patch("wm.agent.agent.earned_trust", lambda *args: 0 * earned_trust(*args) + next(trusts)),
    ):
        wm.learn(env, 400, output=run, overrides=settings, debug=True)
    return rounds[1:]


def shifted(layer, weight, x, rng, times):
    layer.bias += 1
    return {"y": times * weight * layer(x) + uniform(rng, (2, 3), x.device)}


@torch.no_grad()
def replayed_calls(device):
    """Every call has a new layer, input, generator and weight. The last ones have other `times`."""
    counts.clear()
    found = []
    for call, times in enumerate([1] * 5 + [2] * 4):
        torch.manual_seed(call)
        layer, rng = torch.nn.Linear(4, 3).to(device), np.random.default_rng(call)
        function = replayed(partial(shifted, layer, Varying(call)), device, changes=True)
        result = function(torch.randn(2, 4).to(device), rng, times)
        found += [*result["y"].cpu().ravel().tolist(), *layer.bias.cpu().tolist(), rng.random()]
    return {"found": found, "captures": counts["captures"]}


def on_both(folder, work):
    found = {}
    for device in (torch.device("cpu"), DEVICE):
        counts.clear()
        wm.run.pipeline.device_for = lambda *_, device=device: device
        with patch.object(Dreamer, "is_padded", True):  # Or the CPU would draw fewer numbers.
            found[device.type] = work(folder / device.type)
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
    warnings = Warnings()
    logging.getLogger("wm.compute.graphs").addHandler(warnings)
    with InlinePool() as GPU_WORKER:
        works = {name: partial(staged_run, own) for name, own in GPU_RUNS.items()}
        works |= {name: partial(learned_run, *own) for name, own in GPU_LEARNS.items()}
        seen = {name: on_both(Path(name), work) for name, work in works.items()}
        for name, factor in product(("vectors", "pictures"), (1, 2)):
            key = f"rounds of {name}, {factor}"
            seen[key] = round_costs(*GPU_LEARNS[name], Path(key), factor)
    seen["replayed"] = [replayed_calls(device) for device in (torch.device("cpu"), DEVICE)]
    seen |= {"short": dream_costs(2), "long": dream_costs(12), "refusals": refusals()}
    seen["failed captures"] = list(warnings.messages)
    print(json.dumps(seen | {"uncapturable": uncapturable(), "warnings": len(warnings.messages)}))
