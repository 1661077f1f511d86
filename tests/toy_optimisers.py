"""Optimisers as users might write them."""

import numpy as np


class Climber:
    """Moves to the best candidate. It has no step size to show, and keeps numpy's scalars."""

    def __init__(self, mean, sigma, population, seed):
        self.mean, self.spread, self.size, self.seed = mean, sigma, population, seed
        self.generation = np.int64(0)

    def ask(self):
        rng = np.random.default_rng([self.seed, self.generation])
        self.asked = self.mean + self.spread * rng.normal(size=(self.size, len(self.mean)))
        return self.asked

    def tell(self, fitness):
        self.mean = self.asked[np.nan_to_num(fitness, nan=-np.inf).argmax()]
        self.generation += 1

    def state(self):
        return {"mean": self.mean, "generation": self.generation}

    def restore(self, state):
        self.mean, self.generation = state["mean"], int(state["generation"])


class Flat(Climber):
    def ask(self):
        return super().ask().ravel()


class Unsaveable(Climber):
    def state(self):
        return {"rng": np.random.default_rng()}


class Diverging(Climber):
    def tell(self, fitness):
        self.mean *= np.nan
