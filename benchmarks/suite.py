"""`wm learn` on many tasks with one setting, beside Stable-Baselines3 on the same steps and core.

Each result is added to FOLDER/results.jsonl as it comes, and the same command goes on where it
stopped. Every run is one process with one thread. Its time is the processor's until the last round,
and its score that of `wm evaluate`. The peer is SAC for Box actions and DQN for others, with their
defaults; it needs `pip install stable-baselines3`.

With --before, another checkout runs each row at the same time, as the method `before`, and the
ratio of their times is printed. Make one with `git worktree add ../before COMMIT`.
"""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any

import click
import yaml
from options import QUIET
from tasks import TASKS

from wm.config.loading import read_config

ABLATIONS: dict[str, dict[str, Any]] = {
    "wm": {},
    "no-critic": {"agent.discount": None},
    "cma-es": {
        "agent.optimiser": "cma",
        "agent.population": 32,
        "agent.dreams_per_candidate": 24,
        "agent.sigma": 0.03,
    },
    "no-evolution": {"agent.search_rate": 1e-30},
    "before": {},
}
TEST_EPISODES = 50
PEER = "peer"


def learned(task: str, method: str, seed: int, folder: Path, own: dict[str, Any]) -> dict[str, Any]:
    import wm
    from wm.tracking.jsonl import read_metrics

    env_id, steps, _, keys = TASKS[task]
    overrides = QUIET | {"device": "cpu"} | keys | ABLATIONS[method] | own
    began, clock = time.process_time(), []
    results = wm.learn(
        env_id,
        steps,
        output=folder,
        seed=seed,
        overrides=overrides,
        debug=True,
        callback=lambda _: clock.append(time.process_time()),
    )
    # The run's own test is short, as it has to fit into the budget.
    tested = results if results["real"]["episodes"] == TEST_EPISODES else None
    tested = tested or wm.evaluate(folder, episodes=TEST_EPISODES, debug=True)
    rows = read_metrics(folder / "loop")
    return {
        "real": tested["real"],
        "real_steps": results["real_steps"],
        "seconds": clock[-1] - began,
        "curve": [(row["step"], row["collected_return"]) for row in rows if row["round"]],
        "diagnosis": [problem["name"] for problem in results.get("diagnosis", [])],
    }


def peer(task: str, seed: int) -> dict[str, Any]:
    import gymnasium
    import numpy as np
    from stable_baselines3 import DQN, SAC
    from stable_baselines3.common.monitor import Monitor

    from wm.config import CollectConfig
    from wm.envs import probe_env, seeded_env
    from wm.real.evaluate import describe
    from wm.seeds import Purpose, seeds

    env_id, steps, _, keys = TASKS[task]
    config = read_config({"env.id": env_id} | keys)
    codec, repeat = probe_env(config.env, CollectConfig()).observation, config.env.action_repeat
    pixels = codec.image_shape and min(codec.image_shape[:2]) >= 36  # Its CNN needs that many.

    class Prepared(gymnasium.Wrapper[Any, Any, Any, Any]):
        """It sees what `wm` sees, and repeats actions as `wm` does."""

        def seen(self, observation: Any) -> np.ndarray:
            parts = codec.encode(observation)
            scaled = (x.ravel() / (255 if name == "image" else 1) for name, x in parts.items())
            return parts["image"] if pixels else np.concatenate(list(scaled), dtype=np.float32)

        def reset(self, **options: Any) -> tuple[Any, Any]:
            observation, info = self.env.reset(**options)
            return self.seen(observation), info

        def step(self, action: Any) -> Any:
            total = 0.0
            for _ in range(repeat):
                observation, reward, terminated, truncated, info = self.env.step(action)
                total += float(reward)
                if terminated or truncated:
                    break
            return self.seen(observation), total, terminated, truncated, info

    env = Prepared(seeded_env(config.env))
    sample = env.reset(seed=0)[0]
    bounds = (0, 255) if pixels else (-np.inf, np.inf)
    env.observation_space = gymnasium.spaces.Box(*bounds, sample.shape, sample.dtype.type)
    kind = SAC if isinstance(env.action_space, gymnasium.spaces.Box) else DQN
    monitor, began = Monitor(env), time.process_time()
    model = kind("CnnPolicy" if pixels else "MlpPolicy", monitor, seed=seed, device="cpu")
    model.learn(steps // repeat)
    seconds, returns = time.process_time() - began, []
    for episode in seeds(seed, Purpose.TEST, count=TEST_EPISODES):
        (seen, _), total, over = env.reset(seed=episode), 0.0, False
        while not over:
            seen, reward, *ends, _ = env.step(model.predict(seen, deterministic=True)[0])
            total, over = total + reward, any(ends)
        returns.append(total)
    env.close()
    ends = (repeat * np.cumsum(monitor.get_episode_lengths())).tolist()
    curve = list(zip(ends, monitor.get_episode_rewards(), strict=True))
    facts = {"peer": kind.__name__, "real_steps": steps, "seconds": seconds}
    return facts | {"real": describe(returns), "curve": curve}


def stored(folder: Path) -> list[dict[str, Any]]:
    path = folder / "results.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def table(rows: list[dict[str, Any]]) -> str:
    lines = ["| Task | Method | Target | Mean | Each seed | Training | Memory |", "|---" * 7 + "|"]
    for task, (_, _, target, _) in TASKS.items():
        for method in [*ABLATIONS, PEER]:
            if own := [row for row in rows if (row["task"], row["method"]) == (task, method)]:
                mean = statistics.mean(row["real"]["mean"] for row in own)
                each = ", ".join(f"{row['seed']}: {row['real']['mean']:.4g}" for row in own)
                minutes = max(row["seconds"] for row in own) / 60
                cost = f"{minutes:.1f} min | {max(row['gigabytes'] for row in own):.1f} GB"
                name = own[0].get("peer", method)
                lines.append(f"| {task} | {name} | {target or ''} | {mean:.4g} | {each} | {cost} |")
    return "\n".join(lines)


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    """The returns of the training episodes, exploration included, in 20 bins."""
    import numpy as np
    from matplotlib.figure import Figure

    tasks = [task for task in TASKS if any(row["task"] == task for row in rows)]
    height = -(-len(tasks) // 4)
    figure = Figure(figsize=(12, 2.3 * height), layout="constrained")
    for number, task in enumerate(tasks, 1):
        axes, (_, steps, target, _) = figure.add_subplot(height, 4, number), TASKS[task]
        for method, colour in {"wm": "#0b6e99", PEER: "#c2571a"}.items():
            for count, row in enumerate(
                r for r in rows if (r["task"], r["method"]) == (task, method)
            ):
                x, y = np.array(row["curve"]).T
                bins = np.ceil(20 * x / steps)
                points = [
                    (x[bins == b].mean() / 1000, y[bins == b].mean()) for b in np.unique(bins)
                ]
                label = None if count else row.get("peer", method)
                axes.plot(*np.array(points).T, color=colour, label=label)
        if target:
            axes.axhline(target, color="grey", ls=":", label="target")
        axes.set(title=task, xlabel="thousand real steps")
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=80)


def ratios(rows: list[dict[str, Any]]) -> list[str]:
    seconds = {(row["method"], row["task"], row["seed"]): row["seconds"] for row in rows}
    return [
        f"{task}, seed {seed}: {own / seconds['before', task, seed]:.2f} times the time of before"
        for (method, task, seed), own in seconds.items()
        if method == "wm" and ("before", task, seed) in seconds
    ]


def started(folder: Path, key: dict[str, Any], sets: Any, tree: Path) -> "subprocess.Popen[bytes]":
    """A process of its own measures its own memory."""
    options = [f"--{k}={v}" for k, v in key.items()] + [f"--set={each}" for each in sets]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(tree)}
    return subprocess.Popen([sys.executable, __file__, folder, *options, "--here"], env=variables)


def run_here(folder: Path, key: dict[str, Any], sets: Any) -> None:
    task, method, root = key.values()
    own = {k: yaml.safe_load(v) for k, _, v in (each.partition("=") for each in sets)}
    run = folder / f"{task}-{method}-{root}"
    shutil.rmtree(run, ignore_errors=True)  # A resumed run would show too short a time.
    if method == PEER:
        run.mkdir()
        os.chdir(run)  # Some environments leave files.
    row = peer(task, root) if method == PEER else learned(task, method, root, run, own)
    row["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    with (folder / "results.jsonl").open("a") as file:
        file.write(json.dumps(key | row) + "\n")
    shutil.rmtree(run / "cache", ignore_errors=True)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@click.option(
    "--task", "tasks", multiple=True, type=click.Choice([*TASKS]), default=[*TASKS]
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice([*ABLATIONS, PEER]),
    default=["wm", PEER],
)
@click.option("--seed", "roots", multiple=True, type=int, default=[0, 1, 2])
@click.option(
    "--set", "sets", multiple=True, help="KEY=VALUE, for an experiment in its own FOLDER."
)
@click.option(
    "--before",
    type=click.Path(exists=True, path_type=Path, resolve_path=True),
    help="Another checkout, to run beside this one.",
)
@click.option("--show", is_flag=True, help="Run nothing; print the table and draw suite.png.")
@click.option("--here", is_flag=True, hidden=True)
def main(
    folder: Path,
    tasks: Any,
    methods: Any,
    roots: Any,
    sets: Any,
    before: Path | None,
    show: bool,
    here: bool,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if here:
        return run_here(folder, {"task": tasks[0], "method": methods[0], "seed": roots[0]}, sets)
    for root, task, method in () if show else product(roots, tasks, methods):
        trees = {method: Path(__file__).resolve().parents[1]}
        trees |= {"before": before} if before and method == "wm" else {}
        running = []
        for name, tree in trees.items():
            key = {"task": task, "method": name, "seed": root}
            if not any(key.items() <= row.items() for row in stored(folder)):
                running.append(started(folder, key, sets, tree))
        if any([process.wait() for process in running]):  # noqa: C419  (It waits for each.)
            raise click.ClickException(f"{task} failed with seed {root}")
    if rows := stored(folder):
        click.echo("\n".join([table(rows), *ratios(rows)]))
        plot(rows, folder / "suite.png")


if __name__ == "__main__":
    main()
