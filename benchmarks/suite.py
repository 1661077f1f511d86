"""`wm learn` on groups of tasks, with one setting.

Each result is added to FOLDER/results.jsonl as it comes, and the same command goes on where it
stopped. Two commands with different rows may share a FOLDER. Every run is one process with one
thread. Its time is the processor's until the last round, and its score that of `wm evaluate`.

A row's share is the part of the way from random play to its reference, capped at 1.1. A group's
interval holds 95% of the means that result from drawing each row's seeds again, so it needs
several seeds. --short is the form for daily work: six quick rows on one seed.

The method `peer` is SBX's SAC for Box actions and Stable-Baselines3's DQN for others, and needs
`pip install sbx-rl`. The method `before` is the checkout that --before names; make one with
`git worktree add ../before COMMIT`. The other methods are ablations. `no-model` dreams nothing, but
keeps the model that gives the memory and the novelty. A mean of theirs stands beside that of `wm`
on the same rows and seeds.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import yaml
from options import QUIET
from tasks import GROUPS, SHORT, TASKS, TEST_EPISODES

ABLATIONS: dict[str, dict[str, Any]] = {
    "wm": {},
    "no-model": {"agent.trust": 0},
    "no-real-steps": {"agent.trust": 1, "agent.dreamt_share": 1},
    "no-novelty": {"agent.novelty": 0},
    "no-memory": {"agent.memory_channels": 0},
    "before": {},
}
PEER, RANDOM = "peer", "random"
METHODS = [*ABLATIONS, PEER]
LARGEST_SHARE = 1.1
BY_RETURN = ("dm_control", "dm_pixels")
TUNING_SEED = 100

Row = dict[str, Any]


def time_the_environment() -> list[float]:
    """From now on, its one entry adds up the processor's time in any environment."""
    from wm.envs.making import Limited

    seconds = [0.0]

    def timed(method: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            began, result = time.process_time(), method(*args, **kwargs)
            seconds[0] += time.process_time() - began
            return result

        return call

    for name in ("reset", "step", "render"):
        setattr(Limited, name, timed(getattr(Limited, name)))
    return seconds


def learned(task: str, method: str, seed: int, folder: Path, own: dict[str, Any]) -> dict[str, Any]:
    import wm
    from wm.tracking.jsonl import read_metrics

    env_id, steps, _, keys = TASKS[task]
    overrides = QUIET | {"device": "cpu"} | keys | ABLATIONS[method] | own
    began, clock, in_env = time.process_time(), [], time_the_environment()
    results = wm.learn(
        env_id,
        steps,
        output=folder,
        seed=seed,
        overrides=overrides,
        debug=True,
        callback=lambda _: clock.append((time.process_time(), in_env[0])),
    )
    # The run's own test is short, as it has to fit into the budget.
    tested = results if results["real"]["episodes"] == TEST_EPISODES else None
    tested = tested or wm.evaluate(folder, episodes=TEST_EPISODES, debug=True)
    rows = read_metrics(folder / "loop")
    sizes = [x.stat().st_size for x in folder.rglob("*") if x.is_file() and x.suffix != ".npz"]
    return {
        "beside_episodes": {"files": len(sizes), "megabytes": sum(sizes) / 1e6},
        "real": tested["real"],
        "real_steps": results["real_steps"],
        "seconds": clock[-1][0] - began,
        "seconds_in_the_environment": clock[-1][1],
        "curve": [(row["step"], row["collected_return"]) for row in rows if row["round"]],
        "diagnosis": [problem["name"] for problem in results.get("diagnosis", [])],
    }


def stored(folder: Path) -> list[dict[str, Any]]:
    path = folder / "results.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def rows_of(rows: list[Row], task: str, method: str) -> list[Row]:
    return [row for row in rows if (row["task"], row["method"]) == (task, method)]


def returns(rows: list[Row], task: str, method: str) -> np.ndarray:
    return np.array([row["real"]["mean"] for row in rows_of(rows, task, method)])


def share(rows: list[Row], task: str, mean: Any) -> Any:
    chance = returns(rows, task, RANDOM).mean()
    return np.minimum((mean - chance) / (TASKS[task].reference - chance), LARGEST_SHARE)


def table(rows: list[Row]) -> str:
    lines = ["| Task | Method | Random | Reference | Mean | Share | Each seed | Time | Memory |"]
    lines.append("|---" * 9 + "|")
    for task, method in product(TASKS, METHODS):
        if own := rows_of(rows, task, method):
            mean, reference = returns(rows, task, method).mean(), TASKS[task].reference
            cells = [task, own[0].get("peer", method), f"{returns(rows, task, RANDOM).mean():.4g}"]
            cells += [f"{reference or ''}", f"{mean:.4g}"]
            cells.append(f"{share(rows, task, mean):.2f}" if reference else "")
            cells.append(", ".join(f"{row['seed']}: {row['real']['mean']:.4g}" for row in own))
            slowest = max(own, key=lambda row: row["seconds"])
            cells.append(f"{slowest['seconds'] / 60:.1f} min")
            if seconds := slowest.get("seconds_in_the_environment"):
                cells[-1] += f" ({seconds / 60:.1f} in the environment)"
            cells.append(f"{max(row['gigabytes'] for row in own):.1f} GB")
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def group_means(rows: list[Row]) -> Iterator[str]:
    """dm_control's returns all lie between 0 and 1,000, so they need no share."""
    rng = np.random.default_rng(0)
    for (name, group), method in product(GROUPS.items(), METHODS):
        done = [task for task in group if group[task].reference and rows_of(rows, task, method)]
        means, seeds = [], []
        for task in done:
            own = returns(rows, task, method)
            drawn = np.append(own.mean(), rng.choice(own, (10_000, len(own))).mean(1))
            means.append(drawn if name in BY_RETURN else share(rows, task, drawn))
            seeds.append(len(own))
        if done:
            mean, *drawn = np.mean(means, 0)
            low, high = np.quantile(drawn, [0.025, 0.975])
            interval = f"{low:.3g} to {high:.3g}" if min(seeds) > 1 else "one seed, so no interval"
            measure = "return" if name in BY_RETURN else "share"
            count = f"{len(done)} of {len(group)} rows"
            line = f"{name}, {method}, {count}: mean {measure} {mean:.3g} ({interval})"
            yield line + (beside_wm(rows, name, done, method) if method != "wm" else "")


def beside_wm(rows: list[Row], group: str, tasks: list[str], method: str) -> str:
    means = []
    for task in tasks:
        seeds = {row["seed"] for row in rows_of(rows, task, method)}
        own = returns([row for row in rows if row["seed"] in seeds], task, "wm")
        if len(own) < len(seeds):
            return ""
        means.append(own.mean() if group in BY_RETURN else share(rows, task, own.mean()))
    return f"; wm has {np.mean(means):.3g}"


def seconds_to_reach(row: Row, target: float) -> float:
    """Until five rounds' episodes do on average, noise and all, or else the test. Rounds take
    about equally long."""
    steps, collected = np.array(row["curve"]).T
    (reached,) = np.nonzero(np.convolve(collected, np.ones(5) / 5, "valid") >= target)
    if len(reached):
        return float(row["seconds"] * steps[reached[0] + 4] / steps[-1])
    return float(row["seconds"]) if row["real"]["mean"] >= target else np.inf


def races(rows: list[Row]) -> Iterator[str]:
    """The time to the peer's final return, as a share of the peer's time."""
    shares = []
    for task in TASKS:
        own = [row for row in rows_of(rows, task, "wm") if "curve" in row]
        if own and (peers := rows_of(rows, task, PEER)):
            target = returns(rows, task, PEER).mean()
            seconds = np.mean([row["seconds"] for row in peers])
            each = [seconds_to_reach(row, target) / seconds for row in own]
            shares += each
            shown = ", ".join(f"{row['seed']}: {x:.2f}" for row, x in zip(own, each, strict=True))
            yield f"{task}: the peer's {target:.4g} after these shares of its time: {shown}"
    if reached := [x for x in shares if x < np.inf]:
        mean = np.exp(np.log(reached).mean())
        yield f"{len(reached)} of {len(shares)} runs get there, in a geometric mean of {mean:.2f}"


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    """The returns of the training episodes, exploration included, in 20 bins."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if "curve" in row]
    tasks = [task for task in TASKS if rows_of(rows, task, "wm")]
    height = max(1, -(-len(tasks) // 6))
    figure = Figure(figsize=(16, 2.1 * height), layout="constrained")
    for number, task in enumerate(tasks, 1):
        axes, (_, steps, target, _) = figure.add_subplot(height, 6, number), TASKS[task]
        for method, colour in {"wm": "#0b6e99", PEER: "#c2571a"}.items():
            for count, row in enumerate(rows_of(rows, task, method)):
                x, y = np.array(row["curve"]).T
                bins = np.ceil(20 * x / steps)
                points = [
                    (x[bins == b].mean() / 1000, y[bins == b].mean()) for b in np.unique(bins)
                ]
                label = None if count else row.get("peer", method)
                axes.plot(*np.array(points).T, color=colour, label=label)
        if target:
            axes.axhline(target, color="grey", ls=":", label="reference")
        axes.set(title=task, xlabel="thousand real steps")
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=80)


def run_apart(folder: Path, key: Row, sets: Any, tree: Path) -> None:
    """A process of its own measures its own memory."""
    options = [f"--{k}={v}" for k, v in key.items()] + [f"--set={each}" for each in sets]
    paths = os.pathsep.join(map(str, [tree, Path(__file__).resolve().parent]))
    variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": paths}
    command = [sys.executable, __file__, folder, *options, "--here"]
    if subprocess.run(command, env=variables, check=False).returncode:
        raise click.ClickException(f"{key['task']} failed with seed {key['seed']}")


def run_here(folder: Path, key: Row, sets: Any) -> None:
    task, method, root = key.values()
    own = {k: yaml.safe_load(v) for k, _, v in (each.partition("=") for each in sets)}
    run = folder / f"{task}-{method}-{root}"
    shutil.rmtree(run, ignore_errors=True)  # A resumed run would show too short a time.
    if method in (PEER, RANDOM):
        import peers

        run.mkdir()
        os.chdir(run)  # Some environments leave files.
        row = (peers.peer if method == PEER else peers.random_play)(TASKS[task], root)
    else:
        row = learned(task, method, root, run, own)
    row["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    with (folder / "results.jsonl").open("a") as file:
        file.write(json.dumps(key | row) + "\n")
    shutil.rmtree(run / "cache", ignore_errors=True)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@click.option(
    "--group", "groups", multiple=True, type=click.Choice([*GROUPS]), help="Default: all."
)
@click.option("--task", "tasks", multiple=True, type=click.Choice([*TASKS]))
@click.option("--short", is_flag=True, help=f"{', '.join(SHORT)}, with the seed {TUNING_SEED}.")
@click.option(
    "--method", "methods", multiple=True, type=click.Choice([*METHODS, RANDOM]), default=["wm"]
)
@click.option("--seed", "roots", multiple=True, type=int, help="Default: 0, 1 and 2.")
@click.option(
    "--set", "sets", multiple=True, help="KEY=VALUE, for an experiment in its own FOLDER."
)
@click.option(
    "--before",
    type=click.Path(exists=True, path_type=Path, resolve_path=True),
    help="Another checkout, to run after this one.",
)
@click.option("--show", is_flag=True, help="Run nothing; print the table and draw suite.png.")
@click.option("--here", is_flag=True, hidden=True)
def main(
    folder: Path,
    groups: Any,
    tasks: Any,
    short: bool,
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
    if "before" in methods and not before:
        raise click.UsageError("The method `before` needs --before CHECKOUT.")
    tasks = [*tasks, *(task for name in groups for task in GROUPS[name]), *SHORT * short]
    roots = roots or ([TUNING_SEED] if short else [0, 1, 2])
    methods = [*methods, *["before"] * bool(before)]
    for root, task, method in () if show else product(roots, tasks or TASKS, methods):
        for name, seed in ((RANDOM, 0), (method, root)):
            key = {"task": task, "method": name, "seed": seed}
            tree = before if before and name == "before" else Path(__file__).resolve().parents[1]
            if not any(key.items() <= row.items() for row in stored(folder)):
                run_apart(folder, key, sets, tree)
    if rows := stored(folder):
        click.echo("\n".join([table(rows), "", *group_means(rows), *races(rows)]))
        plot(rows, folder / "suite.png")


if __name__ == "__main__":
    main()
