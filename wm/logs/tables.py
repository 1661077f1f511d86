"""Episodes from a table: each row is an observation, the action on it and the reward after it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from wm.config.schema import DataConfig
from wm.errors import BadInput
from wm.logs.cells import Cells, cells_of
from wm.logs.extremes import is_code
from wm.logs.log import MOST_LEFT_OUT, Log
from wm.logs.names import places_of
from wm.logs.records import csv_records, sheet_records
from wm.logs.sequence import sequence
from wm.logs.spelling import (
    MOST_WORDS,
    blanks_of,
    check_separators,
    labels_of,
    numbers_of,
    words_of,
)
from wm.logs.times import TIME_ADVICE, times_of

Columns = dict[str, list[str]]
"""The names for each role, such as `observation` and `time`."""

_ADVICE = dict.fromkeys(("observation", "action"), f" Categories may have {MOST_WORDS} words.")
_ADVICE["time"] = f" {TIME_ADVICE}"


def columns_of(settings: DataConfig, rewarded: bool) -> Columns:
    """`rewarded`: a function will give the rewards."""
    columns = {"observation": settings.observation, "action": settings.action}
    for role in ("reward", "episode", "time", "termination"):
        columns[role] = [name] if (name := getattr(settings, role)) else []
    for role in ("observation", "action", *["reward"] * (not rewarded)):
        if not columns[role]:
            raise BadInput(f"a table needs --{role}, to name its {role} column(s)", f"data.{role}")
    for name in (name for name in settings.action if name in settings.observation):
        raise BadInput(f"'{name}' cannot be both an observation and an action", "data.action")
    return columns


def _names(columns: Columns) -> list[str]:
    return [name for own in columns.values() for name in own]


def read_csv(path: Path, columns: Columns, encoding: str) -> Log:
    with csv_records(path, _names(columns), encoding) as records:
        return read_table(records, str(path), columns)


def read_workbook(path: Path, columns: Columns, alone: bool) -> Iterator[Log]:
    """Each sheet is a table. A workbook that was named `alone` must have one with the columns."""
    others, any_read = [], False
    for records, has_columns in sheet_records(path, _names(columns)):
        if has_columns:
            any_read = True
            yield read_table(records, records.source, columns)
        else:
            others.append((records.source, records.header))
    if alone and others and not any_read:
        places_of(_names(columns), others[0][1], others[0][0])
    for source, _ in others:
        yield Log(source, notices=[f"{source} lacks the columns, and is left out"])


def read_table(table: Any, source: str, columns: Columns) -> Log:
    """`table` is what `cells_of` takes."""
    roles = np.array([role for role, own in columns.items() for _ in own])
    with cells_of(table, source, _names(columns)) as cells:
        log = Log(source, len(cells.rows))
        if not log.rows:
            log.notices.append(f"{source} has no rows, and is left out")
            return log
        values = _values(log, cells, roles)
        slow = _slow_sensors(cells, values, roles)
        bad = _bad_rows(log, cells, values, roles, slow)
    log.columns = {f"{role}s": columns[role] for role in ("observation", "action", "reward")}
    labels, times = values[:, roles == "episode"], values[:, roles == "time"]
    order, broken = sequence(log, cells.rows, values, labels, times, bad)
    values, rows = values[order], cells.rows[order]
    ended = values[:, roles == "termination"].any(1)
    if slow:
        for column in slow:
            _hold(log, cells.names[column], values[:, column], broken | ended)
        known = ~np.isnan(values).any(1)
        log.left_out["without a recent reading of a slow sensor"] += int((~known).sum())
        broken[:-1] |= ~known[1:]
        values, rows, ended, broken = (x[known] for x in (values, rows, ended, broken))
    seen, acted, rewards = (values[:, roles == x] for x in ("observation", "action", "reward"))
    log.add_rows(rows, seen, acted, rewards.sum(1), ended, broken)
    return log


def _values(log: Log, cells: Cells, roles: np.ndarray) -> np.ndarray:
    """`[rows, columns]`. A missing or unreadable cell is NaN."""
    check_separators(cells, np.flatnonzero(~np.isin(roles, ("episode", "time"))).tolist())
    read = []
    for column, role in enumerate(roles):
        values = {"episode": labels_of, "time": times_of}.get(role, numbers_of)(cells, column)
        may_be_words = role in ("observation", "action") and np.isnan(values).any()
        if may_be_words and (found := words_of(cells, column)):
            values, log.words[cells.names[column]] = found
        if role == "termination":
            values[is_code(values)] = np.nan
        read.append(values)
    return np.stack(read, 1)


def _slow_sensors(cells: Cells, values: np.ndarray, roles: np.ndarray) -> dict[int, np.ndarray]:
    """Observations that are blank in many rows, all through the table, and those rows."""
    slow = {}
    for column in np.flatnonzero(roles == "observation").tolist():
        if (unread := np.isnan(values[:, column])).mean() > MOST_LEFT_OUT:
            blank = unread & blanks_of(cells, column)
            if blank.mean() > MOST_LEFT_OUT and _longest_wait(~unread) > 1:
                slow[column] = blank
    return slow


def _longest_wait(read: np.ndarray) -> int:
    """The rows from one reading to the next, outages aside."""
    waits = np.diff(np.flatnonzero(read))
    return int(np.quantile(waits, 0.9, method="lower")) if len(waits) else 0


def _hold(log: Log, name: str, values: np.ndarray, last_rows: np.ndarray) -> None:
    """Fill a sensor's blanks with its last value, within an episode and for twice its wait."""
    read, rows = ~np.isnan(values), np.arange(len(values))
    first_rows = np.append(True, last_rows[:-1])
    latest = np.maximum.accumulate(np.where(read | first_rows, rows, 0))
    values[:] = np.where(rows - latest <= 2 * _longest_wait(read), values[latest], np.nan)
    how_often = f"has a value in {read.sum():,} of {len(read):,} rows"
    log.notices.append(f"{log.source}: '{name}' {how_often}. In between, its last value holds")


def _bad_rows(
    log: Log, cells: Cells, values: np.ndarray, roles: np.ndarray, slow: dict[int, np.ndarray]
) -> np.ndarray:
    unusable = ~(np.abs(values) < np.finfo(np.float32).max)
    for column, blank in slow.items():
        unusable[blank, column] = False
    bad = unusable.any(1)
    misshapen = np.isin(cells.rows, list(cells.misshapen))
    if bad.mean() > MOST_LEFT_OUT:
        column = int(unusable.sum(0).argmax())
        row = int(unusable[:, column].argmax())
        text = cells.text(row, column) or " "
        advice = _ADVICE.get(roles[column], "") * (roles[column] == "time" or text[0].isalpha())
        lack = f"{bad.sum():,} of {len(bad):,} rows lack a number"
        raise BadInput(f"{cells.describe(row, column)}; {lack}.{advice}")
    kinds = {"with too few or too many cells": misshapen}
    kinds["with a missing or unreadable cell"] = bad & ~misshapen
    for reason, rows in kinds.items():
        if count := int(rows.sum()):
            row = int(rows.argmax())
            first = cells.describe(row, int(unusable[row].argmax()))
            log.left_out[reason] += count
            fate = "are left out, and each splits its episode"
            log.notices.append(f"{first}. {count:,} such row(s) {fate}")
    amounts = ~np.isin(roles, ("episode", "time"))
    if not bad[-1] and _ends_in_sums(values[:, amounts]):
        bad[-1] = True
        log.left_out["of sums"] += 1
        last = cells.describe(len(bad) - 1, 0)
        log.notices.append(f"{last}, the sum of those above, and is left out")
    return bad


def _ends_in_sums(values: np.ndarray) -> bool:
    above, last = np.nan_to_num(values[:-1]), values[-1]
    apart = np.abs(above.sum(0) - last)
    return bool(len(above) > 2 and last.any() and (apart <= 1e-4 * np.abs(above).sum(0)).all())
