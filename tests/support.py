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
QUIET = {f"logging.{key}": value for key, value in TINY["logging"].items()} | {"device": "cpu"}
SMALL_BATCHES = {
    "agent.critic_width": 32,
    "agent.critic_batch_size": 128,
    "agent.regression_starts": 512,
    "agent.trust_steps": 128,
}
BRIEF_LEARN = QUIET | SMALL_BATCHES
BRIEF_LEARN |= {
    "agent.model_size": 8,
    "agent.model_first_updates": 4,
    "agent.model_updates": 2,
    "agent.critic_first_updates": 2,
    "agent.critic_updates": 2,
    "agent.features": 8,
    "agent.population": 16,
    "agent.first_generations": 2,
    "agent.generations": 2,
    "agent.batch_size": 4,
    "agent.regression_starts": 64,
}
"""It learns next to nothing, and leaves the use of the budget as it is by default."""
TINY_LEARN = QUIET | SMALL_BATCHES
TINY_LEARN |= {
    "env.time_limit": 20,
    "collect.steps": 400,
    "agent.model_size": 16,
    "agent.model_first_updates": 200,
    "agent.model_updates": 80,
    "agent.batch_size": 8,
    "agent.critic_first_updates": 100,
    "agent.critic_updates": 50,
    "agent.critic_rate": 0.005,
    "agent.features": 64,
    "agent.population": 128,
    "agent.first_generations": 30,
    "agent.generations": 20,
    "agent.round_steps": 200,
    "evaluation.episodes": 10,
}
GPU_RUNS = {
    "pixels": {},
    "pointer": {"env.id": "toy_envs:Target-v0", "rnn.pointer_grid": [4, 4]},
    "forecasts": {"env.id": "toy_envs:Match-v0", "rnn.forecasts": [2], "rnn.forecast_batches": 4},
    "foresight": {"env.id": "toy_envs:Match-v0", "controller.foresight": [1]},
}
"""Each takes other code of the paper's pipeline to the device."""
SMALL_ENCODER = {"agent.encoder_channels": [4], "agent.encoder_width": 8, "agent.latent_size": 4}
SMALL_ENCODER |= {"agent.encoder_first_updates": 4, "agent.encoder_updates": 2, "agent.checks": 2}
SMALL_ENCODER |= {"agent.encoder_interval": 1, "env.resize": [18, 18]}
GPU_LEARNS = {
    "vectors": ("toy_envs:Slider-v0", {}),
    "categories": ("toy_envs:Match-v0", {"env.kwargs.hazard": 0.2}),
    "pictures": ("wm/Dodge-v0", SMALL_ENCODER | {"agent.warmup": 2, "agent.mirror": [0, 2, 1]}),
    "pessimism": ("toy_envs:Slider-v0", {"agent.model": "lstm", "agent.pessimism": 0.5}),
    "plant": (
        "toy_envs:Slider-v0",
        {"plant.limits": ["observation/0<=5"], "plant.max_change": ["action=1"]},
    ),
    # In one dream many candidates choose alike, and rounding would decide their ranks.
    "masks": ("odd_envs:Fenced", {"agent.optimiser": "cma", "agent.dreams_per_candidate": 24}),
}
"""The same for `wm learn`: an environment, and settings."""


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
