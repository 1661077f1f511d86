"""Dreamt steps per second on one core, against a loop that dreams one rollout at a time.

Each size is timed as a short evolution dreams it, and as a long one, which compiles `small`.
Given another checkout, its own benchmarks/dream.py takes turns with this one, and each rate is also
a ratio to that one's. For the C kernels: `git worktree add ../before ae22cd5`, then pass
`../before`.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from options import device_option

from wm.config.schema import ControllerConfig
from wm.models import ActionShape, ControllerShape, MdnRnn, RnnShape, weights_of
from wm.models.dynamics import LOG_STD_RANGE
from wm.paper import assembly
from wm.paper.dream import worth_compiling
from wm.paper.starts import Starts
from wm.run.objectives import candidates_per_task

# z, h, Gaussians, candidates, rollouts for each
SIZES = {"small": (50, 32, 5, 100, 3), "car": (32, 256, 5, 64, 16), "doom": (64, 512, 5, 64, 16)}
ACTIONS = 3
STEPS = 40
GENERATIONS = {"short": 100, "long": 2000}


@torch.inference_mode()
def one_rollout(rnn: MdnRnn, controller: torch.nn.Linear) -> float:
    """The same model and the same work, written the usual way, with no gradient and no waste."""
    shape = rnn.shape
    z = torch.randn(1, shape.latents)
    state = (torch.zeros(1, 1, shape.hidden), torch.zeros(1, 1, shape.hidden))
    total, alive = 0.0, 1.0
    for _ in range(STEPS):
        action = controller(torch.cat([z, state[0][0]], 1)).tanh()
        h, state = rnn.lstm(rnn.input(torch.cat([action, z], 1))[None], state)
        *mixture, reward, end = rnn.head(h[0, 0]).split(shape.heads)
        logits, step, log_std = (x.view(shape.gaussians, -1) for x in mixture)
        chosen = torch.multinomial(logits.softmax(0).T, 1).T
        mean = (rnn.keep * z + rnn.step_scale * step).gather(0, chosen)
        std = rnn.step_scale * log_std.gather(0, chosen).clamp(*LOG_STD_RANGE).exp()
        z = (mean + std * torch.randn_like(mean)).clamp(rnn.low, rnn.high)
        (running, final), ends = reward.tolist(), end.sigmoid().item()
        total += alive * (running + ends * (final - running))
        alive *= 1 - ends
    return total


def rate(work: Callable[[], object], steps: float, seconds: float) -> float:
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < seconds:
        work()
        calls += 1
    return calls * steps / (time.perf_counter() - began)


def works(size: tuple[int, ...], device: str) -> dict[str, tuple[Callable[[], object], int]]:
    """The loop and each kind of generation, with the steps that a call dreams."""
    latents, hidden, gaussians, candidates, rollouts = size
    rng = np.random.default_rng(0)
    rnn = MdnRnn(RnnShape(latents, ActionShape(ACTIONS), hidden, gaussians))
    shape = ControllerShape(latents + hidden, rnn.shape.action)
    sizes = (latents, latents, *rnn.shape.memory)
    mean, std, *memory = (rng.random((64, size), np.float32) for size in sizes)
    starts = Starts(mean, std, memory)
    parameters = rng.standard_normal((candidates, shape.size), np.float32) / 10

    def generation(generations: int) -> Callable[[], object]:
        settings = ControllerConfig(
            population_size=candidates,
            number_of_samples=rollouts,
            time_limit=STEPS,
            max_generations=generations,
        )
        compiled = worth_compiling(rnn.shape, settings, device)
        dreamer = assembly.dreamer(weights_of(rnn), starts, settings, device, compiled)
        chunk = candidates_per_task(settings, device)
        batches = np.split(parameters, range(chunk, candidates, chunk))
        return lambda: [dreamer(batch, range(rollouts)) for batch in batches]

    controller = torch.nn.Linear(shape.features, ACTIONS)
    steps = STEPS * candidates * rollouts
    batched = {kind: (generation(count), steps) for kind, count in GENERATIONS.items()}
    return {"loop": (lambda: one_rollout(rnn, controller), STEPS), **batched}


def rates_of(checkout: Path, device: str) -> dict[str, float]:
    """By size, from its own benchmark."""
    command = [sys.executable, "benchmarks/dream.py", "--json", "--rounds=1", f"--device={device}"]
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(command, cwd=checkout, env=variables, check=True, stdout=subprocess.PIPE)
    return {name: row["steps_per_second"] for name, row in json.loads(done.stdout).items()}


def measure(device: str, rounds: int, other: Path | None) -> dict[str, dict[str, float]]:
    """All take turns, so that a busy moment hits all. The figures are medians."""
    timed = {name: works(size, device) for name, size in SIZES.items()}
    rates: dict[str, list[dict[str, float]]] = {name: [] for name in SIZES}
    for kinds in timed.values():
        for work, _ in kinds.values():
            work()  # It warms up, and compiles.
    for _ in range(rounds):
        theirs = rates_of(other, device) if other else {}
        for name, kinds in timed.items():
            ours = {kind: rate(*each, seconds=0.4) for kind, each in kinds.items()}
            row = {"steps_per_second": ours["long"], "short_steps_per_second": ours["short"]}
            row["baseline_steps_per_second"] = ours["loop"]
            if other:
                row["other_steps_per_second"] = theirs[name]
                row["ratio"] = ours["long"] / theirs[name]
                row["short_ratio"] = ours["short"] / theirs[name]
            rates[name].append(row)
    return {
        name: {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        for name, rows in rates.items()
    }


@click.command(help=__doc__)
@click.argument(
    "other", required=False, type=click.Path(exists=True, path_type=Path, resolve_path=True)
)
@click.option("--json", "as_json", is_flag=True)
@device_option("For the batched dreams; the loop stays on the CPU.")
@click.option("--rounds", default=5, type=click.IntRange(1))
def main(other: Path | None, as_json: bool, device: str, rounds: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    results = measure(device, rounds, other)
    if as_json:
        click.echo(json.dumps(results))
        return
    line = (
        "{name:6} {steps_per_second:9,.0f} steps/s in a long evolution, "
        "{short_steps_per_second:,.0f} in a short one, {baseline_steps_per_second:,.0f} in the loop"
    )
    if other:
        line += "; {ratio:.2f} and {short_ratio:.2f} x the other's {other_steps_per_second:,.0f}"
    for name, row in results.items():
        click.echo(line.format(name=name, **row))


if __name__ == "__main__":
    main()
