"""A mean with its 95% interval."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

_T_975 = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262]
_Z_975 = 1.959964


def student(freedom: int) -> float:
    """The 97.5% point of Student's t; past the table, its expansion in 1 / freedom."""
    if freedom <= len(_T_975):
        return _T_975[freedom - 1]
    z = _Z_975
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


def describe(returns: Iterable[float]) -> dict[str, Any]:
    """What too few episodes cannot tell is NaN, which is null in JSON."""
    values = np.array(list(returns), float)
    count = len(values)
    known = values if count else np.array([math.nan])
    with np.errstate(invalid="ignore"):
        mean, std = float(known.mean()), float(known.std(ddof=1)) if count > 1 else math.nan
    half = student(count - 1) * std / math.sqrt(count) if count > 1 else math.nan
    ends = {"min": float(known.min()), "max": float(known.max())}
    return {"mean": mean, "std": std, "ci95": [mean - half, mean + half], "episodes": count} | ends
