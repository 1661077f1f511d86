"""Episodes from a table: each row is an observation, the action on it and the reward after it."""

from typing import Any

import numpy as np

from wm.config.schema import DataConfig
from wm.errors import BadInput
from wm.logs.cells import read_cells
from wm.logs.log import Log, episodes_of_rows
from wm.logs.spelling import TIME_ADVICE

_MOST_LEFT_OUT = 0.25
_MOST_BACKWARDS = 0.4
_GAP = 1.5
"""In usual intervals between rows."""


def _columns(settings: DataConfig, rewarded: bool) -> dict[str, list[tuple[str, str]]]:
    names = {"observation": settings.observation, "action": settings.action}
    names |= {"reward": [settings.reward] if settings.reward else []}
    for role in names:
        if not (names[role] or (role == "reward" and rewarded)):
            raise BadInput(f"a table needs --{role}, to name its {role} column(s)", f"data.{role}")
    for name in (name for name in settings.action if name in settings.observation):
        raise BadInput(f"'{name}' cannot be both an observation and an action", "data.action")
    columns = {role: [(name, "number") for name in own] for role, own in names.items()}
    for role, kind in {"episode": "label", "time": "time", "termination": "number"}.items():
        columns[role] = [(name, kind)] if (name := getattr(settings, role)) else []
    return columns


def read_table(table: Any, source: str, settings: DataConfig, rewarded: bool) -> Log:
    """`rewarded`: a function will give the rewards."""
    columns = _columns(settings, rewarded)
    named = [pair for own in columns.values() for pair in own]
    cells = read_cells(table, named, settings.encoding)
    if not len(cells.values):
        return Log(source, [], left_out=[f"{source} has no rows, and is left out"])
    unusable = ~(np.abs(cells.values) < np.finfo(np.float32).max)
    bad, notes = unusable.any(1), []
    if bad.any():
        column = unusable.sum(0).argmax() if bad.mean() > _MOST_LEFT_OUT else None
        row = int((bad if column is None else unusable[:, column]).argmax())
        first = cells.describe(row, int(unusable[row].argmax() if column is None else column))
        if column is not None:
            advice = f" {TIME_ADVICE}" * (named[column][1] == "time")
            raise BadInput(f"{first}; {bad.sum():,} of {len(bad):,} rows lack a number.{advice}")
        notes = [f"{first}. {bad.sum():,} such row(s) are left out, and each splits its episode"]
    if not bad[-1] and _ends_in_sums(cells.values[:, [kind == "number" for _, kind in named]]):
        bad[-1] = True
        notes.append(f"{cells.describe(len(bad) - 1, 0)}, the sum of those above, and is left out")
    edges = np.cumsum([len(own) for own in columns.values()])[:-1]
    part = dict(zip(columns, np.split(cells.values, edges, 1), strict=True))
    order, broken = _sequence(part["episode"], part["time"], bad)
    ended, rewards = part["termination"][order].any(1), part["reward"][order].sum(1)
    rows = (part["observation"][order], part["action"][order], rewards, ended, broken)
    return Log(source, list(episodes_of_rows(*rows)), left_out=notes)


def _ends_in_sums(values: np.ndarray) -> bool:
    above, last = np.nan_to_num(values[:-1]), values[-1]
    apart = np.abs(above.sum(0) - last)
    return bool(len(above) > 2 and last.any() and (apart <= 1e-4 * np.abs(above).sum(0)).all())


def _sequence(labels: np.ndarray, times: np.ndarray, bad: np.ndarray) -> tuple[Any, np.ndarray]:
    """The usable rows in their order, and after which of them the next does not follow.

    `labels` and `times` have one column or none.
    """
    order, turns = np.arange(len(bad)), (labels[1:] != labels[:-1]).any(1).sum() > len(bad) / 2
    if labels.size and (turns or times.size):  # Times split the episodes that share a label.
        _, firsts, groups = np.unique(labels[:, 0], return_index=True, return_inverse=True)
        order = firsts[groups].argsort(kind="stable")
    same = (labels[order][1:] == labels[order][:-1]).all(1) & ~bad[order][1:] & ~bad[order][:-1]
    # A row without its label may belong to any episode.
    same &= np.diff(np.isnan(labels).any(1).cumsum()[order]) == 0
    if times.size and same.any():
        steps = np.diff(times[order, 0])
        advice = "If several episodes run side by side, name their column with --episode"
        if min(np.mean(steps[same] < 0), np.mean(steps[same] > 0)) > _MOST_BACKWARDS:
            raise BadInput(f"the rows are not in order of time; sort them. {advice}", "data.time")
        if not (usual := np.median(steps[same])):
            raise BadInput(f"most rows have the time of the row before. {advice}", "data.time")
        same &= (steps / usual > 0) & (steps / usual <= _GAP)
        if usual < 0:  # The newest row comes first.
            order, same = order[::-1], same[::-1]
    usable = ~bad[order]
    return order[usable], ~np.append(same, False)[usable]
