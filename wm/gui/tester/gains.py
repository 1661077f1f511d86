"""The chance that an action finds something new: Bayesian logistic regression, learned online.

A actions each have F measures (tries so far, and so on) and belong to G groups (this gesture on
this kind of control, this window, and so on). Each measure and each group has a weight, so what
one cell of a table teaches holds for the cells that were never tried.
"""

from collections.abc import Hashable, Sequence

import numpy as np


class Gains:
    def __init__(self, priors: Sequence[tuple[float, float]]) -> None:
        """`priors`: the mean and the standard deviation of each measure's weight."""
        self._mean, deviation = np.array(priors).T.copy()
        self._variance = deviation**2
        self._measures = np.arange(len(priors))
        self._groups: dict[Hashable, int] = {}

    def group(self, name: Hashable, deviation: float) -> int:
        """A group's number. Its weight begins at 0."""
        if name not in self._groups:
            self._groups[name] = len(self._mean)
            self._mean = np.append(self._mean, 0)
            self._variance = np.append(self._variance, deviation**2)
        return self._groups[name]

    def predict(self, measures: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """`[A, F]` and `[A, G]` to `[A]`. Groups that it knows little of get the benefit."""
        logit = measures @ self._mean[self._measures] + self._mean[groups].sum(-1)
        return _sigmoid(logit + self._variance[groups].sum(-1) / 4)

    def update(self, measures: np.ndarray, groups: np.ndarray, outcome: float) -> None:
        """One step of an extended Kalman filter with a diagonal covariance."""
        used = np.concatenate([self._measures, groups])
        inputs = np.concatenate([measures, np.ones(len(groups))])
        chance = _sigmoid(self._mean[used] @ inputs)
        spread, slope = self._variance[used] * inputs, max(chance * (1 - chance), outcome / 8)
        damping = 1 + slope * spread @ inputs
        self._mean[used] += spread * (outcome - chance) / damping
        self._variance[used] -= slope * spread**2 / damping


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logit, -20, 20)))
