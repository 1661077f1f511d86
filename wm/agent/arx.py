"""The model of a plant: a linear regression on its recent past, and layers for what that misses."""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from wm.agent.clone import Clone
from wm.agent.encoded import Encoded
from wm.agent.experience import Experience
from wm.agent.memory import History, HistoryShape
from wm.agent.model import FeedForward, FeedForwardShape
from wm.agent.recipe import Recipe
from wm.agent.regression import fit_linear
from wm.compute.devices import full_precision, upload
from wm.models import State


@dataclass(frozen=True)
class ArxShape(FeedForwardShape):
    kind: ClassVar[str] = "arx"

    clone_width: int = 64

    @property
    def kept(self) -> HistoryShape:
        assert self.history, "it is a regression on its memory"
        return self.history

    def build(self) -> "Arx":
        return Arx(self)

    @property
    def features(self) -> int:
        return self.latents + self.kept.ages * (self.kept.width + self.kept.actions)

    @property
    def noisy(self) -> int:
        return super().features

    @property
    def readings(self) -> int:
        return self.action.features + self.noisy + self.latents


class Arx(FeedForward):
    """Its features are the whole memory, which a linear part cannot learn episodes by heart from.
    The layers read the few channels that they pay for, and the linear part's prediction.

    Both read an action in two parts: what the data's controller would do, and the departure from
    that. Whole, it would be credited with the effects of the state that caused it.
    """

    shape: ArxShape
    history: History
    action_centre: Tensor
    """So that a blank memory stands for the usual action, and not for the middle of its range."""

    def __init__(self, shape: ArxShape) -> None:
        super().__init__(shape)
        self.linear = nn.Linear(2 * shape.action.features + shape.features, shape.latents)
        self.usual = Clone(shape.latents, shape.features, shape.action, shape.clone_width)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)
        self.register_buffer("action_centre", torch.zeros(shape.action.features))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """What `prepare` fits is kept from the optimiser, whose weight decay would shrink it."""
        super().requires_grad_(requires_grad)
        nn.ModuleList([self.linear, self.usual]).requires_grad_(False)
        return self

    def features(self, state: State) -> Tensor:
        if state.features is None:
            _, entries = self.history.recall(state)
            state.features = torch.cat([state.z, entries.flatten(-2)], -1)
        return state.features

    def action_features(self, actions: Tensor) -> Tensor:
        return super().action_features(actions) - self.action_centre

    def last_action(self, state: State) -> tuple[Tensor, Tensor]:
        """`[..., 1]` whether there was one, and `[..., action features]`."""
        begun, remembered = self.history.last_action(state.extra)
        return begun, remembered + self.action_centre

    def _regressors(self, features: Tensor, actions: Tensor) -> Tensor:
        usual = self.usual.expected(features).detach()
        departure = (self.shape.action.one_hot(actions) - usual) / (2 * self.usual.spread)
        state = torch.cat([usual - self.action_centre, features], -1)
        return torch.cat([departure, state.expand(*departure.shape[:-1], -1)], -1)

    def embedding(self, state: State) -> Tensor:
        inputs = functional.pad(self.features(state), (2 * self.shape.action.features, 0))
        return self.body(self._readings(inputs, None)[0])

    def forward(
        self, features: Tensor, actions: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        readings, linear = self._readings(self._regressors(features, actions), noise)
        change, *rest = self.heads(readings)
        return change + linear * (1 - self.flags), *rest

    def _readings(self, inputs: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """The inputs of the layers, and the linear part's change of `z`."""
        shape = self.shape
        sizes = [2 * shape.action.features, shape.latents, shape.features - shape.latents]
        action, z, entries = inputs.split(sizes, -1)
        with full_precision(inputs):
            linear = self.linear(inputs).detach()
        own = torch.cat([z, self.history(entries.unflatten(-1, (shape.kept.ages, -1)))], -1)
        return torch.cat([action, own if noise is None else own + noise, linear], -1), linear

    def prepare(self, data: Encoded, recipe: Recipe, rng: Generator, fresh: bool) -> Experience:
        if fresh:
            actions = torch.from_numpy(data.columns["action"][data.rows_of_steps()])
            self.action_centre.copy_(
                upload(self.shape.action.one_hot(actions).mean(0), self.device)
            )
        experience = super().prepare(data, recipe, rng, fresh)
        rows, weights = experience.weighted_rows(recipe.regression_steps)
        steps = experience.steps(rows)
        features = self.features(steps.state)
        if fresh:
            self.usual.fit(features, steps.actions, recipe, rng)
            self.usual.measure_spread(features, steps.actions, recipe)
        inputs = self._regressors(features, steps.actions)
        change = (steps.next_z - steps.state.z) / self.step_scale
        fit_linear(self.linear, inputs, change, weights * (1 - steps.ended))
        return experience
