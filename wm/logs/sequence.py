"""Which of a table's rows follows which, by their episodes' labels and their times."""

import numpy as np

from wm.errors import BadInput
from wm.logs.log import Log, runs_of

OTHER_INTERVAL = "at another interval"
EQUALLY_LONG = "Steps must be equally long"
ALIKE = 1.2
"""Intervals within this factor count as the same."""

_MOST_BACKWARDS = 0.4
_GAP = 1.5
"""In usual intervals between rows."""
_SHORTEST_STRETCH = 8
_MOST_REPEATS = 0.45
_OFTEN = 0.05
_SIDE_BY_SIDE = "If several episodes run side by side, name their column with --episode"
_ROUNDED = "If the rows are evenly spaced and only their times are rounded, leave out --time"


def sequence(
    log: Log,
    rows: np.ndarray,
    readings: np.ndarray,
    labels: np.ndarray,
    times: np.ndarray,
    bad: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The usable rows in their order, and after which of them the next does not follow.

    `rows` are their numbers for messages. `labels` and `times` have one column or none.
    """
    order = np.arange(len(bad))
    turns = (labels[1:] != labels[:-1]).any(1).sum() > len(bad) / 2
    if labels.size and (turns or times.size):  # Times split the episodes that share a label.
        _, firsts, groups = np.unique(labels[:, 0], return_index=True, return_inverse=True)
        order = firsts[groups].argsort(kind="stable")
    own, usable = labels[order], ~bad[order]
    same = (own[1:] == own[:-1]).all(1) & usable[1:] & usable[:-1]
    # A row without its label may belong to any episode.
    same &= np.diff(np.isnan(labels).any(1).cumsum()[order]) == 0
    if times.size and same.any():
        steps = np.diff(times[order, 0])
        backwards, forwards = np.mean(steps[same] < 0), np.mean(steps[same] > 0)
        if min(backwards, forwards) > _MOST_BACKWARDS:
            message = f"the rows are not in order of time; sort them. {_SIDE_BY_SIDE}"
            raise BadInput(f"{log.source}: {message}", "data.time")
        if backwards > forwards:  # The newest row comes first.
            order, same, steps = order[::-1], same[::-1], -steps[::-1]
        repeats = np.flatnonzero(same & (steps == 0))
        copies = (readings[order[repeats]] == readings[order[repeats + 1]]).all(1).sum()
        may_be_rounded = copies <= len(repeats) / 2
        if len(repeats) > _MOST_REPEATS * same.sum() and not labels.size:
            may_be_rounded = False
        same = _in_time(log, rows[order], steps, same, may_be_rounded)
    usable = ~bad[order]
    return order[usable], ~np.append(same, False)[usable]


def _in_time(
    log: Log, rows: np.ndarray, steps: np.ndarray, same: np.ndarray, may_be_rounded: bool
) -> np.ndarray:
    """Which of the `same` episode's rows the next follows after the usual interval."""
    if may_be_rounded and (even := _rounded(steps, same)) is not None:
        log.interval = float(steps[even].mean())
        how = f"rounded, and the rows are taken to be evenly spaced, {log.interval:.3g} apart"
        log.notices.append(f"{log.source}: the times are {how}")
        other = np.zeros_like(same)
    elif np.mean(steps[same] == 0) > _MOST_REPEATS:
        message = f"most rows share their time with another. {_SIDE_BY_SIDE}. {_ROUNDED}"
        raise BadInput(f"{log.source}: {message}", "data.time")
    else:
        log.interval = float(np.quantile(steps[same & (steps > 0)], 0.5, method="higher"))
        other = _other_interval(steps / log.interval, same)
        even = same & (steps > 0) & (steps <= _GAP * log.interval) & ~other
    if other.any():
        log.left_out[OTHER_INTERVAL] += int(other.sum())
        log.notices.append(
            f"{log.source}: the interval changes. {even.sum():,} rows are {log.interval:g} apart, "
            f"and {other.sum():,} are {np.median(steps[other]):g} apart, from row "
            f"{rows[other.argmax()]}. {EQUALLY_LONG}, so the latter are left out"
        )
    if (gaps := same & ~even & ~other).any():
        first = gaps.argmax()
        advice = f". {_ROUNDED}" if gaps.sum() > _OFTEN * same.sum() else ""
        log.notices.append(
            f"{log.source}, row {rows[first + 1]}: the time moves by {steps[first]:g}, where "
            f"{log.interval:.3g} is usual. {gaps.sum():,} such gap(s) split their episodes{advice}"
        )
    return even


def _other_interval(ratios: np.ndarray, same: np.ndarray) -> np.ndarray:
    """Stretches at a steady interval that is not the usual one."""
    places = np.flatnonzero(same & (ratios > 0))
    sizes = np.log(ratios[places]) / np.log(ALIKE)
    odd = np.abs(sizes) > 1
    other = np.zeros_like(same)
    for first, end in runs_of(odd[1:] & odd[:-1] & (np.abs(np.diff(sizes)) < 1)):
        if end - first + 1 >= _SHORTEST_STRETCH:
            other[places[first : end + 1]] = True
    return other


def _rounded(steps: np.ndarray, same: np.ndarray) -> np.ndarray | None:
    """If the stamps are too coarse for the interval: the steps that are no gaps.

    Even rows under a coarse clock are k or k + 1 ticks apart, and the rarer of the two comes in a
    steady beat. Rows that went missing have none.
    """
    if not (forwards := same & (steps > 0)).any():
        return None
    tick = steps[forwards].min()
    ticks = np.where(same, np.round(steps / tick, 2), -1)
    counts = [np.count_nonzero(ticks == count) for count in range(4)]
    fewer = max(range(3), key=lambda count: counts[count] + counts[count + 1])
    rarer = fewer + (counts[fewer + 1] < counts[fewer])
    even = (ticks == fewer) | (ticks == fewer + 1)
    fewest = 0 if rarer == 1 and fewer == 0 else _OFTEN * same.sum()
    if even.sum() < 0.9 * same.sum() or counts[rarer] < max(fewest, _SHORTEST_STRETCH):
        return None
    places = np.flatnonzero(ticks == rarer)
    beats = np.diff(places)[np.diff((~even).cumsum()[places]) == 0]
    if not len(beats):
        return None
    beat = np.convolve(np.bincount(beats), [1, 1]).argmax()
    steady = beats[(beats == beat) | (beats == beat - 1)]
    throughout = steady.sum() > 0.6 * even.sum()
    return even if len(steady) >= 0.9 * len(beats) and throughout else None
