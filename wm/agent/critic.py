"""The critic: the discounted return after an action in a state. It stands for all that follows a
dream."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from wm.agent.recipe import Recipe
from wm.compute.devices import full_precision, mixed_precision
from wm.compute.products import Dense, tanh
from wm.models import Model, ModelShape, State

_SCALE_KEPT = 0.9
"""A batch that misses a rare reward must not shrink the units at once."""


@dataclass(frozen=True)
class CriticShape:
    kind: ClassVar[str] = "critic"

    inputs: int
    width: int
    memory_scale: float
    members: int = 1

    def build(self) -> "Critic":
        return Critic(self)


def critic_shape(model: ModelShape, recipe: Recipe) -> CriticShape:
    inputs = 2 * model.memory[0] or model.action.features + model.features
    return CriticShape(inputs, recipe.scale * recipe.critic_width, recipe.memory_scale)


class _Member(nn.Module):
    def __init__(self, shape: CriticShape) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Dense(shape.inputs, shape.width),
            # The norm keeps its guesses tame far from the steps that it has seen.
            nn.LayerNorm(shape.width, elementwise_affine=False),
            nn.SiLU(),
            Dense(shape.width, shape.width, "silu"),
        )
        self.head = nn.Linear(shape.width, 1)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.body(inputs)
        with full_precision(inputs):  # Two actions' values may differ in the fourth digit.
            return hidden.float() @ self.head.weight[0] + self.head.bias


class Critic(nn.Module):
    """The lowest estimate of its members, which work in units of `scale` around `centre`."""

    discount: Tensor
    centre: Tensor
    scale: Tensor
    limits: Tensor
    """No return lies outside what the rewards so far allow."""

    def __init__(self, shape: CriticShape) -> None:
        super().__init__()
        self.shape = shape
        self.members = nn.ModuleList(_Member(shape) for _ in range(shape.members))
        self.counted = shape.members
        """A member that joins later must first learn for a round."""
        for name, value in {"discount": 0.99, "centre": 0.0, "scale": 1.0}.items():
            self.register_buffer(name, torch.tensor(value))
        self.register_buffer("limits", torch.tensor([-torch.inf, torch.inf]))

    def add_member(self) -> None:
        self.members.append(_Member(self.shape).to(self.scale.device))
        self.shape = replace(self.shape, members=len(self.members))

    def inputs(self, model: Model, state: State, actions: Tensor) -> Tensor:
        """What the model itself reads. An LSTM has already joined it all in its next state."""
        if not model.shape.memory[0]:
            return model.inputs(model.features(state), actions)
        with mixed_precision(model.device):
            h, cell, _ = model.observe(state, actions)
        return self.shape.memory_scale * torch.cat([h, tanh(cell) / 2], -1)

    def units(self, inputs: Tensor) -> Tensor:
        """`[members, ...]`"""
        with mixed_precision(inputs.device):
            return torch.stack([member(inputs) for member in self.members])

    def forward(self, model: Model, state: State, actions: Tensor) -> Tensor:
        return self.values(self.inputs(model, state, actions))

    def values(self, inputs: Tensor) -> Tensor:
        units = self.units(inputs)[: self.counted].amin(0)
        return torch.addcmul(self.centre, self.scale, units).clamp(*self.limits)

    def loss(self, inputs: Tensor, returns: Tensor) -> Tensor:
        """`returns` are in its units."""
        return (self.units(inputs) - returns).square().mean()

    def forget(self, value: Tensor, due: Tensor) -> None:
        """If it is `due`, give everything this value. The next `rescale` then zeroes the heads."""
        self.centre.copy_(value.where(due, self.centre))
        self.scale.masked_fill_(due, 0)

    def rescale(self, returns: Tensor) -> None:
        """Take the units of these returns. Its predictions stay as they are."""
        centre = returns.mean()
        scale = returns.std(correction=0) + 1e-3 * centre.abs() + 1e-9
        scale = scale.maximum(_SCALE_KEPT * self.scale)
        for member in self.members:
            assert isinstance(member, _Member)
            member.head.weight *= self.scale / scale
            member.head.bias.copy_((member.head.bias * self.scale + self.centre - centre) / scale)
        self.centre.copy_(centre)
        self.scale.copy_(scale)
