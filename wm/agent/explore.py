"""A bonus for reaching the states that the model knows least about."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.encoded import Encoded
from wm.agent.experience import Experience
from wm.agent.recipe import Recipe
from wm.compute.devices import mixed_precision
from wm.compute.products import linear, second_moments
from wm.compute.replaying import Varying
from wm.models import Model, State


@dataclass
class Novelty:
    """The deviation of a Bayesian linear regression on the model's embedding of a state.

    It is large where few real states have had such features. Unlike the model's error, it shrinks
    with visits even where the outcome stays random. The action does not count: the best plan would
    else be to repeat one untried action that does nothing.
    """

    model: Model
    whitening: Tensor
    """`[W, W]`, scaled so that real states have a mean deviation of 1."""
    weight: float
    largest: float

    def deviation(self, state: State) -> Tensor:
        with mixed_precision(self.model.device):
            return linear(self.model.embedding(state), self.whitening).float().norm(dim=-1)

    def __call__(self, state: State, actions: Tensor, after: State) -> Tensor:
        """Its mean over real steps is 0, so it neither pays for staying alive nor for ending."""
        return self.weight * (self.deviation(after).clamp(max=self.largest) - 1)


def novelty_weight(data: Encoded, decisions: int, recipe: Recipe) -> float:
    """In units of the reward. It fades with the run's `decisions`, once there is more to seek."""
    lowest, highest = data.reward_moments()[2:]
    size = data.reward_size()
    nothing_to_seek = lowest.min() == highest.max() and not (data.terminated.any() and size)
    left = 1 if nothing_to_seek else max(0, 1 - decisions / recipe.novelty_decisions)
    return float(recipe.novelty * (size or 1) * left)


def fit_novelty(
    model: Model, experience: Experience, weight: float, recipe: Recipe, rng: Generator
) -> Novelty:
    states = experience.states(experience.draw(rng, recipe.regression_starts) + 1)
    with mixed_precision(model.device):
        embeddings = model.embedding(states)
    factor = torch.linalg.cholesky_ex(second_moments(embeddings, recipe.novelty_ridge)).L
    identity = torch.eye(len(factor), device=factor.device)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False).contiguous()
    novelty = Novelty(model, whitening, Varying(weight), recipe.largest_novelty)
    novelty.whitening = whitening / novelty.deviation(states).mean().clamp(min=1e-12)
    return novelty
