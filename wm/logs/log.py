"""What every reader of logs gives, in the user's own numbers."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wm.errors import BadInput

MOST_ROWS, MOST_NUMBERS, MOST_BYTES = 5_000_000, 100_000_000, 2 * 10**9
MOST_LEFT_OUT = 0.25
"""The share of damaged rows above which logs are refused."""

Words = dict[str, tuple[str, ...]]
"""For each column of categories, its words. The episodes hold a word's place among them."""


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
    rows: int = 0
    """How many the source has."""
    episodes: list[Logged] = field(default_factory=list)
    origins: list[np.ndarray] = field(default_factory=list)
    """For each episode, the source's rows that it was made from."""
    spaces: "tuple[spaces.Space[Any], spaces.Space[Any]] | None" = None
    """Of observations and actions, where the source declares them."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """A table's names for the numbers of `observations`, `actions` and `rewards`."""
    words: Words = field(default_factory=dict)
    interval: float | None = None
    """The usual time from a row to the next."""
    paired: bool = False
    """The source itself says where each step led."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Rows, by the reason."""
    notices: list[str] = field(default_factory=list)
    batch: int = 0
    """The place of its source among those that were read together."""

    @property
    def steps(self) -> int:
        return sum(len(episode.rewards) for episode in self.episodes)

    def name(self, role: str, number: int) -> str:
        """Of one number of the `observations`, `actions` or `rewards`."""
        if self.columns:
            return self.columns[role][number]
        return role if role == "rewards" else f"{role}[{number}]"

    def leave_out(self, reason: str, notice: str) -> None:
        """All of it."""
        self.episodes, self.origins = [], []
        self.left_out = Counter({reason: self.rows})
        self.notices = [notice]

    def change(self, role: str, function: Callable[[Any], Any]) -> None:
        """Replace each episode's `observations` or `actions`."""
        self.episodes = [x._replace(**{role: function(getattr(x, role))}) for x in self.episodes]

    def add_rows(
        self,
        origins: np.ndarray,
        observations: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        ended: np.ndarray,
        broken: np.ndarray,
        following: np.ndarray | None = None,
    ) -> None:
        """`broken` marks rows that the next does not follow. Unless the episode `ended` there, or
        the `following` observations are known, such a row only shows where the one before led."""
        if not len(origins):
            return
        ends = np.flatnonzero(np.append((ended | broken)[:-1], True)) + 1
        for first, end in zip([0, *ends[:-1]], ends, strict=True):
            seen = observations[first:end]
            if following is not None or ended[end - 1]:
                last = (observations if following is None else following)[end - 1 : end]
                seen = np.concatenate([seen, last])
            if (count := len(seen) - 1) > 0:
                own = slice(first, first + count)
                self.episodes.append(Logged(seen, actions[own], rewards[own], bool(ended[end - 1])))
                self.origins.append(origins[first:end])


def runs_of(marked: np.ndarray) -> np.ndarray:
    """`[N, 2]`: where each run of true values begins, and where it is over."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
