"""Pessimism for learning from logs: a step costs by how far an ensemble disagrees about it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from wm.agent.experience import Experience
from wm.agent.recipe import Recipe
from wm.agent.training import Descent, descend
from wm.compute.devices import full_precision
from wm.data.sequences import CALIBRATION_STEPS
from wm.models import Model, State


@dataclass(frozen=True)
class EnsembleShape:
    kind: ClassVar[str] = "ensemble"

    members: int
    widths: tuple[int, ...]

    def build(self) -> "Ensemble":
        return Ensemble(self)


def ensemble_shape(model: Model, recipe: Recipe) -> EnsembleShape:
    shape, width = model.shape, recipe.ensemble_width
    inputs = shape.latents + shape.memory[0] + shape.action.features
    return EnsembleShape(recipe.ensemble_members, (inputs, width, width, shape.latents + 1))


class Ensemble(nn.Module):
    """Small networks that each predict the change of `z` and the reward, from different beginnings.

    Training makes them agree on the real steps, and nowhere else.
    """

    usual: Tensor
    """The disagreement that costs nothing."""
    price: Tensor
    """What twice that costs."""

    def __init__(self, shape: EnsembleShape) -> None:
        super().__init__()
        self.shape, sizes = shape, list(pairwise(shape.widths))
        weights = (torch.randn(shape.members, a, b) / math.sqrt(a) for a, b in sizes)
        self.weights = nn.ParameterList(weights)
        self.biases = nn.ParameterList(torch.randn(shape.members, 1, b) / 2 for _, b in sizes)
        self.register_buffer("usual", torch.tensor(1.0))
        self.register_buffer("price", torch.tensor(0.0))

    def forward(self, inputs: Tensor) -> Tensor:
        """`[..., F]` to `[members, ..., Z + 1]`."""
        x = inputs.flatten(0, -2).expand(self.shape.members, -1, -1)
        with full_precision(x):  # Rounding would pass for disagreement.
            for depth, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
                x = torch.baddbmm(bias, functional.silu(x) if depth else x, weights)
        return x.unflatten(1, inputs.shape[:-1])

    def disagreement(self, inputs: Tensor) -> Tensor:
        each = self(inputs)
        return (each - each.mean(0)).square().mean((0, -1)).sqrt()


@dataclass
class Pessimism:
    """The reward term."""

    ensemble: Ensemble
    model: Model
    largest: float

    def __call__(self, state: State, actions: Tensor, after: State) -> Tensor:
        ensemble = self.ensemble
        excess = ensemble.disagreement(_inputs(self.model, state, actions)) / ensemble.usual - 1
        return -ensemble.price * excess.clamp(0, self.largest)


def _inputs(model: Model, state: State, actions: Tensor) -> Tensor:
    """Without the memory's channels, among which an unusual action would hardly stand out."""
    seen = state.seen.expand(*actions.shape[:-1], -1)
    return torch.cat([seen, model.action_features(actions)], -1)


def fit_ensemble(
    ensemble: Ensemble, model: Model, experience: Experience, recipe: Recipe, rng: Generator
) -> None:
    mean, deviation = model.reward_mean[0], model.reward_scale[0]

    def losses() -> Iterator[Tensor]:
        while True:
            steps = experience.steps(experience.draw(rng, recipe.ensemble_batch_size))
            goes_on = 1 - steps.ended
            reward = goes_on * (steps.rewards - mean) / deviation.clamp(min=1e-30)
            change = (steps.next_z - steps.state.z) / model.step_scale
            targets = torch.cat([change, reward[:, None]], -1)
            errors = (ensemble(_inputs(model, steps.state, steps.actions)) - targets).square()
            yield ((errors.mean(-1) + recipe.least_error).sqrt() * goes_on).mean()

    updates = min(recipe.ensemble_updates, recipe.model_first_updates)
    descend(ensemble, Descent("ensemble", updates, recipe.ensemble_rate), losses())
    steps = experience.steps(experience.draw(rng, CALIBRATION_STEPS))
    disagreements = ensemble.disagreement(_inputs(model, steps.state, steps.actions))
    ensemble.usual.copy_(disagreements.quantile(recipe.usual_disagreement).clamp(min=1e-6))
    ensemble.price.fill_(recipe.pessimism * (float(deviation) or abs(float(mean)) or 1))
