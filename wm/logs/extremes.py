"""Tell sentinels and absurd readings from rare but true extremes, in one column.

Only a value that stands apart is in doubt: nothing lies between it and the rest, which is seldom so
in a heavy tail. How far apart it must be depends on what else speaks for it: see docs/logs.md.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wm.logs.log import runs_of

_NINES = [10.0**digits - less for digits in range(3, 11) for less in (1, 0.1, 0.01)]
_LIMITS = [2.0**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)]
_CODES = np.array([*_NINES, *_LIMITS, 999.25, 3276.7, 3276.8, 6553.5, 327.67, 327.68, 655.35])
"""What loggers write for "no reading", with either sign."""
_IN_FLOAT32 = [x for x in _CODES.astype(np.float32).tolist() if np.log10(x) % 1]
_UNUSABLE = 1e20
"""Its square is beyond float32."""

_FEWEST_VALUES = 20
_APART = 20
"""A value stands apart if it is this many times as far from the median as any nearer one."""
_RARE = 0.1
_BRIEF = 2
_OCCASIONS = 10
_STUCK, _LONE, _ANY, _UTMOST = 10, 100, 1e4, 1e7
"""How many times the size of the rest makes a value absurd."""
_SIZE_OF_ZEROS = 1e3
_GAP = 0.75
"""In ranges of the rest: the emptiness beyond which a value is a stray."""
_STRAY = 3
_LEAP = 10
"""In moves that 99 steps of 100 stay below."""


class Verdict(NamedTuple):
    absurd: np.ndarray
    kept: np.ndarray
    """Values that stand far apart, and may well be true."""


def is_code(values: np.ndarray | float) -> np.ndarray:
    """Whether a logger may have written this for a missing reading."""
    return np.isin(np.abs(values), [*_CODES, *_IN_FLOAT32])


def judge(values: np.ndarray, role: str, first: np.ndarray, last: np.ndarray) -> Verdict:
    """`role` is `observations`, `actions` or `rewards`. `first` marks the beginnings of episodes,
    and `last` their terminations."""
    values = values.astype(float)
    absurd = np.abs(values) >= _UNUSABLE
    absurd |= _sentinels(values, absurd, first)
    kept = np.zeros_like(absurd)
    if role == "rewards" and last[absurd].all() and absurd.sum() > _RARE * last.sum():
        kept = absurd & (np.abs(values) < _UNUSABLE)  # The price of failing may be -999.
        absurd &= ~kept
    if len(usable := values[~absurd]) < _FEWEST_VALUES:
        return Verdict(absurd, kept)
    distances = np.abs(values - np.quantile(usable, 0.5, method="lower"))
    outer = np.sort(distances[~absurd])[len(usable) // 2 :]
    edges = outer[1:][outer[1:] > _APART * outer[:-1]]
    for near, far in pairwise([*edges, np.inf]):  # What stays joins the rest.
        group = ~absurd & (distances >= near) & (distances < far)
        rest = values[~absurd & (distances < near)]
        size = max(np.ptp(rest), np.abs(rest).max())
        if near > _limit(values, group, rest, size, role, first, last):
            absurd |= group
        elif near > _STUCK * max(size, 1) and np.ptp(rest) and group.mean() < _RARE:
            kept |= group & ~last
    ordered = np.sort(values[~absurd])
    for side in (1, -1):
        for stray, rest in _strays(side * ordered[::side]):
            group = ~absurd & (side * values >= stray)
            if last[group].all() or _is_lively(values, group):
                continue
            if _is_impossible(values, group, side * rest, role, first, last):
                absurd |= group
                break
            if not values[group].any() or np.abs(values[group]).min() > _STRAY * _size(rest):
                kept |= group & ~last
    if role == "observations":
        absurd |= _spikes(values, ~absurd, first)
    if role != "rewards":
        absurd |= _negative_code(values, ~absurd)
    return Verdict(absurd, kept & ~absurd)


def _strays(ordered: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Where rare values begin above a wide gap, and the rest below it. The nearest comes first.

    The coarser the rest's levels or the longer their tail, the wider the gap must be.
    """
    rare = int(_RARE * len(ordered))
    upper = ordered[-rare - 1 :]
    wide = np.diff(upper) > _GAP * (upper[:-1] - ordered[rare])
    for edge, stray in zip(upper[:-1][wide], upper[1:][wide], strict=True):
        rest = ordered[ordered <= edge]
        levels, counts = np.unique(rest, return_counts=True)
        if len(rest) - counts.max() <= len(ordered) - len(rest):
            continue  # A column that seldom leaves its level, such as a dose, shows no range.
        low, high = np.quantile(levels, [_RARE, 1 - _RARE])
        tail = max((edge - high) / (high - low), 1)
        spacing = np.diff(levels[levels >= min(ordered[rare], levels[-2])]).max()
        if stray - edge > max(_GAP * (edge - ordered[rare]) * tail, _STRAY * spacing):
            yield stray, rest


def _spikes(values: np.ndarray, usable: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Single rows in which a smooth reading leaps out of its range, and straight back."""
    found = np.zeros_like(usable)
    within = usable[1:] & usable[:-1] & ~first[1:]
    moves = np.diff(values)
    if within.any() and (usual := np.quantile(np.abs(moves[within]), 0.99)):
        leaps = np.sign(moves) * (within & (np.abs(moves) > _LEAP * usual))
        found[1:-1] = leaps[1:] * leaps[:-1] < 0
    if not found.any() or _is_lively(values, found):
        return np.zeros_like(found)
    rest = values[usable & ~found]
    return found & ((values < rest.min()) | (values > rest.max())) & _is_measured(rest)


def _negative_code(values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Such as -1 for a level of 0 to 100: the only negative value of a finely measured amount."""
    negative = usable & (values < 0)
    if 0 < negative.mean() < _RARE and values[negative].min() == values[negative].max() <= -1:
        rest = values[usable & ~negative]
        if _is_measured(rest) and (rest % 1).any() and not (values[negative] % 1).any():
            return negative
    return np.zeros_like(negative)


def _size(rest: np.ndarray) -> float:
    return max(np.ptp(rest), np.abs(rest).max(), 1)


def _is_measured(rest: np.ndarray) -> bool:
    levels, counts = np.unique(rest, return_counts=True)
    return len(levels) >= _FEWEST_VALUES and counts.max() < len(rest) / 2


def _longest_visit(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    visits = runs_of(group)
    return values[slice(*visits[np.diff(visits).argmax()])]


def _is_moving(values: np.ndarray, group: np.ndarray) -> bool:
    return len(np.unique(_longest_visit(values, group))) > _BRIEF


def _is_lively(values: np.ndarray, group: np.ndarray) -> bool:
    """A true state moves while it lasts, or comes back often and never quite the same."""
    return _is_moving(values, group) or len(np.unique(values[group])) >= _OCCASIONS


def _is_impossible(
    values: np.ndarray,
    group: np.ndarray,
    rest: np.ndarray,
    role: str,
    first: np.ndarray,
    last: np.ndarray,
) -> bool:
    """Whether strays are faults. Any reward may be a penalty or a bonus."""
    own, begins = values[group], runs_of(group)[:, 0]
    if role == "rewards" or (role == "observations" and last[runs_of(group)[:, 1] - 1].all()):
        return False
    if own.max() < 0 <= rest.min():
        return True
    if first[begins].all() and (len(begins) > first.sum() / 2 or not begins.any()):
        return False  # A start-up.
    size = _size(rest)
    least = np.abs(own).min()
    if least > _STUCK * size:
        return True
    if not _is_measured(rest):
        return False
    brief = len(_longest_visit(values, group)) <= _BRIEF
    if role == "observations":
        return least > _STRAY * size or (brief and not own.any())
    full_scale = 1 if np.abs(rest).max() <= 1 else 100
    return least > full_scale and (least > _STRAY * size or (brief and len(begins) < _OCCASIONS))


def _sentinels(values: np.ndarray, unusable: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The usual codes, where they lie well outside the other values, or are reached by leaps."""
    coded = is_code(values)
    found = np.zeros_like(coded)
    if not coded.any():
        return found
    plain = ~coded & ~unusable
    if not len(rest := values[plain]):
        return values < 0
    low, high = np.quantile(rest, [0.001, 0.999], method="nearest")
    moves, within = np.abs(np.diff(values)), ~first[1:]
    usual = moves[plain[1:] & plain[:-1] & within]
    longest = np.quantile(usual, 0.999) if len(usual) else np.inf
    for code in np.unique(values[coded]):
        own = values == code
        if low == high == 0 and code > 0 and own.mean() > _RARE:
            continue  # Off and full scale.
        leaps = moves[(own[1:] != own[:-1]) & within]
        leaping = len(leaps) and np.median(leaps) > 3 * longest > 0
        nearest = np.abs(rest - code).min()
        reach = (high - low) / 2 if low < high or not low else abs(low) / 2
        if nearest > reach or (leaping and np.median(leaps) > (high - low) / 10):
            found |= own
    return found


def _limit(
    values: np.ndarray,
    group: np.ndarray,
    rest: np.ndarray,
    size: float,
    role: str,
    first: np.ndarray,
    last: np.ndarray,
) -> float:
    """The distance from the median beyond which this group is absurd."""
    coarse = max(size, 1) if size else _SIZE_OF_ZEROS
    own, visits = values[group], runs_of(group)
    measured = _is_measured(rest)
    lively = _is_lively(values, group)
    if group.mean() > _RARE and (lively or not measured):
        return np.inf
    if role == "rewards":
        is_round = all(float(f"{x:.2g}") == x for x in np.unique(own)[:_OCCASIONS])
        meant = last[group].all() or lively or (is_round and (own.max() < 0 or len(visits) > 2))
        return coarse * (_UTMOST if meant else _ANY)
    if _is_moving(values, group):
        return coarse * _UTMOST
    if lively or not size:
        return coarse * _ANY
    if role == "actions" or not measured or first[visits[:, 0]].all():
        return coarse * _LONE
    return 0 if len(_longest_visit(values, group)) <= _BRIEF else coarse * _STUCK
