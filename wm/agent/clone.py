"""Behaviour cloning: a network that acts as some controller does."""

from collections.abc import Iterator

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from wm.agent.recipe import Recipe
from wm.agent.regression import fit_linear
from wm.agent.training import Descent, descend
from wm.compute.devices import full_precision, upload
from wm.compute.products import Dense
from wm.models import ActionShape

_BATCH = 256
_SMOOTHING = 0.02
"""Of its choices, so that evolution can still overturn one that the data always made."""


class Clone(nn.Module):
    """It is linear in a model's features, as a PID controller is. Two layers on the latent and on
    that linear output add what is not, such as a clip or a switch. Before it is fitted, it gives 0.
    """

    spread: Tensor
    """`[O]`: how far the data's actions lie from its own."""

    def __init__(self, latents: int, features: int, action: ActionShape, width: int) -> None:
        super().__init__()
        self.latents, self.action, outputs = latents, action, action.features
        self.linear = nn.Linear(features, outputs)
        self.body = nn.Sequential(
            Dense(latents + outputs, width, "silu"), Dense(width, width, "silu")
        )
        self.head = nn.Linear(width, outputs)
        for weights in (*self.linear.parameters(), *self.head.parameters()):
            nn.init.zeros_(weights)
        self.register_buffer("spread", torch.ones(outputs))
        self.requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        """`[..., O]`: logits, and then amounts."""
        with full_precision(features):
            linear = self.linear(features).detach()
            inputs = torch.cat([features[..., : self.latents], linear], -1)
            return linear + self.head(self.body(inputs))

    def expected(self, features: Tensor) -> Tensor:
        """`[..., O]`: the chances of the choices, and the amounts within their bounds."""
        *logits, amounts = self(features).split([*self.action.categories, self.action.amounts], -1)
        return torch.cat([*(own.softmax(-1) for own in logits), amounts.clamp(-1, 1)], -1)

    def fit(self, features: Tensor, actions: Tensor, recipe: Recipe, rng: Generator) -> None:
        """To the `actions` `[N, A]` in states with these `features` `[N, F]`."""
        weights = features.new_ones(len(actions))
        fit_linear(self.linear, features, self.action.one_hot(actions), weights)

        def losses() -> Iterator[Tensor]:
            while True:
                rows = torch.from_numpy(rng.integers(len(actions), size=_BATCH))
                rows = upload(rows, actions.device)
                yield self._loss(features[rows], actions[rows], recipe.least_departure)

        updates = min(recipe.clone_updates, recipe.model_first_updates)
        descend(self, Descent("clone", updates, recipe.clone_rate), losses())

    def _loss(self, features: Tensor, actions: Tensor, tolerance: float) -> Tensor:
        """An amount's is the size of its error, so that random actions do not blur the others."""
        action = self.action
        *logits, amounts = self(features).split([*action.categories, action.amounts], -1)
        *choices, wanted = actions.split([1] * len(logits) + [action.amounts], -1)
        errors = amounts - wanted
        errors = errors * ((wanted.abs() < 1) | (errors * wanted < 0))  # Past a bound is at it.
        loss = (errors.square() + tolerance**2).sqrt().sum(-1).mean()
        for own, choice in zip(logits, choices, strict=True):
            labels = choice[:, 0].long()
            loss = loss + functional.cross_entropy(own, labels, label_smoothing=_SMOOTHING)
        return loss

    def measure_spread(self, features: Tensor, actions: Tensor, recipe: Recipe) -> None:
        """A choice's logits all get the same."""
        errors = (self.expected(features) - self.action.one_hot(actions)).square().mean(0)
        *of_choices, of_amounts = errors.split([*self.action.categories, self.action.amounts])
        spreads = torch.cat([*(x.sum().expand(len(x)) for x in of_choices), of_amounts]).sqrt()
        self.spread.copy_(spreads.clamp(min=recipe.least_departure))
