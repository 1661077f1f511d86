"""The time of each feature through the interface that users call, on a small and a large input.

The small run is 3,000 steps of Pendulum and the large one 30,000 of Humanoid. Their networks have
the default sizes, but hardly any training, which changes none of these times. A command's time
includes Python's start. `act` and `predict` stand beside those of Stable-Baselines3's SAC. All
runs on one thread, and each result is printed as it comes.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import gymnasium
import numpy as np
import pandas as pd
import torch
from options import QUIET
from stable_baselines3 import SAC

import wm

RUNS = {"small": ("Pendulum-v1", 3000), "large": ("Humanoid-v5", 30_000)}
ROWS = {"small": 3000, "large": 500_000}
CLICKS = {"small": 20, "large": 500}
BATCH = 1000
SAMPLE = "wm_sample_app:create_window"
_UPDATES = ["model_first_updates", "model_updates", "critic_first_updates", "critic_updates"]
UNTRAINED = {f"agent.{key}": 1 for key in [*_UPDATES, "first_generations", "generations"]}

Times = Iterator[tuple[str, float]]


def command(*arguments: object) -> float:
    began = time.perf_counter()
    python = [sys.executable] if arguments[0] == "-c" else [sys.executable, "-m", "wm"]
    ended = subprocess.run([*python, *map(str, arguments)], capture_output=True, text=True)
    if ended.returncode and not (arguments[0] == "test-gui" and ended.returncode == 1):  # A crash.
        raise click.ClickException(ended.stderr)
    return time.perf_counter() - began


def call(work: Callable[[], object]) -> float:
    count, _ = (timer := timeit.Timer(work)).autorange()
    return min(timer.repeat(3, count)) / count


def acting(run: Path, env_id: str) -> Times:
    env = gymnasium.make(env_id)
    one = env.reset(seed=0)[0]
    many = one + np.random.default_rng(0).normal(0, 0.1, (BATCH, len(one))).astype(one.dtype)
    agent, peer = wm.load(run), SAC("MlpPolicy", env, buffer_size=1, device="cpu")
    yield "act", call(partial(agent.act, one))
    yield "act, by SAC", call(partial(peer.predict, one, deterministic=True))
    yield f"predict on {BATCH:,}", call(partial(agent.predict, many))
    yield f"predict on {BATCH:,}, by SAC", call(partial(peer.predict, many, deterministic=True))
    action = env.action_space.sample()
    yield "what if, 20 steps", call(partial(wm.WorldModel(run).predict, [one], [], [action] * 20))


def dreaming(run: Path) -> Times:
    single, batched = wm.DreamEnv(run), wm.DreamVectorEnv(run, BATCH)
    single.reset(seed=0)
    batched.reset(seed=0)
    action = single.action_space.sample()
    yield "DreamEnv.step", call(lambda: any(single.step(action)[2:4]) and single.reset())
    yield f"DreamVectorEnv.step of {BATCH:,}", call(partial(batched.step, [action] * BATCH))


def of_a_run(folder: Path, size: str) -> Times:
    (env_id, steps), run = RUNS[size], folder / size
    sets = [f"--set={key}={value}" for key, value in (QUIET | UNTRAINED).items()]
    learn = ("learn", env_id, "--steps", steps, "-o", run, *sets)
    command(*learn)
    yield from acting(run, env_id)
    yield from dreaming(run)
    yield "wm.load, with the imports", command("-c", f"import wm; wm.load({str(run)!r})")
    yield "a finished run's command", command(*learn)
    for suffix in ("safetensors", "onnx", "c"):
        yield f"wm export to .{suffix}", command("export", run, folder / f"agent.{suffix}")
    yield "wm report", command("report", run)
    yield "wm compare", command("compare", run)


def of_other_inputs(folder: Path, size: str) -> Times:
    numbers = np.random.default_rng(0).normal(size=(ROWS[size], 6))
    pd.DataFrame(numbers, columns=[*"abcdur"]).to_csv(file := folder / "log.csv", index=False)
    columns = ("--observation=a,b,c,d", "--action=u", "--reward=r")
    yield "wm check --data", command("check", "--data", file, *columns)
    clicks = ("--steps", CLICKS[size], "-o", folder / f"gui-{size}")
    yield "wm test-gui", command("test-gui", SAMPLE, *clicks)


@click.command(help=__doc__)
@click.option("--size", "sizes", multiple=True, type=click.Choice([*RUNS]), default=[*RUNS])
def main(sizes: tuple[str, ...]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    click.echo(f"wm --help: {1000 * command('--help'):,.0f} ms")
    with tempfile.TemporaryDirectory() as name:
        for size in sizes:
            for part in (of_a_run, of_other_inputs):
                for work, seconds in part(Path(name), size):
                    click.echo(f"{size}, {work}: {1000 * seconds:,.3f} ms")


if __name__ == "__main__":
    main()
