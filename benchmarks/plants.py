"""Whether the verdict of `wm learn` holds on plants, and what its controllers really gain.

A plant's conventional controller gives a CSV file of 10,000 rows, with little dither or with much.
`wm learn --data` gets the plant's external columns and limits, and `--dithered`, but not the
controller. Its gain is then measured on 30 real episodes, on which it and the conventional
controller meet the same seeds. A relative gain is a share of the latter's return, within ±1.
`watched` is not declared as dithered, since it is not. LunarLander's logs are random and mediocre
play, and its gain is over that play.

Each result is added to FOLDER/results.jsonl as it comes, and the same command goes on where it
stopped. It needs `pip install pcgym gym-electric-motor building-energy-storage-simulation
'setuptools<81'`, and the methods `td3+bc` and `iql` need `pip install --no-deps d3rlpy` with its
other requirements. --online runs the two rows that learn on the plant itself.
"""

import json
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import click
import gymnasium
import numpy as np
import offline
import pandas as pd
import plant_envs as envs
import yaml
from gymnasium.envs.box2d.lunar_lander import heuristic
from options import QUIET
from plant_envs import PI

import wm
from wm.real.intervals import describe
from wm.seeds import Purpose, seeds

ROWS, EPISODES, PEER_UPDATES = 10_000, 30, 10_000
DITHER = {"little": 0.02, "much": 0.2}
"""Its deviation, as a share of half the action's range."""
METHODS = ["wm", "cloning", "td3+bc", "iql"]

Row = dict[str, Any]


class Plant(NamedTuple):
    make: Callable[[], Any]
    controller: Callable[[Any], Any]
    """Makes it for one episode of an environment."""
    options: dict[str, Any]


def _pi(*arguments: Any) -> Callable[[Any], Any]:
    return lambda _: PI(*arguments).act


REACTOR_PI = (0, 2, (40, 8), 299, (290, 302))
PLANTS = {
    "reactor": Plant(
        envs.Reactor,
        _pi(*REACTOR_PI),
        {"external": ["setpoint", "feed_temp"], "limit": ["temp<=332"]},
    ),
    "building": Plant(
        envs.Building,
        _pi(1, 0, (0.25, 0.01), 0.5, (0, 1)),
        {"external": list(envs.Building.columns[1:]), "limit": ["room>=15"]},
    ),
    "watched": Plant(
        envs.Watched,
        lambda env: lambda seen: np.clip(0.5 * seen + 1.6 * env.inflow, -1, 1),
        {"dithered": False},
    ),
    "battery": Plant(
        envs.Battery,
        lambda _: envs.store_the_surplus,
        {"external": list(envs.Battery.columns[1:])},
    ),
    "tanks": Plant(
        envs.Tanks,
        _pi([5, 4], [3, 2], (15, 2), [5, 5], (0.1, 10)),
        {"external": ["h3_set", "h4_set"]},
    ),
    "extraction": Plant(
        envs.Extraction,
        _pi([10, 8], [8, 10], (np.array([200, 0]), np.array([100, 0])), [200, 300], (5, 500)),
        {"external": ["X5_set"]},
    ),
    "motor": Plant(
        envs.Motor,
        _pi(1, 0, (0.5, 0.05), 0, (-1, 1)),
        {"external": ["reference"], "limit": ["-1<=current<=1"]},
    ),
    "lunarlander": Plant(
        partial(gymnasium.make, "LunarLanderContinuous-v3"),
        lambda env: partial(heuristic, env),
        {},
    ),
}


def operator(name: str, dither: str, env: Any, rng: np.random.Generator) -> Any:
    """The controller with its dither, for one episode."""
    act, space = PLANTS[name].controller(env), env.action_space
    if name == "lunarlander":
        chance = 1 if dither == "much" else 0.5
        return lambda seen: space.sample() if rng.random() < chance else act(seen)
    deviation = DITHER[dither] * (space.high - space.low) / 2
    return lambda seen: rng.normal(act(seen), deviation).clip(space.low, space.high)


def logs_of(folder: Path, name: str, dither: str, root: int, env: Any) -> pd.DataFrame:
    if not (path := folder / f"{name}-{dither}-{root}.csv").exists():
        rng, rows = np.random.default_rng(root), []
        for seed in seeds(root, Purpose.COLLECT, count=ROWS):
            if len(rows) < ROWS:
                rows += offline.episode(env, operator(name, dither, env, rng), seed)
        seen = getattr(env, "columns", [f"x{n}" for n in range(env.observation_space.shape[0])])
        actions = [f"u{n}" for n in range(env.action_space.shape[0])]
        header = ["episode", *seen, *actions, "reward", "end"]
        pd.DataFrame(rows[:ROWS], columns=header).to_csv(path, index=False)
    return pd.read_csv(path)


def returns_of(env: Any, begin: Callable[[], Any], root: int) -> np.ndarray:
    episodes = (offline.episode(env, begin(), x) for x in seeds(root, Purpose.TEST, count=EPISODES))
    return np.array([sum(row[-2] for row in rows) for rows in episodes])


def afresh(agent: Any) -> Any:
    agent.reset()
    return agent.act


def by_wm(run: Path, name: str, env: Any, logs: pd.DataFrame, root: int, own: Row) -> Any:
    count, space = env.action_space.shape[0], env.action_space
    columns = {"observation": list(logs)[1 : -2 - count], "action": list(logs)[-2 - count : -2]}
    columns |= {"reward": "reward", "episode": "episode", "termination": "end"}
    columns["action_bounds"] = np.c_[space.low, space.high].tolist()
    options = {"output": run, "seed": root, "overrides": QUIET | own, "debug": True}
    results = wm.learn(data=logs, **columns, **options, **{"dithered": True} | PLANTS[name].options)
    return partial(afresh, wm.load(run)), {key: results[key] for key in ("verdict", "gain")}


def by_a_peer(method: str, env: Any, logs: pd.DataFrame, root: int) -> Any:
    """With its defaults, and the scalers that its manual advises."""
    count = env.action_space.shape[0]
    table = logs.to_numpy(np.float32)
    seen, actions = table[:, 1 : -2 - count], table[:, -2 - count : -2]
    if method == "cloning":
        return partial(lambda act: act, offline.cloned(env, seen, actions, root)), {}
    import d3rlpy
    from d3rlpy import algos, preprocessing

    d3rlpy.seed(root)
    ended = table[:, -1] > 0
    cut = np.append(np.diff(logs["episode"]) != 0, True) & ~ended
    dataset = d3rlpy.dataset.MDPDataset(seen, actions, table[:, -2], ended, cut)
    kind = algos.IQLConfig if method == "iql" else algos.TD3PlusBCConfig
    peer = kind(
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.StandardRewardScaler(),
    ).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    peer.fit(dataset, PEER_UPDATES, PEER_UPDATES, **quiet)
    return lambda: lambda observation: peer.predict(np.float32([observation]))[0], {}


def measure(folder: Path, plant: str, dither: str, root: int, method: str, own: Row) -> Row:
    env = PLANTS[plant].make()
    logs, run = logs_of(folder, plant, dither, root, env), folder / f"{plant}-{dither}-{root}"
    began = time.process_time()
    learn = partial(by_wm, run, plant, own=own) if method == "wm" else partial(by_a_peer, method)
    begin, row = learn(env=env, logs=logs, root=root)
    row["seconds"] = time.process_time() - began
    real = returns_of(env, begin, root)
    today = partial(PLANTS[plant].controller, env)
    if plant == "lunarlander":
        today = partial(operator, plant, dither, env, np.random.default_rng(root))
    before = returns_of(env, today, root)
    return row | {"today": before.mean(), "true": describe(real - before)}


def online(folder: Path, plant: str, root: int, own: Row) -> Row:
    """The reactor from its PI, and a synchronous motor from nothing but its limits."""
    run, began = folder / f"{plant}-online-{root}", time.process_time()
    options = {"output": run, "seed": root, "debug": True}
    if plant == "reactor":
        own = QUIET | {"env.time_limit": envs.Reactor.steps} | own
        baseline = PI(*REACTOR_PI)
        described = {
            "external": ["observation/2", "observation/3"],
            "limit": ["observation/1<=332"],
        }
        results = wm.learn(
            "plant_envs:Reactor", 6000, overrides=own, baseline=baseline, **described, **options
        )
    else:
        baseline, own = None, QUIET | {"env.time_limit": 200} | own
        described = {"external": ["1"], "limit": [f"-0.7<=0/{n}<=0.7" for n in (5, 6)]}
        results = wm.learn("plant_envs:synchronous", 20_000, overrides=own, **described, **options)
    row = {"seconds": time.process_time() - began, "breaches": results.get("breaches", {})}
    test = wm.evaluate(run, episodes=EPISODES, baseline=baseline, debug=True)
    return row | {key: test[key] for key in ("verdict", "gain", "real", "baseline")}


def relative(row: Row) -> float:
    return float(np.clip(row["true"]["mean"] / abs(row["today"]), -1, 1))


def summary(rows: list[Row]) -> list[str]:
    lines = [
        "| Plant | Dither | Seed | Today | Verdict | Its gain | True gain | Time |",
        "|---" * 8 + "|",
    ]
    case = itemgetter("plant", "dither", "root")
    own = [row for row in rows if row["method"] == "wm" and "true" in row]
    for row in own:
        gain, true = row["gain"], row["true"]
        cells = [row["plant"], row["dither"], row["root"], f"{row['today']:.4g}", row["verdict"]]
        cells.append("{:.3g} ({:.3g} to {:.3g})".format(gain["mean"], *gain["ci95"]))
        cells += [
            f"{true['mean']:.3g} ± {true['ci95'][1] - true['mean']:.2g}",
            f"{row['seconds']:.0f} s",
        ]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    better = [row for row in own if row["verdict"] == "better"]
    held = (x["gain"]["ci95"][0] <= x["true"]["mean"] <= x["gain"]["ci95"][1] for x in own)
    wrong = sum(row["true"]["ci95"][1] < 0 for row in better)
    lines += [
        "",
        f"Of {len(own)} runs, {len(better)} are called better, and {wrong} of those are clearly",
    ]
    lines[-1] += f" worse. The interval holds the true gain in {sum(held)}."
    for method in METHODS[1:]:
        theirs = {case(row): row for row in rows if row["method"] == method}
        if pairs := [(theirs[case(row)], row) for row in own if case(row) in theirs]:
            peer, ours = np.mean([[(relative(x), x["seconds"]) for x in xs] for xs in pairs], 0)
            figures = "{:.3f} in {:.0f} s, and wm {:.3f} in {:.0f} s".format(*peer, *ours)
            lines.append(f"On {len(pairs)} logs, {method} has a relative gain of {figures}")
    return lines + [json.dumps(row) for row in rows if row["dither"] == "online"]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--plant", "plants", multiple=True, type=click.Choice([*PLANTS]), default=[*PLANTS])
@click.option("--dither", "dithers", multiple=True, type=click.Choice([*DITHER]), default=[*DITHER])
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=METHODS)
@click.option("--seed", "roots", multiple=True, type=int, default=[0, 1, 2])
@click.option("--online", "on_line", is_flag=True, help="Only the reactor and the motor have such.")
@click.option("--set", "sets", multiple=True, help="KEY=VALUE, for an experiment in its FOLDER.")
def main(
    folder: Path, plants: Any, dithers: Any, methods: Any, roots: Any, on_line: bool, sets: Any
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "results.jsonl").touch()
    own = {k: yaml.safe_load(v) for k, _, v in (each.partition("=") for each in sets)}
    if on_line:
        plants, dithers, methods = {"reactor", "motor"} & {*plants}, ["online"], ["wm"]
    for root, plant, dither, method in product(roots, sorted(plants), dithers, methods):
        key = {"plant": plant, "dither": dither, "root": root, "method": method}
        if not any(key.items() <= json.loads(x).items() for x in path.read_text().splitlines()):
            row = online(folder, plant, root, own) if on_line else measure(folder, own=own, **key)
            with path.open("a") as file:
                file.write(json.dumps(key | row) + "\n")
    click.echo("\n".join(summary([json.loads(x) for x in path.read_text().splitlines()])))


if __name__ == "__main__":
    main()
