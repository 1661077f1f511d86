"""Where `wm learn` spends its time on one core, and what a second core gains (Linux).

The shares come from samples of the stack of a run in one process. The final test is left out. Then
the same run takes one core and two, each with as many workers.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from types import FrameType

import click
import torch
from options import QUIET, training_seconds

import wm

SETTINGS = QUIET | {"logging.report": False, "device": "cpu", "evaluation.episodes": 2}


def part_of(frame: FrameType | None) -> str:
    stack = {each.f_code.co_name: each for each, _ in traceback.walk_stack(frame)}
    if "train_rnn" in stack:
        valued = "head_trainings" in stack or "timed" in stack["train_rnn"].f_locals
        return "value" if valued else "M"
    named = {"train_vae": "V", "train_controller": "evolution", "play": "real steps"}
    return next((part for name, part in named.items() if name in stack), "the rest")


def shares(env_id: str, steps: int) -> dict[str, float]:
    samples = Counter[str]()
    signal.signal(signal.SIGPROF, lambda _, frame: samples.update([part_of(frame)]))
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    with tempfile.TemporaryDirectory() as folder:
        wm.learn(env_id, steps, output=folder, overrides=SETTINGS, debug=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return {part: round(count / samples.total(), 3) for part, count in samples.most_common()}


def seconds(env_id: str, steps: int, cores: int) -> float:
    own = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    sets = [f"--set={key}={value}" for key, value in (SETTINGS | {"workers": cores}).items()]
    variables = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "wm", "learn", env_id, f"--steps={steps}", "-o", folder]
        pinned = ["taskset", "-c", own, *command, *sets]
        subprocess.run(pinned, env=variables, check=True, capture_output=True)
        return training_seconds(json.loads((Path(folder) / "results.json").read_text()))


@click.command(help=__doc__)
@click.argument("env_id", default="Pendulum-v1")
@click.option("--steps", default=10_000)
def main(env_id: str, steps: int) -> None:
    torch.set_num_threads(1)
    click.echo(json.dumps(shares(env_id, steps)))
    one, two = (seconds(env_id, steps, cores) for cores in (1, 2))
    click.echo(json.dumps({"one_core": one, "two_cores": two, "gain": one / two}))


if __name__ == "__main__":
    main()
