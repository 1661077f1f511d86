"""Optimisers of a flat vector of weights: CMA-ES, and the import of a user's own."""

import json
import pkgutil
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from wm.errors import BadInput
from wm.optimisers.cma_es import CmaEs


class Optimiser(Protocol):
    """Built as `Class(mean, sigma, population, seed)`. It maximises."""

    @property
    def mean(self) -> np.ndarray:
        """`[D]`: its best guess."""

    def ask(self) -> np.ndarray:
        """Candidates `[P, D]`."""

    def tell(self, fitness: np.ndarray) -> None:
        """`[P]`. A broken candidate has NaN."""

    def state(self) -> dict[str, Any]:
        """Arrays and JSON values, from which `restore` goes on exactly."""

    def restore(self, state: dict[str, Any]) -> None: ...


MakeOptimiser = Callable[[np.ndarray, float, int, int], Optimiser]


def named(name: str) -> MakeOptimiser:
    """`cma`, or the class `module:Class` once a generation on a toy problem shows that it fits."""
    if name == "cma":
        return CmaEs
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
