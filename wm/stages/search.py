"""CMA-ES with a private generator, restored without pickle by telling it its history again."""

import logging
import warnings
from typing import Any

import numpy as np

from wm.run import files
from wm.run.files import Arrays

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import cma

log = logging.getLogger(__name__)


class _Normal:
    """`cma` calls this with a shape. Its own seeding would take over numpy's global generator."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def __call__(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape)


def ranks(returns: np.ndarray) -> np.ndarray:
    """0 for the best. NaN comes last, where `cma` would put it mid-field; ties keep their order."""
    order = np.argsort(-np.where(np.isfinite(returns), returns, -np.inf), kind="stable")
    return np.argsort(order).astype(np.float64)


class Search:
    """It never stops by itself: on noisy or flat fitness, the stop rules of `cma` fire early."""

    def __init__(
        self,
        mean: np.ndarray,
        sigma: float,
        population: int,
        diagonal_above: int,
        seed: int,
        directions: np.ndarray | None = None,
    ) -> None:
        """With `directions` `[K, F]`, parameters are a matrix `[F, O]`, and it searches only how
        far each column goes from `mean` along each direction."""
        self.start, self._directions = mean, directions
        origin = mean
        if directions is not None:
            origin = np.zeros(len(directions) * len(mean) // directions.shape[1])
        self._options = {"popsize": population, "CMA_diagonal": len(origin) > diagonal_above}
        self._seed = seed
        self._begin(origin, sigma)

    def _begin(self, mean: np.ndarray, sigma: float) -> None:
        self._origin = (np.array(mean, np.float64), sigma)
        self._told: list[np.ndarray] = []
        quiet = {"seed": np.nan, "randn": _Normal(self._seed), "verbose": -9, "verb_log": 0}
        self._strategy = cma.CMAEvolutionStrategy(*self._origin, self._options | quiet)

    def _parameters(self, searched: np.ndarray) -> np.ndarray:
        if self._directions is None:
            return searched
        batch = searched.shape[:-1]
        steps = self._directions.T @ searched.reshape(*batch, len(self._directions), -1)
        return np.asarray(self.start + steps.reshape(*batch, -1))

    @property
    def mean(self) -> np.ndarray:
        return self._parameters(np.array(self._strategy.mean))

    @property
    def sigma(self) -> float:
        return float(self._strategy.sigma)

    def ask(self) -> np.ndarray:
        """Candidates `[P, D]`."""
        self._asked = self._strategy.ask()
        return self._parameters(np.array(self._asked)).astype(np.float32)

    def tell(self, returns: np.ndarray) -> None:
        self._told.append(np.array(returns, np.float64))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._strategy.tell(self._asked, ranks(returns).tolist())

    def state(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = {"origin": self._origin[0], "told": np.array(self._told)}
        arrays["mean"] = np.array(self._strategy.mean)
        if self._directions is not None:
            arrays["directions"] = self._directions
        facts = {"origin_sigma": self._origin[1], "sigma": self.sigma, "seed": self._seed}
        return arrays, facts | {"versions": _versions()}

    def restore(self, arrays: Arrays, facts: dict[str, Any]) -> None:
        self._seed = facts["seed"]
        self._begin(arrays["origin"], facts["origin_sigma"])
        for returns in arrays["told"]:
            self.ask()
            self.tell(returns)
        if not np.array_equal(self._strategy.mean, arrays["mean"]):
            log.warning(
                "An exact resume is impossible: the search was saved with %s, and replaying it "
                "with %s on this machine ends elsewhere. Going on from the saved mean and step "
                "size, with a fresh covariance",
                *(facts["versions"], _versions()),
            )
            self._seed = int(files.digest(arrays["mean"].tobytes())[:8], 16)
            self._begin(arrays["mean"], facts["sigma"])


def _versions() -> str:
    return f"cma {cma.__version__.split()[0]}, numpy {np.__version__}"
