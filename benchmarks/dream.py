"""Dream steps per second on one core, against a loop that dreams one rollout at a time.

The limit is the rate at which this core could do the dense model's multiplications and nothing
else, at the speed of a large float32 matrix product: by `torch.mm` or either of the dream's, the
fastest. The C kernels skip the components that a dream does not sample, so they can pass it.
"""

import json
import statistics
import time
from collections.abc import Callable

import click
import numpy as np
import torch
from options import device_option
from torch.nn import functional

from wm.paper import assembly
from wm.compute.products import product
from wm.config.schema import ControllerConfig
from wm.fast.product import multiplier
from wm.paper.starts import Starts
from wm.models.actions import ActionShape
from wm.models.controller import ControllerShape
from wm.models.rnn import LOG_STD_RANGE, MdnRnn, RnnShape
from wm.models.weights import Weights, arrays_of
from wm.run.objectives import candidates_per_task

# z, h, Gaussians, candidates, rollouts for each
SIZES = {"small": (50, 32, 5, 100, 3), "car": (32, 256, 5, 64, 16), "doom": (64, 512, 5, 64, 16)}
ACTIONS = 3
STEPS = 40
SQUARE = 1024


@torch.inference_mode()
def one_rollout(rnn: MdnRnn, controller: torch.nn.Linear) -> float:
    """The same model and the same work, written the usual way, with no gradient and no waste."""
    shape = rnn.shape
    z = torch.randn(1, shape.latents)
    state = (torch.zeros(1, 1, shape.hidden), torch.zeros(1, 1, shape.hidden))
    total, alive = 0.0, 1.0
    for _ in range(STEPS):
        action = controller(torch.cat([z, state[0][0]], 1)).tanh()
        h, state = rnn.lstm(functional.silu(rnn.input(torch.cat([action, z], 1)))[None], state)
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


def rates_and_limit(
    works: list[tuple[Callable[[], object], float]], units: float, rounds: int
) -> list[float]:
    """Each work's median rate, and last that of the fastest matrix product, worth `units`."""
    left, right, out = torch.randn(3, SQUARE, SQUARE)
    products = [lambda: torch.mm(left, right, out=out), lambda: product(left, right, out)]
    timed = works + [(each, units) for each in (*products, multiplier(left, right, out))]
    # They take turns, so that a busy moment hits all. The first round warms up.
    rates = [[rate(*each, seconds=0.4) for each in timed] for _ in range(rounds + 1)][1:]
    medians = [statistics.median(column) for column in zip(*rates, strict=True)]
    return [*medians[: len(works)], max(medians[len(works) :])]


def measure(size: tuple[int, ...], device: str, rounds: int) -> dict[str, float]:
    latents, hidden, gaussians, candidates, rollouts = size
    rng = np.random.default_rng(0)
    rnn = MdnRnn(RnnShape(latents, ActionShape(ACTIONS), hidden, gaussians))
    shape = ControllerShape(latents + hidden, rnn.shape.action)
    sizes = (latents, latents, hidden, hidden, 0)
    mean, std, *memory = (rng.random((64, size), np.float32) for size in sizes)
    weights = Weights(rnn.shape, arrays_of(rnn))
    dreamer = assembly.dreamer(
        weights, Starts(mean, std, memory), ControllerConfig(time_limit=STEPS), device
    )
    parameters = rng.standard_normal((candidates, shape.size), np.float32) / 10
    controller = torch.nn.Linear(shape.features, ACTIONS)
    matrices = (rnn.input.weight, *rnn.lstm.all_weights[0][:2], rnn.head.weight, controller.weight)
    steps_in_a_product = SQUARE**3 / sum(matrix.numel() for matrix in matrices)
    settings = ControllerConfig(population_size=candidates, number_of_samples=rollouts)
    chunk = candidates_per_task(settings, device)
    batches = np.split(parameters, range(chunk, candidates, chunk))
    work = [
        (lambda: one_rollout(rnn, controller), STEPS),
        (lambda: [dreamer(b, range(rollouts)) for b in batches], STEPS * candidates * rollouts),
    ]
    baseline, batched, limit = rates_and_limit(work, steps_in_a_product, rounds)
    return {
        "baseline_steps_per_second": baseline,
        "steps_per_second": batched,
        "speedup": batched / baseline,
        "share_of_limit": batched / limit,
    }


@click.command(help=__doc__)
@click.option("--json", "as_json", is_flag=True)
@device_option("For the batched dreams; the loop stays on the CPU.")
@click.option("--rounds", default=5)
def main(as_json: bool, device: str, rounds: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    results = {name: measure(size, device, rounds) for name, size in SIZES.items()}
    if as_json:
        click.echo(json.dumps(results))
        return
    for name, row in results.items():
        baseline, batched, speedup, share = row.values()
        click.echo(
            f"{name:6} {batched:9,.0f} steps/s, {speedup:4.0f} x the loop's {baseline:,.0f}, "
            f"{share:.0%} of the limit"
        )


if __name__ == "__main__":
    main()
