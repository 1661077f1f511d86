"""Implementations of `Optimiser`: ours, and the import of a user's own."""

import json
import pkgutil
from collections.abc import Callable

import numpy as np

from wm.errors import BadInput
from wm.paper.interfaces import Optimiser

MakeOptimiser = Callable[[np.ndarray, float, int, int], Optimiser]


def imported(name: str) -> MakeOptimiser:
    """The class `module:Class`, after one generation on a toy problem has shown that it fits."""
    try:
        make: MakeOptimiser = pkgutil.resolve_name(name)
        trial = make(np.zeros(3), 0.1, 8, 0)
        candidates = np.asarray(trial.ask(), float)
        trial.tell(-np.square(candidates).sum(-1))
        state = dict(trial.state())
        json.dumps([x for x in state.values() if not isinstance(x, np.ndarray | np.generic)])
        trial.restore(state)
        if candidates.shape[1:] != (3,) or trial.mean.shape != (3,):
            raise ValueError("ask() should give an array [P, D], and mean should be one [D]")
    except Exception as error:
        message = f"{name} is no working optimiser: {type(error).__name__}: {error}"
        raise BadInput(message, "controller.optimiser") from None
    return make
