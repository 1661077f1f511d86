"""Kill `wm learn` or one of its workers at random moments, and compare the controllers.

Each run gets up to 12 moments, drawn evenly from the work of an uninterrupted one. A moment is
found again by the last file that had appeared before it, and the time since. A killed command is
started again, and one start in eight is also killed before its work begins. Half of the other kills
take the worker, but at most two for each start: the third failure of one task ends a run.
A kill counts as survived if its run ends with the uninterrupted controller, no traceback and the
right statuses. Other signals go to the command's process group, as a terminal's Ctrl-C does.
FOLDER keeps the runs, and a line for each in `runs.jsonl`.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
import psutil

Row = dict[str, Any]

TINY = {
    "env.time_limit": 50,
    "agent.model_size": 16,
    "agent.model_first_updates": 60,
    "agent.model_updates": 40,
    "agent.critic_width": 32,
    "agent.critic_first_updates": 30,
    "agent.critic_updates": 30,
    "agent.features": 64,
    "agent.first_generations": 10,
    "agent.generations": 10,
    "agent.population": 64,
    "logging.report": "false",
    "logging.comet": "off",
    "logging.tensorboard": "false",
    "logging.progress_bars": "false",
    "device": "cpu",
    "workers": 1,
}
"""Few enough gradient steps and dreams for a round to take a fraction of a second."""
_PYTHON_STARTS = 0.1
"""Seconds. A signal before them meets the interpreter, and no code of ours."""


class Calm(NamedTuple):
    """The uninterrupted run: its result, and after how many seconds its files appeared."""

    controller: str
    appeared: dict[Path, float]
    first: float
    last: float


def learn(folder: Path, steps: int, settings: dict[str, Any]) -> psutil.Popen:
    """Its standard error is added to a file beside the folder."""
    sets = [f"--set={key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "wm", "learn", "Pendulum-v1", f"--steps={steps}", *sets]
    with folder.with_suffix(".log").open("a") as log:
        streams: Any = {"stdout": subprocess.DEVNULL, "stderr": log}
        return psutil.Popen([*command, "-o", str(folder)], start_new_session=True, **streams)


def workers(command: psutil.Process) -> list[psutil.Process]:
    found = []
    for child in command.children():
        with suppress(psutil.Error):
            found += [child] if "--multiprocessing-fork" in child.cmdline() else []
    return found


def controller(folder: Path) -> str | None:
    with suppress(OSError):
        return json.loads((folder / "results.json").read_text())["controller_sha256"]
    return None


def stage(folder: Path) -> str:
    """The last that has begun."""
    names = ("collect", "loop", "selection", "evaluation")
    return ["none", *(name for name in names if (folder / name).exists())][-1]


def commands(folder: Path) -> int:
    """Those that have begun to work in it."""
    with suppress(OSError):
        return len(json.loads((folder / "provenance.json").read_text()))
    return 0


def start(folder: Path, steps: int) -> psutil.Popen:
    return learn(folder, steps, TINY)


def calm_run(folder: Path, steps: int) -> Calm:
    began, command, appeared = time.monotonic(), start(folder, steps), {}
    while command.poll() is None:
        for parent, folders, names in os.walk(folder):
            for name in folders + names:
                appeared.setdefault(Path(parent, name), time.monotonic() - began)
        time.sleep(0.02)
    if command.returncode or not (digest := controller(folder)):
        raise click.ClickException(folder.with_suffix(".log").read_text())
    lasting = {path.relative_to(folder): at for path, at in appeared.items() if path.exists()}
    return Calm(digest, lasting, min(lasting.values()), max(lasting.values()))


def moments(calm: Calm) -> list[tuple[Path, float]]:
    """The last first."""
    found = []
    for at in sorted((random.uniform(calm.first, calm.last) for _ in range(12)), reverse=True):
        since, path = min((at - then, path) for path, then in calm.appeared.items() if then <= at)
        found.append((path, since))
    return found


def disturbed_run(folder: Path, steps: int, calm: Calm, number: int, most: int) -> Row:
    kills, left, statuses = [], moments(calm), []
    before, command, spared = 0, start(folder, steps), 2
    while left and len(kills) < most:
        if early := spared == 2 and random.random() < 1 / 8:
            delay = random.uniform(_PYTHON_STARTS, calm.first)
        else:
            path, delay = left.pop()
            while command.poll() is None:
                if (folder / path).exists() and commands(folder) > before:
                    break
                time.sleep(0.01)
        time.sleep(delay)
        if command.poll() is not None:
            break
        where, victims = "starting" if early else stage(folder), workers(command)
        if number == signal.SIGKILL and spared and victims and not early and random.random() < 0.5:
            with suppress(psutil.NoSuchProcess):
                random.choice(victims).kill()
                kills.append({"victim": "worker", "stage": where})
            spared -= 1
            continue
        os.killpg(command.pid, number)
        began = time.monotonic()
        if not command.wait(60):  # It had ended just before.
            break
        statuses.append(command.returncode in (-number, 128 + number))
        kills.append({"victim": "command", "stage": where, "ending": time.monotonic() - began})
        before, command, spared = commands(folder), start(folder, steps), 2
    statuses.append(command.wait(600) == 0)
    clean = all(statuses) and "Traceback" not in folder.with_suffix(".log").read_text()
    return {"survived": clean and controller(folder) == calm.controller, "kills": kills}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--kills", default=100)
@click.option("--signal", "name", type=click.Choice(["KILL", "INT", "TERM", "HUP"]), default="KILL")
@click.option("--steps", default=2400)
@click.option("--seed", default=0)
def main(folder: Path, kills: int, name: str, steps: int, seed: int) -> None:
    random.seed(seed)
    folder.mkdir(parents=True, exist_ok=True)
    runs, number = Path(tempfile.mkdtemp(dir=folder, prefix=name)), signal.Signals[f"SIG{name}"]
    calm, every, survived, made = calm_run(runs / "calm", steps), [], 0, 0
    while len(every) < kills:
        row = disturbed_run(runs / str(made), steps, calm, number, kills - len(every))
        every, made = every + row["kills"], made + 1
        survived += len(row["kills"]) * row["survived"]
        with (runs / "runs.jsonl").open("a") as file:
            file.write(json.dumps(row) + "\n")
    result = {"signal": name, "kills": len(every), "survived": survived, "runs": made}
    result |= {key: Counter(kill[key] for kill in every) for key in ("victim", "stage")}
    slowest = max(kill.get("ending", 0) for kill in every)
    click.echo(json.dumps(result | {"slowest_ending": slowest, "calm_seconds": calm.last}))
    raise SystemExit(survived < len(every))


if __name__ == "__main__":
    main()
