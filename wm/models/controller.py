"""C: a population of small controllers, each a flat vector of weights, run as one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wm.models.actions import ActionShape

Network = Callable[[Tensor], Tensor]


class Decision(NamedTuple):
    actions: Tensor
    """`[P, R, A]`"""
    outputs: Tensor
    """`[P, R, O]`: the logits, or the numbers before tanh, that they came from."""


@dataclass(frozen=True)
class ControllerShape:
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

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Where evolution starts. With two layers at zero, neither would have an effect."""
        first = rng.normal(0, self.features**-0.5, self.features * (self.hidden or 0))
        return np.pad(first, (0, self.size - len(first)))

    def decide(self, network: Network, seen: Any, uniform: Tensor) -> Decision:
        """From features `[P, R, F]`. `uniform` `[A, R]` draws sampled actions."""
        outputs = network(seen)
        if self.action.continuous:
            return Decision(outputs.tanh(), outputs)
        *logits, amounts = outputs.split([*self.action.categories, self.action.amounts], -1)
        choices = torch.stack(list(map(self.choose, logits, uniform)), -1).float()
        mixed = self.action.amounts
        return Decision(torch.cat([choices, amounts.tanh()], -1) if mixed else choices, outputs)

    def choose(self, logits: Tensor, uniform: Tensor) -> Tensor:
        if not self.sample:
            return logits.max(-1).indices
        return (logits.softmax(-1).cumsum(-1)[..., :-1] <= uniform.unsqueeze(-1)).sum(-1)


class Controllers:
    def __init__(self, shape: ControllerShape, parameters: Tensor) -> None:
        """`parameters` is `[P, D]`: for each layer, a row for each input and then the bias."""
        self.shape = shape
        self.layers: list[tuple[Tensor, Tensor]] = []
        for inputs, outputs in pairwise(shape.widths):
            size = (inputs + 1) * outputs
            layer = parameters[:, :size].view(-1, inputs + 1, outputs)
            self.layers.append((layer[:, :-1].mT.contiguous(), layer[:, -1:].mT.contiguous()))
            parameters = parameters[:, size:]

    def network(self, features: Tensor) -> Tensor:
        """`[P, R, F]` to `[P, R, O]`."""
        (weights, bias), *later = self.layers
        x = torch.baddbmm(bias, weights, features.mT)
        for weights, bias in later:
            x = torch.baddbmm(bias, weights, x.tanh())
        return x.mT

    def __call__(self, seen: Any, uniform: Tensor) -> Decision:
        return self.shape.decide(self.network, seen, uniform)
