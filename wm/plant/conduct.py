"""What a trial shows of each controller, and by how much one gains on another."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from wm.agent.encoded import Encoded
from wm.agent.limits import Cost
from wm.agent.recipe import Recipe
from wm.envs.plant import COST, Plant
from wm.models import Vae
from wm.plant.trial import Step
from wm.real.intervals import student


@dataclass
class Conduct:
    """Sums over each window's steps, `[P, K, N]`."""

    returns: Tensor
    steps: Tensor
    endings: Tensor
    unsupported: Tensor
    """The steps with a reading of which the data know nothing."""
    breaches: dict[str, Tensor]
    """For each limit, the steps that broke it."""

    @property
    def all_breaches(self) -> Tensor:
        return sum(self.breaches.values(), torch.zeros_like(self.returns))

    def is_supported(self, recipe: Recipe) -> bool:
        """Whether the first player keeps about as much within the data as the second, in most
        models. Over a whole window, one may drift off by itself."""
        own, other = self.unsupported.sum(2) / self.steps.sum(2)
        return bool((own - other).median() <= recipe.unsupported_share)

    @property
    def is_safe(self) -> bool:
        """Whether the first player breaks limits no more often than the second."""
        own, other = self.all_breaches.mean((1, 2))
        return bool(own <= other)


def support_of(data: Encoded, recipe: Recipe) -> Tensor:
    """`[2, Z]`: the least and the greatest latent that the data back."""
    low, high = data.extremes().cpu()
    margin = recipe.support_margin * (high - low).clamp(min=1)
    margin[data.external] = torch.inf
    return torch.stack([low - margin, high + margin])


def conduct_in(
    trial: Iterable[Step], plant: Plant, encoder: Vae, cost: Cost | None, support: Tensor
) -> Conduct:
    names = [*map(str, plant.limits), *[COST] * bool(cost)]
    total = torch.zeros(())
    for step in trial:
        outside = ((step.next_z < support[0]) | (step.next_z > support[1])).any(-1)
        each = [
            step.rewards,
            torch.ones_like(step.rewards),
            1 - step.survival,
            outside * step.survival,
        ]
        if plant.limits:
            vector = encoder.decode(step.next_z.flatten(0, 2))["vector"].unflatten(0, outside.shape)
            each += [limit.margin(vector) < 0 for limit in plant.limits]
        if cost:
            each.append(cost.logits(step.z, step.actions, step.next_z) > 0)
        # A model never quite ends an episode, and what it dreams beyond the end must not count.
        total = total + torch.stack(each) * step.alive * (step.alive > 0.01)
    returns, steps, endings, unsupported, *breaches = total
    return Conduct(returns, steps, endings, unsupported, dict(zip(names, breaches, strict=True)))


@dataclass(frozen=True)
class Gain:
    mean: float
    error: float
    """Its standard error, from the models' disagreement and from the luck of the windows."""
    freedom: int

    @property
    def interval(self) -> list[float]:
        """It holds the truth with a chance of 95%, if the models err no more than they differ."""
        half = student(self.freedom) * self.error if self.freedom else math.nan
        return [self.mean - half, self.mean + half]


def gain_of(differences: Tensor) -> Gain:
    """From those of two players' returns, `[K, N]`. The models share their data, so more of them do
    not narrow it."""
    models, windows = differences.shape
    variance = differences.mean(1).var() * (1 + 1 / models)
    if windows > 1:
        variance = variance + differences.mean(0).var() / windows
    return Gain(float(differences.mean()), float(variance.sqrt()), min(models, windows) - 1)
