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

from wm.agent.recipe import Recipe
from wm.agent.training import Descent, descend, tensors
from wm.compute.devices import full_precision
from wm.data.sequences import CALIBRATION_STEPS, Sequences
from wm.models import Batch, Decision, Model, State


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

    def penalty(self, model: Model, state: State, decision: Decision, recipe: Recipe) -> Tensor:
        excess = self.disagreement(_inputs(model, state, decision.actions)) / self.usual - 1
        return self.price * excess.clamp(0, recipe.largest_penalty)


def _inputs(model: Model, state: State, actions: Tensor) -> Tensor:
    seen = state.seen.expand(*actions.shape[:-1], -1)
    return torch.cat([seen, model.action_features(actions)], -1)


def fit_ensemble(
    ensemble: Ensemble, model: Model, data: Sequences, recipe: Recipe, rng: Generator
) -> None:
    length = recipe.ensemble_window if any(model.shape.memory) else 1

    @torch.no_grad()
    def draw(steps: int) -> tuple[Tensor, Batch]:
        positions = data.positions(rng, max(1, steps // length))
        batch = tensors(data.windows(rng, *positions, length), model.device)
        states = model.states_along(batch["z"][:, :-1], batch["action"])
        return _inputs(model, states, batch["action"]), batch

    def losses() -> Iterator[Tensor]:
        while True:
            inputs, batch = draw(recipe.ensemble_batch_size)
            goes_on = batch["valid"] > batch["ended"]
            reward = batch["reward"] - model.reward_mean[0]
            reward = goes_on * reward / model.reward_scale[0].clamp(min=1e-30)
            targets = torch.cat([batch["z"].diff(dim=1) / model.step_scale, reward[..., None]], -1)
            errors = (ensemble(inputs) - targets).square().mean(-1)
            yield ((errors + recipe.least_error).sqrt() * goes_on).mean()

    updates = min(recipe.ensemble_updates, recipe.model_first_updates)
    descend(ensemble, Descent("ensemble", updates, recipe.ensemble_rate), losses())
    inputs, batch = draw(CALIBRATION_STEPS)
    disagreements = ensemble.disagreement(inputs)[batch["valid"] > 0]
    ensemble.usual.copy_(disagreements.quantile(recipe.usual_disagreement).clamp(min=1e-6))
    mean, deviation = data.reward_moments()[:2, 0]
    ensemble.price.fill_(recipe.pessimism * (deviation or abs(mean) or 1))
