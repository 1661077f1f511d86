"""For a run that learned from data: the model's error, and how far the controller strays."""

from typing import Any, NamedTuple

import numpy as np

from wm.envs.menu import whole_of
from wm.models import State
from wm.real.policy import ControllerPolicy
from wm.run.results import number
from wm.run.snapshots import read_snapshot
from wm.tools.report.evidence import Evidence
from wm.tools.world_model import open_loop

_HORIZONS = (1, 5, 10, 20)
_MOST_STARTS, _MOST_COLUMNS = 1000, 100
_STEADY = 0.01


class Table(NamedTuple):
    title: str
    text: str
    header: list[str]
    rows: list[list[str]]


def tables(evidence: Evidence) -> list[Table]:
    sample = evidence.sampled_states(_MOST_STARTS)
    found = [_errors(evidence, *sample)]
    return [*found, _straying(evidence, *sample)] if evidence.has("selection") else found


def _errors(evidence: Evidence, states: State, episodes: np.ndarray, steps: np.ndarray) -> Table:
    batch, names = evidence.batch, evidence.interface.observation_names
    real = [evidence.episode(entry) for entry in evidence.entries]
    lengths = np.array([len(each.actions) - each.terminated for each in real])[episodes]
    ahead = (steps[:, None] + np.arange(max(_HORIZONS))).clip(max=batch["action"].shape[1] - 1)
    dreamt = open_loop(evidence.model, states, batch["action"][episodes[:, None], ahead], _STEADY)

    def truth(rows: np.ndarray, later: int) -> np.ndarray:
        pairs = [(real[e], t + later) for e, t in zip(episodes[rows], steps[rows], strict=True)]
        seen: Any = [each.observations["vector"][t] if names else [] for each, t in pairs]
        return np.c_[np.array(seen), [each.rewards[max(t - 1, 0)] for each, t in pairs]]

    header, columns = ["Column"], []
    for horizon, step in enumerate(dreamt, 1):
        if horizon in _HORIZONS and (known := steps + horizon <= lengths).any():
            vector = evidence.decode(step.state.z[0]).get("vector", np.zeros((len(steps), 0)))
            guesses = (np.c_[vector, step.reward[0]][known], truth(known, 0))
            model, trivial = (
                np.sqrt(np.square(x - truth(known, horizon)).mean(0)) for x in guesses
            )
            header.append(f"{horizon} step{'s' * (horizon > 1)} ahead")
            columns.append(
                [f"{number(a)} ({number(b)})" for a, b in zip(model, trivial, strict=True)]
            )
    rows = [
        [*row]
        for row in zip([*names, evidence.config.data.reward or "reward"], *columns, strict=True)
    ]
    text = (
        f"The root mean square error on {len(real)} held-out episode(s), given their actions, in "
        "each column's own unit. In brackets: that of assuming no change."
    )
    return Table("The model's error", text, header, rows[:-1][:_MOST_COLUMNS] + rows[-1:])


def _straying(evidence: Evidence, states: State, episodes: np.ndarray, steps: np.ndarray) -> Table:
    snapshot = read_snapshot(evidence.run.path)
    codec, whole = snapshot.interface.action, whole_of(snapshot.interface.action)
    uniform = evidence.rng.random((len(steps), codec.size), np.float32)
    both = (
        evidence.batch["action"][episodes, steps].numpy(),
        ControllerPolicy(snapshot).decide(states, uniform),
    )
    logged, own = (np.stack([whole.flat(codec.to_env(row)) for row in rows]) for rows in both)
    names = evidence.interface.action_columns or [f"action[{n}]" for n in range(whole.size)]
    rows = []
    for name, theirs, ours, choice in zip(names, logged.T, own.T, whole.bounds[2], strict=True):
        spreads = (f"{number(x.mean())} ± {number(x.std())}" for x in (theirs, ours))
        apart = np.abs(ours - theirs)
        rows.append(
            [
                name,
                *spreads,
                f"differs in {(apart > 0).mean():.0%}" if choice else number(apart.mean()),
            ]
        )
    text = (
        "What the controller would do in the held-out episodes' states, beside what was done. The "
        "further it strays, in units of the logs' own spread, the less the logs back the estimate."
    )
    header = ["Action", "Logged: mean ± deviation", "Controller", "Mean distance"]
    return Table("How far the controller strays", text, header, rows[:_MOST_COLUMNS])
