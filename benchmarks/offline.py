"""`wm learn --data` on logs of random and of mediocre play, beside the logs and behaviour cloning.

Each result is added to FOLDER/results.jsonl as it comes, and the same command goes on where it
stopped. All three players are scored on the same 50 real episodes, which no training has seen. A
log is a CSV file of 20,000 rows. Mediocre play is a known controller of which each action is, by a
fixed chance, replaced by a random one.
"""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import click
import gymnasium
import numpy as np
import torch
import yaml
from gymnasium.envs.box2d.lunar_lander import heuristic
from options import QUIET
from torch import nn

import wm
from wm.seeds import Purpose, seeds

ROWS, EPISODES = 20_000, 50


def swing(env: Any, seen: np.ndarray) -> np.ndarray:
    """Pump energy in, and balance near the top."""
    angle, speed = np.arctan2(seen[1], seen[0]), seen[2]
    pumping = -speed * (speed**2 / 2 + 15 * (seen[0] - 1))
    return np.clip([-12 * angle - 2.5 * speed if seen[0] > 0.85 else pumping], -2, 2)


# The id, the known controller, and the chance that mediocre play acts at random.
TASKS: dict[str, tuple[str, Any, float]] = {
    "pendulum": ("Pendulum-v1", swing, 0.6),
    "cartpole": ("CartPole-v1", lambda env, seen: int(seen[2] + 0.3 * seen[3] > 0), 0.7),
    "lunarlander": ("LunarLanderContinuous-v3", heuristic, 0.5),
}


def episode(env: Any, act: Any, seed: int) -> list[list[float]]:
    """Rows of the seed, the observation, the action, the reward and the termination."""
    (seen, _), rows, over = env.reset(seed=seed), [], False
    env.action_space.seed(seed)
    while not over:
        action = act(seen)
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append([seed, *seen, *np.ravel(action), reward, terminated])
        seen, over = after, terminated or truncated
    return rows


def tested(env: Any, act: Any, root: int) -> float:
    held_out = seeds(root, Purpose.TEST, count=EPISODES)
    return statistics.mean(sum(row[-2] for row in episode(env, act, seed)) for seed in held_out)


def cloned(env: Any, seen: np.ndarray, actions: np.ndarray, root: int) -> Any:
    """Two layers of 256, by squared error or cross-entropy. It takes its likeliest action."""
    torch.manual_seed(root)
    choices, centre, spread = getattr(env.action_space, "n", 0), seen.mean(0), seen.std(0) + 1e-6
    x, y = torch.tensor((seen - centre) / spread).float(), torch.tensor(actions).float()
    layers = [nn.Linear(x.shape[1], 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(256, choices or y.shape[1]))
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    loss = nn.CrossEntropyLoss() if choices else nn.MSELoss()
    for rows in torch.randint(len(x), (3000, 256)):
        optimiser.zero_grad()
        loss(network(x[rows]), y[rows, 0].long() if choices else y[rows]).backward()
        optimiser.step()

    def act(observation: np.ndarray) -> Any:
        output = network(torch.tensor((observation - centre) / spread).float()).detach().numpy()
        return int(output.argmax()) if choices else output

    return act


def measure(folder: Path, task: str, play: str, root: int, own: dict[str, Any]) -> dict[str, Any]:
    env_id, known, chance = TASKS[task]
    env, rng, rows = gymnasium.make(env_id), np.random.default_rng(root), []

    def operator(seen: np.ndarray) -> Any:
        random = play == "random" or rng.random() < chance
        return env.action_space.sample() if random else known(env, seen)

    for seed in seeds(root, Purpose.COLLECT, count=ROWS):
        rows += episode(env, operator, seed) if len(rows) < ROWS else []
    table, width = np.array(rows[:ROWS], float), env.observation_space.shape[0]
    observation = [f"x{n}" for n in range(width)]
    action = [f"u{n}" for n in range(table.shape[1] - width - 3)]
    header, run = (
        ",".join(["seed", *observation, *action, "r", "end"]),
        folder / f"{task}-{play}-{root}",
    )
    np.savetxt(file := run.with_suffix(".csv"), table, "%.10g", ",", header=header, comments="")
    columns = {"observation": observation, "action": action, "reward": "r", "termination": "end"}
    began = time.process_time()
    options = {"output": run, "seed": root, "overrides": QUIET | own, "debug": True}
    results = wm.learn(data=file, episode="seed", dithered=True, **columns, **options)
    seconds = time.process_time() - began
    clone = cloned(env, table[:, 1 : 1 + width], table[:, 1 + width : -2], root)
    real = wm.evaluate(run, env=env_id, episodes=EPISODES, debug=True)["real"]["mean"]
    rivals = {"logs": tested(env, operator, root), "cloning": tested(env, clone, root)}
    return rivals | {"wm": real, "verdict": results["verdict"], "seconds": seconds}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice([*TASKS]), default=[*TASKS])
@click.option("--play", "plays", multiple=True, default=["random", "mediocre"])
@click.option("--seed", "roots", multiple=True, type=int, default=[0, 1, 2])
@click.option("--set", "sets", multiple=True, help="KEY=VALUE, for an experiment in its FOLDER.")
def main(folder: Path, tasks: Any, plays: Any, roots: Any, sets: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "results.jsonl").touch()
    own = {k: yaml.safe_load(v) for k, _, v in (each.partition("=") for each in sets)}
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for key in ({"task": t, "play": p, "root": r} for r in roots for t in tasks for p in plays):
        if not any(key.items() <= row.items() for row in rows):
            rows.append(key | measure(folder, own=own, **key))
            with path.open("a") as file:
                file.write(json.dumps(rows[-1]) + "\n")
    click.echo(
        "| Task | Logs of | Logs | Cloning | `wm` | Each seed, with its verdict | CPU time |"
    )
    click.echo("|---" * 7 + "|")
    for task, play in dict.fromkeys((row["task"], row["play"]) for row in rows):
        alike = [row for row in rows if (row["task"], row["play"]) == (task, play)]
        names = ("logs", "cloning", "wm", "seconds")
        *scores, seconds = (f"{statistics.mean(r[k] for r in alike):.0f}" for k in names)
        each = ", ".join(f"{row['root']}: {row['wm']:.0f} ({row['verdict']})" for row in alike)
        click.echo(f"| {task} | {play} | {' | '.join(scores)} | {each} | {seconds} s |")


if __name__ == "__main__":
    main()
