"""What every reader of logs gives, in the user's own numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wm.errors import BadInput

MOST_ROWS, MOST_NUMBERS, MOST_BYTES = 5_000_000, 100_000_000, 2 * 10**9


def most_rows(width: int) -> int:
    return min(MOST_ROWS, MOST_NUMBERS // max(width, 1))


def check_size(source: object, rows: int = 0, width: int = 0, size: int = 0) -> None:
    if rows > most_rows(width) or size > MOST_BYTES:
        limits = f"{MOST_ROWS:,} rows, {MOST_NUMBERS:,} numbers in use and {MOST_BYTES / 1e9:g} GB"
        raise BadInput(f"{source} is too large: logs may have {limits}. Use a part of them")


class Logged(NamedTuple):
    """T + 1 observations, T actions and T rewards. Numbers are arrays; nested values are lists."""

    observations: Any
    actions: Any
    rewards: np.ndarray
    terminated: bool


@dataclass
class Log:
    source: str
    episodes: list[Logged]
    spaces: "tuple[spaces.Space[Any], spaces.Space[Any]] | None" = None
    """Of observations and actions, where the source declares them."""
    left_out: list[str] = field(default_factory=list)


def episodes_of_rows(
    observations: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
    broken: np.ndarray,
    following: np.ndarray | None = None,
) -> Iterator[Logged]:
    """`broken` marks rows that the next does not follow. Unless the episode `ended` there, or the
    `following` observations are known, such a row only shows where the one before it led."""
    ends = np.flatnonzero(np.append((ended | broken)[:-1], True)) + 1
    for first, end in zip([0, *ends[:-1]], ends, strict=True):
        seen = observations[first:end]
        if len(seen) and (following is not None or ended[end - 1]):
            last = (observations if following is None else following)[end - 1 : end]
            seen = np.concatenate([seen, last])
        if (count := len(seen) - 1) > 0:
            rows = slice(first, first + count)
            yield Logged(seen, actions[rows], rewards[rows], bool(ended[end - 1]))
