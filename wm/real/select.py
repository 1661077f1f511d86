"""Step 6: choose among candidates by real validation episodes.

The dream never chooses, because evolution exploits it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

_TIE = 0.05
"""A share of the gain over the prefill's play. A few episodes that two snapshots both master differ
by less, however steadily, and say nothing of how often either fails."""


def ranks(returns: np.ndarray) -> np.ndarray:
    """0 for the best. NaN comes last, and ties keep their order."""
    order = np.argsort(-np.where(np.isfinite(returns), returns, -np.inf), kind="stable")
    return np.argsort(order).astype(np.float64)


def shortlist(generations: list[int], most: int) -> list[int]:
    """Positions evenly spaced up to the last. A loaded controller, generation 0, comes on top."""
    loaded = int(generations[0] == 0)
    count = len(generations) - loaded
    taken = min(most, count)
    return [0] * loaded + [loaded + (index + 1) * count // taken - 1 for index in range(taken)]


def choose(returns: np.ndarray, first_stays: bool, margin: float = 0.0) -> int:
    """The best row of `[candidates, episodes]`; of equals, the latest.

    With `first_stays`, row 0 wins unless the best leads it by more than `margin`, and than the
    standard error of their paired returns.
    """
    best = len(returns) - 1 - int(ranks(returns.mean(1)[::-1]).argmin())
    if first_stays and np.isfinite(returns[0]).all():
        lead = returns[best] - returns[0]
        error = lead.std(ddof=1) / len(lead) ** 0.5 if len(lead) > 1 else 0
        return best if lead.mean() > max(error, margin) else 0
    return best


def best_round(
    rows: Sequence[dict[str, Any]], stays: int | None = None, prefill: float | None = None
) -> int:
    """Of a loop's rows, by their validation `returns`; some row must have them.

    Among those that do, the one at the place `stays` yields only to a clear lead.
    """
    scored = [row for row in rows if row["returns"]]
    scored.insert(0, scored.pop(stays or 0))
    returns = np.array([row["returns"] for row in scored], float)
    margin = 0 if prefill is None else _TIE * (returns[0].mean() - prefill)
    return int(scored[choose(returns, stays is not None, margin)]["round"])
