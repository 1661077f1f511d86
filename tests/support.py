"""Configs that run in a moment, and ways to run `wm` as a user would."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

import wm

ROOT = Path(__file__).parents[1]

TINY = {
    "extends": "smoke",
    "device": "cpu",
    "collect": {"steps": 400, "task_steps": 100},
    "vae": {"batches": 10},
    "rnn": {"batches": 10},
    "logging": {"tensorboard": False, "comet": "off", "report": False, "progress_bars": False},
}
LEARNS_MATCH = {
    "env.id": "toy_envs:Match-v0",
    "env.time_limit": 20,
    "collect.steps": 3000,
    "collect.policy": "uniform",
    "collect.validation_share": 0.2,
    "vae.latent_size": None,
    "rnn.batches": 250,
    "rnn.learning_rate": 0.02,
    "controller.population_size": 16,
    "controller.max_generations": 30,
    "controller.save_every": 10,
    "evaluation.episodes": 10,
}
TINY_LEARN = {f"logging.{key}": value for key, value in TINY["logging"].items()} | {
    "device": "cpu",
    "env.time_limit": 20,
    "collect.steps": 400,
    "rnn.hidden_size": 16,
    "rnn.batches": 200,
    "rnn.value_batches": 50,
    "controller.population_size": 128,
    "controller.max_generations": 30,
    "loop.round_steps": 200,
    "loop.updates_per_step": 0.4,
    "loop.generations": 20,
    "evaluation.episodes": 10,
}
_AS_LEARN = {"env.id": "toy_envs:Slider-v0", "vae.form": "auto", "rnn.form": "feed_forward"}
_AS_LEARN |= {"rnn.discount": 0.9, "rnn.value_batches": 6, "controller.optimiser": "low_rank"}
_AS_LEARN |= {"controller.hidden_size": 4, "loop.max_rounds": 1, "loop.round_steps": 16}
_AHEAD = {"env.id": "toy_envs:Match-v0", "rnn.form": "lstm", "controller.look_ahead": True}
GPU_RUNS = {
    "pixels": {},
    "as wm learn": _AS_LEARN,
    "flags": _AS_LEARN | {"env.id": "toy_envs:Match-v0"},
    "look-ahead": _AS_LEARN | _AHEAD,
    "pointer": {"env.id": "toy_envs:Target-v0", "rnn.pointer_grid": [4, 4]},
    "forecasts": {"env.id": "toy_envs:Match-v0", "rnn.forecasts": [2], "rnn.forecast_batches": 4},
    "foresight": {"env.id": "toy_envs:Match-v0", "controller.foresight": [1]},
}
"""Each takes other code to the device."""


def train(folder, overrides=None, debug=True, **options):
    return wm.train(TINY, folder, overrides=overrides, debug=debug, **options)


def until_finished(folder, run):
    """Call `run` again after each Ctrl-C."""
    while not (folder / "results.json").exists():
        with suppress(KeyboardInterrupt):
            run()


def config_file(folder, overrides=None):
    values = json.loads(json.dumps(TINY))
    for key, value in (overrides or {}).items():
        *sections, name = key.split(".")
        (values.setdefault(sections[0], {}) if sections else values)[name] = value
    path = folder / "experiment.yaml"
    path.write_text(yaml.safe_dump(values))
    return path


def start(*arguments, cwd, script=None, **options):
    program = [str(ROOT / script)] if script else ["-m", "wm"]
    environment = (
        os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"} | options.pop("env", {})
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *program, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=environment, **(pipes | options))


def command(*arguments, cwd, status=0, **options):
    """Run to the end, check the exit status, and return standard output and standard error."""
    process = start(*arguments, cwd=cwd, **options)
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, err
    if status == 2:
        assert "Traceback" not in err
    return out, err


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def results(run):
    return json.loads((run / "results.json").read_text())


def metrics(run, stage):
    return [json.loads(line) for line in (run / stage / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
