"""A mixture of diagonal Gaussians over the next latent."""

import math
from typing import NamedTuple

from torch import Tensor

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
        chosen = (self.logits + gumbel).max(-2, keepdim=True).indices  # argmax is far slower
        mean, log_std = (x.take_along_dim(chosen, -2).squeeze(-2) for x in self[1:])
        return mean + log_std.exp() * normal
