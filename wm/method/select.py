"""Step 6: choose among candidates by real validation episodes.

The dream never chooses, because evolution exploits it.
"""

import numpy as np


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
