"""M without memory: two layers from `z` and the action to one Gaussian over the change of `z`.

A flag, which is a number that has shown at most two values, gets the chance of the higher one
instead. As an amount it would creep, and dreams would slip past the event that it marks.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.products import linear_silu
from wm.extensions.feedforward.standardiser import spread_of
from wm.models import ActionShape, Batch, MdnRnn, Memory, RnnShape
from wm.models.mixture import Mixture
from wm.models.rnn import LOG_STD_RANGE, Prediction, best_gaussian_loss

LATENT_WEIGHT, FLAG_WEIGHT, SPREAD_DIVISOR, LEAST_ERROR = 20, 5.0, 10, 1e-3


@dataclass(frozen=True)
class FeedForwardShape(RnnShape):
    width: int = 0

    def build(self) -> MdnRnn:
        return FeedForward(self)


def feed_forward_shape(latents: int, action: ActionShape, width: int) -> FeedForwardShape:
    return FeedForwardShape(latents, action, 0, 1, True, width)


class FeedForward(MdnRnn):
    """Its `Memory` is empty, and its rewards stay within those that it has seen."""

    shape: FeedForwardShape
    reward_range: Tensor
    flags: Tensor
    """`[Z]`: 1 for a flag, whose values are `low` and `high`."""
    habit: Tensor
    """`[2, Z]`: the offset and slope that give a flag's logit from its own last value alone."""

    def add_layers(self) -> None:
        shape = self.shape
        self.input = nn.Linear(shape.action.features + shape.latents, shape.width)
        self.second = nn.Linear(shape.width, shape.width)
        self.head = nn.Linear(shape.width, sum(shape.heads))
        self.register_buffer("keep", torch.ones(1, shape.latents))
        self.register_buffer("reward_range", torch.tensor([-math.inf, math.inf]))
        self.register_buffer("flags", torch.zeros(shape.latents))
        self.register_buffer("habit", torch.zeros(2, shape.latents))

    @cached_property
    def has_flags(self) -> bool:
        """Asked once, since the answer waits for the device."""
        return bool(self.flags.any())

    @torch.no_grad()
    def calibrate(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        super().calibrate(z, next_z, rewards, hazard)
        spread = spread_of(next_z - z, (next_z - z).square().mean(0).sqrt())
        self.keep.fill_(1)
        self.step_scale.copy_(torch.where(spread > 0, spread, 0.25))

    def _take_statistics(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        super()._take_statistics(z, next_z, rewards, hazard)
        seen = torch.cat([z, next_z])
        low, high = seen.aminmax(dim=0)
        flags = (torch.minimum(seen - low, high - seen) <= 0.01 * (high - low)).all(0)
        self.low.copy_(low.where(flags, self.low))
        self.high.copy_(high.where(flags, self.high))
        self.flags.copy_(flags)
        vars(self).pop("has_flags", None)
        up, then = self.raised(z), self.raised(next_z)
        off, on = ((((x * then).sum(0) + 0.5) / (x.sum(0) + 1)).logit() for x in (1 - up, up))
        slope = (on - off) / (high - low).clamp(min=1e-3)
        self.habit.copy_(torch.stack([off - slope * low, slope]))

    def raised(self, z: Tensor) -> Tensor:
        return (z > (self.low + self.high) / 2).float()

    def flag_logits(self, z: Tensor, change: Tensor) -> Tensor:
        """`change` is the head's output for each number."""
        return torch.addcmul(self.habit[0], self.habit[1], z).add_(change)

    def remember(self, z: Tensor, actions: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        x = linear_silu(torch.cat([self.action_features(actions), z], -1), self.input)
        return linear_silu(x, self.second).float(), memory

    def mixture(self, z: Tensor, head: Tensor) -> Mixture:
        """A flag has the mean and the deviation of its draw."""
        logits, mean, log_std = super().mixture(z, head)
        chance = self.flag_logits(z, head.split(self.shape.heads, -1)[1]).sigmoid().unsqueeze(-2)
        spread = ((self.high - self.low) * (chance * (1 - chance)).sqrt()).clamp(min=1e-3)
        mean = mean.lerp(self.low.lerp(self.high, chance), self.flags)
        return Mixture(logits, mean, log_std.lerp(spread.log(), self.flags))

    def outcome(self, head: Tensor) -> tuple[Tensor, Tensor]:
        rewards, end_logit = super().outcome(head)
        return rewards.clamp(*self.reward_range), end_logit

    def with_extra_losses(self, losses: Batch, predicted: Prediction, batch: Batch) -> Batch:
        """Its mean is what dreams follow, so that is judged, in the way that the baseline is."""
        mean, goes_on = predicted.next_latent.mean[..., 0, :], batch["valid"] > batch["ended"]
        return losses | {"latent": best_gaussian_loss(mean, batch["z"][:, 1:], goes_on[..., None])}

    def step_loss(self, batch: Batch, reward_weight: float, termination_weight: float) -> Tensor:
        """For single steps. The error's length counts, not its square, so that the few steps that
        cannot be predicted, such as impacts, do not blur the rest. The deviations follow the error
        and change nothing else."""
        (z, next_z), ended = batch["z"].unbind(1), batch["ended"][:, 0]
        hidden, _ = self.remember(z, batch["action"][:, 0], self.blank(0))
        head = self.head(hidden).float()
        change = head[:, 1 : 1 + z.shape[1]]
        errors = (change - (next_z - z) / self.step_scale).square()
        if self.has_flags:
            errors = errors * (1 - self.flags)
        rows = slice(1 + z.shape[1], -3)
        log_std = functional.linear(hidden.detach(), self.head.weight[rows], self.head.bias[rows])
        variance = (2 * log_std.float().clamp(max=LOG_STD_RANGE[1])).exp()
        spread = log_std * (variance - errors).detach()  # The likelihood's slope, times variance.
        spread = spread - spread.detach()
        length = (errors.mean(1) + LEAST_ERROR).sqrt()
        latent = (length + spread.mean(1) / SPREAD_DIVISOR) * (1 - ended)
        scales = torch.where(self.reward_scale > 0, self.reward_scale, 1)
        misses = head[:, -3:-1] - (batch["reward"] - self.reward_mean) / scales
        reward = misses[:, 0].square().lerp(misses[:, 1].square(), ended)
        end = functional.binary_cross_entropy_with_logits(head[:, -1] + self.hazard_logit, ended)
        loss = LATENT_WEIGHT * latent.mean() + reward_weight * reward.mean()
        loss = loss + termination_weight * end
        if self.has_flags:
            guesses = (self.flag_logits(z, change), self.raised(next_z))
            each = functional.binary_cross_entropy_with_logits(*guesses, reduction="none")
            loss = loss + FLAG_WEIGHT * ((each * self.flags).sum(1) * (1 - ended)).mean()
        return loss
