"""Check a GPU's dreams and gradient steps against the CPU's, and measure their speeds.

Each result is printed as a line of JSON as it comes. `graph` is the path that runs take, and
`plain` launches every kernel from Python. Two runs on the CPU go on beside the rest, so the times
need 8 cores. The exit status is 1 if a check fails.
"""

import copy
import json
import logging
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from dream import ACTIONS, SIZES, STEPS, rate
from options import device_option

from wm.agent import fitness
from wm.agent.controller import controller_shape
from wm.agent.critic import critic_shape
from wm.agent.encoded import Encoded
from wm.agent.experience import Experience
from wm.agent.memory import HistoryShape
from wm.agent.model import FeedForwardShape
from wm.agent.recipe import Recipe
from wm.agent.search import new_search
from wm.compute.adam import Adam
from wm.compute.devices import on_device
from wm.config.schema import ControllerConfig, RnnConfig, VaeConfig
from wm.files import Arrays
from wm.models import ActionShape, ModelShape, RnnShape, VaeShape, Weights, arrays_of
from wm.paper import assembly
from wm.paper.dream import Dreamer
from wm.paper.fit import Training, gradient_step, stepper
from wm.paper.starts import Starts
from wm.progress import Warnings
from wm.run.folder import Run
from wm.run.history import round_folder
from wm.run.stage import StageFolder

Row = dict[str, Any]

LARGE = (4096, 16)
"""Candidates and dreams of each, with which arithmetic sets the pace."""
CALLS = 5
"""The first two run plainly, and the others are replays."""
SECONDS = 1.0
RUNS = {
    "wm learn, vectors": (["learn", "Pendulum-v1", "--steps=5000"], -300),
    "wm learn, pixels": (["learn", "wm/Dodge-v0", "--steps=20000", "--set=loop.max_rounds=8"], 35),
    "demo": (["run", "-c", "demo"], 50),
}
"""Each command, and a return that shows learning. Random play gets -1232, and 27 in Dodge."""


def dreamer(shape: RnnShape, device: str, **settings: Any) -> Dreamer:
    torch.manual_seed(0)
    rng, sizes = np.random.default_rng(0), (*[shape.latents] * 2, *[shape.hidden] * 2, 0)
    mean, std, *memory = (rng.random((64, size), np.float32) for size in sizes)
    weights, rules = Weights(shape, arrays_of(shape.build())), ControllerConfig(**settings)
    return assembly.dreamer(weights, Starts(mean, std, memory), rules, device)


def lstm(size: str, action: ActionShape) -> RnnShape:
    return RnnShape(SIZES[size][0], action, *SIZES[size][1:3])


def candidates(dream: Dreamer, population: int, seed: int) -> np.ndarray:
    size = (population, dream.controller.size)
    return np.random.default_rng(seed).standard_normal(size, np.float32) / 10


def check_dreams(device: str) -> Iterator[Row]:
    """A few dreams may part ways, where rounding picks another component or action."""
    box, short = ActionShape(ACTIONS), {"time_limit": 8}
    for name, (shape, settings) in {
        "small": (lstm("small", box), short),
        "discrete": (lstm("small", ActionShape(1, (3,))), short | {"sample_actions": True}),
    }.items():
        pair, errors = [dreamer(shape, place, **settings) for place in ("cpu", device)], []
        for call in range(CALLS):
            task = (candidates(pair[0], 16, call), range(4 * call, 4 * call + 4))
            expected, found = (dream(*task) for dream in pair)
            errors.append(np.quantile(np.abs(found - expected), 0.9) / expected.std())
        error = float(np.max(errors))
        yield {"check": f"dreams, {name}", "error": error, "passed": error < 0.01}


def agent_fitness(shape: ModelShape, device: str) -> np.ndarray:
    """Of a few generations, with random weights and episodes that are the same on each device."""
    torch.manual_seed(0)
    recipe, rng = Recipe(), np.random.default_rng(0)
    model, critic = shape.build(), critic_shape(shape, recipe).build()
    for weights in critic.parameters():
        weights += torch.randn_like(weights) / 20
    sizes = {"mean": (72, shape.latents), "action": (72, ACTIONS), "reward": (72,)}
    columns = {name: rng.standard_normal(size, np.float32) for name, size in sizes.items()}
    z = torch.tensor(columns.pop("mean"), device=device)
    data = Encoded(z, columns | {"mark": np.arange(72)}, np.full(8, 8), np.zeros(8, bool))
    controller = controller_shape(shape, recipe)
    mean = torch.tensor(controller.initial(rng), dtype=torch.float32, device=device)
    trust = torch.tensor(0.5, device=device)
    dream = fitness.Dreamer(recipe, model.to(device), critic.to(device), controller, trust)
    search = new_search(dream, mean, Experience(data, model, recipe, rng), rng)
    return np.concatenate([dream.score(search.ask()).cpu().numpy() for _ in range(CALLS)])


@torch.no_grad()
def check_agent_dreams(device: str) -> Iterator[Row]:
    """Those of `wm learn`. Either device may multiply in bfloat16."""
    action, history = ActionShape(ACTIONS), HistoryShape(8, 5, (0.8, 0.97), 17, ACTIONS)
    for name, shape in {
        "feed-forward": FeedForwardShape(17, action, 256, history=history),
        "LSTM": RnnShape(17, action, 128, 3),
    }.items():
        expected, found = (agent_fitness(shape, place) for place in ("cpu", device))
        error = float(np.quantile(np.abs(found - expected), 0.9) / expected.std())
        yield {"check": f"dreams, wm learn, {name}", "error": error, "passed": error < 0.1}


def trainings(size: int) -> Iterator[tuple[str, Training]]:
    """Models that can learn their batches of random numbers, of which each has its own level."""

    def frames(step: int) -> Arrays:
        rng = np.random.default_rng(step)
        image = rng.integers(40 + 50 * (step % 4), size=(size, 64, 64, 3), dtype=np.uint8)
        return {"image": image, "noise": rng.standard_normal((size, 32), np.float32)}

    def windows(step: int) -> Arrays:
        rng, valid = np.random.default_rng(step), np.ones((size, size), np.float32)
        z = (1 + step % 4) * rng.random((size, size + 1, 32), np.float32)
        outcomes = {"reward": z[:, 1:, 0].copy(), "ended": 0 * valid, "valid": valid}
        return {"z": z, "action": rng.random((size, size, ACTIONS), np.float32)} | outcomes

    torch.manual_seed(0)
    vae = VaeShape((64, 64, 3), 0, 32, 0, (32, 64), 4, 256).build()
    for name, model, settings, batch, limit in (  # As in a run, only M's gradients are clipped.
        ("vae", vae, VaeConfig(learning_rate=1e-3), frames, None),
        ("rnn", lstm("car", ActionShape(ACTIONS)).build(), RnnConfig(), windows, 10.0),
    ):
        losses = partial(lambda own, x, _: own.losses(x, 1, 1), model)
        yield name, Training(model, settings, batch, list, losses, 0.05, limit, steady_from=0)


def placed(training: Training, device: torch.device) -> tuple[Training, Adam]:
    training = copy.deepcopy(training)
    return training, Adam(training.model.to(device), training.weight_decay)


def losses_of(training: Training, device: torch.device, steps: int) -> np.ndarray:
    step = stepper(*placed(training, device), device)
    batches = enumerate(on_device(map(training.batch, range(steps)), device))
    return np.array([step(batch, number / steps)["loss"].item() for number, batch in batches])


def check_training(device: str) -> Iterator[Row]:
    """bfloat16 keeps three digits."""
    for name, training in trainings(4):
        expected, found = (losses_of(training, torch.device(x), 8) for x in ("cpu", device))
        error = float(np.abs(found / expected - 1).max())
        yield {"check": f"training, {name}", "error": error, "passed": error < 0.05}


def speeds(steps: int, **ways: Callable[[], object]) -> Row:
    for way in ways.values():
        for _ in range(CALLS):
            way()
    return {name: round(rate(way, steps, SECONDS)) for name, way in ways.items()}


@torch.inference_mode()
def plain_dreams(dream: Dreamer, parameters: np.ndarray, seeds: range) -> object:
    policy = dream.policy(parameters, (len(parameters), len(seeds)))
    return dream.seeded(policy, len(parameters), seeds).cpu()


def dream_speeds(device: str) -> Iterator[Row]:
    """With the copies to the device and back."""
    for size, grid in [*((name, row[3:]) for name, row in SIZES.items()), ("small", LARGE)]:
        dream = dreamer(lstm(size, ActionShape(ACTIONS)), device, time_limit=STEPS)
        task = (candidates(dream, grid[0], 0), range(grid[1]))
        ways = {"graph": partial(dream, *task), "plain": partial(plain_dreams, dream, *task)}
        row = speeds(STEPS * math.prod(grid), **ways)
        yield {"speed": f"dream steps a second, {size}", "batch": grid} | row


def ten_steps(step: Callable[..., Any], training: Training, device: torch.device) -> Any:
    batches = on_device(map(training.batch, count()), device)
    return lambda: [step(next(batches), 0.5) for _ in range(10)][-1]["loss"].item()


def training_speeds(device: str) -> Iterator[Row]:
    place = torch.device(device)
    for name, training in trainings(32):
        graph = ten_steps(stepper(*placed(training, place), place), training, place)
        plain = ten_steps(partial(gradient_step, *placed(training, place)), training, place)
        yield {"speed": f"gradient steps a second, {name}"} | speeds(10, graph=graph, plain=plain)


def whole_run(name: str, place: str, *more: str) -> Row:
    """`round` is the mean time that the agent learns in its rounds 2 to 5."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["-o", folder, f"--set=device={place}", "--set=logging.comet=off"]
        options += ["--set=workers=2", *more]
        command, began = [sys.executable, "-m", "wm", *RUNS[name][0], *options], time.time()
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode:
            raise click.ClickException(ended.stderr)
        results = json.loads((Path(folder) / "results.json").read_text())
        row = {"return": results["real"]["mean"], "seconds": round(time.time() - began, 1)}
        row["slowed"] = "slow" in ended.stderr
        rounds = (StageFolder(round_folder(Run(folder), n)).read() for n in range(2, 6))
        seconds = [record.seconds for record in rounds if record]
    return row | ({"round": round(float(np.mean(seconds)), 2)} if seconds else {})


def whole_runs(device: str) -> Iterator[Row]:
    """As a user starts them."""
    for name, (_, least) in RUNS.items():
        row = whole_run(name, device)
        yield {"check": name} | row | {"passed": row["return"] > least and not row["slowed"]}


def round_on_the_cpu(name: str) -> Row:
    """After a brief prefill, which changes no later round's work."""
    first = ("encoder_first_updates", "model_first_updates", "critic_first_updates")
    brief = [f"--set=agent.{key}=10" for key in (*first, "first_generations")]
    seconds = whole_run(name, "cpu", *brief, "--set=loop.max_rounds=5")["round"]
    return {"speed": f"{name}, on the CPU", "round": seconds}


@click.command(help=__doc__)
@device_option("A GPU, such as cuda. With cpu, this tries only the script itself.")
def main(device: str) -> None:
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    click.echo(json.dumps({"device": name, "torch": torch.__version__}))
    logging.getLogger("wm.compute.graphs").addHandler(warnings := Warnings())
    rows = []
    checks = (check_dreams, check_agent_dreams, check_training)
    parts = (*checks, dream_speeds, training_speeds, whole_runs)
    with ThreadPoolExecutor() as threads:
        on_the_cpu = threads.map(round_on_the_cpu, [name for name in RUNS if "learn" in name])
        for row in chain(*(part(device) for part in parts), on_the_cpu):
            rows.append(row)
            click.echo(json.dumps(row))
    rows.append({"check": "graphs", "failures": warnings.messages, "passed": not warnings.messages})
    click.echo(json.dumps(rows[-1]))
    raise SystemExit(not all(row.get("passed", True) for row in rows))


if __name__ == "__main__":
    main()
