"""C: a population of small controllers, each a flat vector of weights, run as one batch."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from wm.models.actions import MAPS, ActionShape


@dataclass(frozen=True)
class ControllerShape:
    features: int
    action: ActionShape
    hidden: int | None = None
    sample: bool = False
    each_action: bool = False
    """It gives each action a score from that action's own features, the RNN's forecasts."""

    @property
    def widths(self) -> list[int]:
        outputs = 1 if self.each_action else MAPS if self.action.grid else self.action.features
        return [self.features, *([self.hidden] if self.hidden else []), outputs]

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))


class Controllers:
    def __init__(self, shape: ControllerShape, parameters: Tensor) -> None:
        """`parameters` is `[P, D]`: for each layer, a row for each input and then the bias."""
        self.shape = shape
        self.layers: list[tuple[Tensor, Tensor]] = []
        for inputs, outputs in pairwise(shape.widths):
            size = (inputs + 1) * outputs
            layer = parameters[:, :size].unflatten(1, (inputs + 1, outputs))
            self.layers.append((layer[:, :-1].mT.contiguous(), layer[:, -1:].mT.contiguous()))
            parameters = parameters[:, size:]

    def outputs(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        """`[z, h]` `[P, R, F]` to `[P, R, O]`; with a pointer's `maps`, to each cell's logit.

        `maps` are `[P, R, MAPS, cells]`. Forecasts `[P, R, N, F]` give scores `[P, R, N]`.
        """
        outputs = self.after_first_layer(self.first_layer(features), maps)
        return outputs.view(features.shape[:-1]) if self.shape.each_action else outputs

    def first_layer(self, features: Tensor) -> Tensor:
        """`[P, units, R]`."""
        weights, bias = self.layers[0]
        return torch.baddbmm(bias, weights, features.flatten(1, -2).mT)

    def after_first_layer(self, x: Tensor, maps: Tensor | None) -> Tensor:
        for weights, bias in self.layers[1:]:
            x = torch.baddbmm(bias, weights, x.tanh())
        return x.mT if maps is None else (x.mT.unsqueeze(-2) @ maps).squeeze(-2)

    def actions(self, outputs: Tensor, uniform: Tensor) -> Tensor:
        """`[P, R, A]`. `uniform` `[R, A]` draws sampled actions."""
        action = self.shape.action
        if self.shape.each_action:
            return action.choices(outputs.device)[self._choose(outputs, uniform[:, 0])]
        if action.grid:
            return action.point(self._choose(outputs, uniform[:, 0]))
        if not action.categories:
            return outputs.tanh()
        entries = enumerate(outputs.split(list(action.categories), -1))
        return torch.stack([self._choose(y, uniform[:, entry]) for entry, y in entries], -1).float()

    def act(self, features: Tensor, uniform: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.actions(self.outputs(features, maps), uniform)

    def _choose(self, logits: Tensor, uniform: Tensor) -> Tensor:
        if not self.shape.sample:
            return logits.max(-1).indices
        return (logits.softmax(-1).cumsum(-1)[..., :-1] <= uniform.unsqueeze(-1)).sum(-1)
