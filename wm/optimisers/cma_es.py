"""CMA-ES with a private generator, restored without pickle by telling it its history again."""

import logging
import warnings
from importlib.metadata import version
from typing import Any

import numpy as np

from wm import files
from wm.real.select import ranks

log = logging.getLogger(__name__)

_VERSIONS = f"cma {version('cma')}, numpy {np.__version__}"


class CmaEs:
    """It never stops by itself: on noisy or flat fitness, the stop rules of `cma` fire early."""

    def __init__(
        self, mean: np.ndarray, sigma: float, population: int, seed: int, diagonal_above: int = 300
    ) -> None:
        self._options = {"popsize": population, "CMA_diagonal": len(mean) > diagonal_above}
        self._options |= {"verbose": -9, "verb_log": 0}
        self._seed = seed
        self._begin(mean, sigma)

    def _begin(self, mean: np.ndarray, sigma: float) -> None:
        with warnings.catch_warnings(action="ignore"):
            import cma  # It takes a second, which workers need not spend.
        self._origin = (np.array(mean, np.float64), sigma)
        self._told: list[np.ndarray] = []
        rng = np.random.default_rng(self._seed)  # Its own seeding would take numpy's global one.
        quiet = {"seed": np.nan, "randn": lambda *size: rng.standard_normal(size)}
        self._strategy = cma.CMAEvolutionStrategy(*self._origin, self._options | quiet)

    @property
    def mean(self) -> np.ndarray:
        return np.array(self._strategy.mean)

    @property
    def sigma(self) -> float:
        return float(self._strategy.sigma)

    def ask(self) -> np.ndarray:
        self._asked = self._strategy.ask()
        return np.array(self._asked)

    def tell(self, fitness: np.ndarray) -> None:
        """It is told ranks, as `cma` would put NaN mid-field."""
        self._told.append(np.array(fitness, np.float64))
        with warnings.catch_warnings(action="ignore"):
            self._strategy.tell(self._asked, ranks(fitness).tolist())

    def state(self) -> dict[str, Any]:
        arrays = {"origin": self._origin[0], "told": np.array(self._told), "mean": self.mean}
        facts = {"origin_sigma": self._origin[1], "sigma": self.sigma, "seed": self._seed}
        return arrays | facts | {"versions": _VERSIONS}

    def restore(self, state: dict[str, Any]) -> None:
        self._seed = state["seed"]
        self._begin(state["origin"], state["origin_sigma"])
        for fitness in state["told"]:
            self.ask()
            self.tell(fitness)
        if not np.array_equal(self.mean, state["mean"]):
            log.warning(
                "An exact resume is impossible: the search was saved with %s, and replaying it "
                "with %s on this machine ends elsewhere. Going on from the saved mean and step "
                "size, with a fresh covariance",
                *(state["versions"], _VERSIONS),
            )
            self._seed = int(files.digest(state["mean"].tobytes())[:8], 16)
            self._begin(state["mean"], state["sigma"])
