"""Small controllers, each a flat vector of weights. A population of them runs as one batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wm.compute.products import Activation, linear, tanh
from wm.errors import BadInput
from wm.models.actions import ActionShape
from wm.models.dynamics import Model, State

Network = Callable[[Tensor], Tensor]
Features = Callable[[State], Any]
"""What a controller sees of a state, the same in dreams and in play."""

_MOST_CHOICES = 64


class Decision(NamedTuple):
    actions: Tensor
    """`[P, R, A]`"""
    outputs: Tensor
    """`[P, R, O]`: the logits, or the numbers before tanh, that they came from."""

    def legal(self, action: ActionShape, z: Tensor) -> "Decision":
        """Within the action mask that `z` ends with, if there is one."""
        if not action.masked:
            return self
        return Decision(action.within_mask(self.actions, self.outputs, z), self.outputs)


@dataclass(frozen=True)
class ControllerShape:
    kind: ClassVar[str] = "controller"
    """What a stored file calls it."""

    features: int
    action: ActionShape
    hidden: int | None = None
    sample: bool = False

    @property
    def outputs(self) -> int:
        return self.action.features

    @property
    def widths(self) -> list[int]:
        return [self.features, *([self.hidden] if self.hidden else []), self.outputs]

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    def layers(self, parameters: Any) -> list[Any]:
        """Views `[..., inputs + 1, outputs]` of `[..., size]`. A layer's last row is its bias."""
        layers, start = [], 0
        for inputs, outputs in pairwise(self.widths):
            end = start + (inputs + 1) * outputs
            layers.append(parameters[..., start:end].reshape(*parameters.shape[:-1], -1, outputs))
            start = end
        return layers

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Where evolution starts. With two layers at zero, neither would have an effect."""
        first = rng.normal(0, self.features**-0.5, self.features * (self.hidden or 0))
        return np.pad(first, (0, self.size - len(first)))

    def features_of(self, model: Model) -> Features:
        return model.features

    def decide(self, network: Network, seen: Any, uniform: Tensor) -> Decision:
        """From features `[P, R, F]`. `uniform` `[R, A]` draws sampled actions."""
        return self.decision(network(seen), uniform)

    def decision(self, outputs: Tensor, uniform: Tensor) -> Decision:
        if self.action.continuous:
            return Decision(outputs.tanh(), outputs)
        *logits, amounts = outputs.split([*self.action.categories, self.action.amounts], -1)
        choices = torch.stack(list(map(self.choose, logits, uniform.unbind(-1))), -1).float()
        mixed = self.action.amounts
        return Decision(torch.cat([choices, amounts.tanh()], -1) if mixed else choices, outputs)

    def choose(self, logits: Tensor, uniform: Tensor) -> Tensor:
        if not self.sample:
            return logits.max(-1).indices
        return (logits.softmax(-1).cumsum(-1)[..., :-1] <= uniform.unsqueeze(-1)).sum(-1)


class Controllers:
    def __init__(self, shape: ControllerShape, parameters: Tensor) -> None:
        """`parameters` is `[P, size]`."""
        self.shape = shape
        layers = shape.layers(parameters)
        own = 0 if len(parameters) == 1 else slice(None)
        self.layers = [(x[own, :-1].mT.contiguous(), x[own, -1]) for x in layers]
        """Weights and bias. Those of a lone controller have no first axis."""

    def _layer(self, x: Tensor, number: int, activation: Activation) -> Tensor:
        weights, bias = self.layers[number]
        if bias.ndim == 1:
            return linear(x, weights, bias, activation)
        x = x.expand(len(weights), -1, -1)
        outputs = torch.baddbmm(bias.unsqueeze(-1), weights, x.mT).mT
        return tanh(outputs) if activation == "tanh" else outputs

    def hidden(self, features: Tensor) -> Tensor:
        """`[P, R, F]` to the inputs of the last layer."""
        return self._layer(features, 0, "tanh") if self.shape.hidden else features

    def outputs(self, hidden: Tensor) -> Tensor:
        """`[P, R, O]`"""
        return self._layer(hidden, -1, "none").float()

    def network(self, features: Tensor) -> Tensor:
        return self.outputs(self.hidden(features))

    def __call__(self, seen: Any, uniform: Tensor) -> Decision:
        return self.shape.decide(self.network, seen, uniform)


def count_choices(action: ActionShape, key: str) -> int:
    """The actions that the setting `key` would have to try. It is refused where it cannot."""
    choices = math.prod(action.categories)
    if action.amounts and action.categories:
        raise BadInput("does not go with mixed actions", key)
    if action.amounts or choices > _MOST_CHOICES:
        message = f"needs at most {_MOST_CHOICES} discrete actions; env.actions can list them"
        raise BadInput(message, key)
    return choices


def after_each_action(model: Model, state: State) -> tuple[Tensor, Tensor]:
    """The next `h` and cell `[..., N, H]` for each of the N discrete actions."""
    branched = State(*(x.unsqueeze(-2) for x in (state.z, *state.memory)))
    memory = model.observe(branched, model.shape.action.choices(model.device))
    return memory.h, memory.cell
