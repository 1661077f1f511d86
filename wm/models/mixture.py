"""A mixture of diagonal Gaussians over the next latent."""

import math
from typing import NamedTuple

from torch import Tensor

from wm.compute.products import where_above

HALF_LOG_TAU = math.log(math.tau) / 2


class Mixture(NamedTuple):
    """`mean` and `log_std` are `[..., K, Z]`.

    `logits` are `[..., K, Z]` when each dimension draws its own component, and `[..., K, 1]` when
    all share one.
    """

    logits: Tensor
    mean: Tensor
    log_std: Tensor

    def at(self, temperature: float) -> "Mixture":
        log_std = self.log_std + math.log(temperature) / 2
        return Mixture(self.logits / temperature, self.mean, log_std)

    def log_prob(self, z: Tensor) -> Tensor:
        """`[..., Z]` to `[...]`."""
        distance = (z.unsqueeze(-2) - self.mean) * (-self.log_std).exp()
        density = -distance.square() / 2 - self.log_std
        if self.logits.shape[-1] == 1:
            density = density.sum(-1, keepdim=True)
        mixed = (density + self.logits.log_softmax(-2)).logsumexp(-2)
        return mixed.sum(-1) - z.shape[-1] * HALF_LOG_TAU

    def sample(self, gumbel: Tensor, normal: Tensor) -> Tensor:
        """`gumbel` is noise in the shape of `logits`; `normal` and the result are `[..., Z]`."""
        mean, log_std = of_highest(self.logits + gumbel, self.mean, self.log_std)
        return mean + log_std.exp() * normal


def of_highest(scores: Tensor, *values: Tensor) -> list[Tensor]:
    """Of each of `values` `[..., K, Z]`, the component `[..., Z]` that has the highest score.

    On the CPU, arg max and gather take ten times as long as this walk over the components.
    """
    components = zip(scores.unbind(-2), *(x.unbind(-2) for x in values), strict=True)
    highest, *chosen = next(components)
    for score, *others in components:
        chosen = where_above(score, highest, others, chosen)
        highest = highest.maximum(score)
    return chosen
