"""M: an LSTM that predicts the next latent, the reward and the end of the episode."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.devices import full_precision
from wm.compute.products import WideLinear
from wm.models.actions import ActionShape
from wm.models.mixture import HALF_LOG_TAU, Mixture

Batch = dict[str, Tensor]

LOG_STD_RANGE = (-7.0, 2.0)


class Memory(NamedTuple):
    """The RNN's state, each part `[..., size]`."""

    h: Tensor
    cell: Tensor
    extra: Tensor
    """What a subclass keeps beside the LSTM's state."""


@dataclass(frozen=True)
class RnnShape:
    latents: int
    action: ActionShape
    hidden: int
    gaussians: int
    shared_components: bool = False

    extra = 0  # The size of `Memory.extra`.

    def build(self) -> "MdnRnn":
        return MdnRnn(self)

    @property
    def inputs(self) -> int:
        """The width of the layer before the LSTM."""
        return min(max(self.hidden, 32), 128)

    @property
    def gains(self) -> list[float]:
        """For each of `[z, h]`, what brings it to a deviation of about 1. Without that, a layer
        that reads both hears little but `z`."""
        return [1.0] * self.latents + [4.0] * self.hidden

    @property
    def draws(self) -> int:
        """How many components are drawn for one latent."""
        return 1 if self.shared_components else self.latents

    @property
    def heads(self) -> list[int]:
        """The sizes of the logits, the means, the log deviations, the rewards and the end."""
        return [self.gaussians * self.draws, *[self.gaussians * self.latents] * 2, 2, 1]


class Prediction(NamedTuple):
    next_latent: Mixture
    rewards: Tensor
    """`[..., 2]`: if the episode goes on, and if it ends here."""
    end_logit: Tensor
    memory: Memory
    """After the last step."""
    h: Tensor
    """After each step."""
    extra: Any = None

    @property
    def reward(self) -> Tensor:
        """The expected one."""
        return self.rewards[..., 0].lerp(self.rewards[..., 1], self.end_logit.sigmoid())


class MdnRnn(nn.Module):
    """Each mean is a learned share of the last latent plus a step in units of `step_scale`.

    The LSTM then spends its state on what changes, however small the changes are.

    An episode's last reward has an output and a scale of its own. With one output, a large final
    reward would drown the others, and a dream could collect it without ending.
    """

    step_scale: Tensor
    repeat_scale: Tensor
    low: Tensor
    high: Tensor
    reward_mean: Tensor
    reward_scale: Tensor
    hazard_logit: Tensor

    def __init__(self, shape: RnnShape) -> None:
        super().__init__()
        self.shape, latents = shape, shape.latents
        self.add_layers()
        for name, value in {"step_scale": 1, "repeat_scale": 1, "low": -10, "high": 10}.items():
            self.register_buffer(name, torch.full((latents,), float(value)))
        self.register_buffer("reward_mean", torch.zeros(2))
        self.register_buffer("reward_scale", torch.ones(2))
        self.register_buffer("hazard_logit", torch.tensor(-4.0))

    def add_layers(self) -> None:
        shape = self.shape
        self.input = nn.Linear(shape.action.features + shape.latents, shape.inputs)
        self.lstm = nn.LSTM(shape.inputs, shape.hidden, batch_first=True)
        self.head: nn.Linear = WideLinear(shape.hidden, sum(shape.heads))
        self.keep: Tensor = nn.Parameter(torch.ones(shape.gaussians, shape.latents))

    @torch.no_grad()
    def calibrate(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        """Take scales and the trivial predictors from a sample of transitions `[N, Z]`.

        `rewards` `[2, 2]` are the means, then the deviations, of running and of final rewards.
        """
        slope = (z * next_z).sum(0) / z.square().sum(0).clamp(min=1e-12)
        self.keep.copy_(slope.clamp(0, 1))
        self.step_scale.copy_((next_z - self.keep[0] * z).square().mean(0).sqrt().clamp(min=1e-4))
        self._take_statistics(z, next_z, rewards, hazard)

    @torch.no_grad()
    def recalibrate(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        """The same for a trained model that meets new data. Its predictions stay as they are."""
        mean, scale = self.reward_mean.clone(), self.reward_scale.clone()
        logit = self.hazard_logit.clone()
        self._take_statistics(z, next_z, rewards, hazard)
        new = torch.where(self.reward_scale > 0, self.reward_scale, torch.inf)
        self.head.weight[-3:-1] *= (scale / new).unsqueeze(-1)
        self.head.bias[-3:-1] = (mean + scale * self.head.bias[-3:-1] - self.reward_mean) / new
        self.head.bias[-1] += logit - self.hazard_logit

    def _take_statistics(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        # Nothing reads this one, but stored models must keep their bytes.
        self.repeat_scale.copy_((next_z - z).square().mean(0).sqrt().clamp(min=1e-4))
        low, high = torch.cat([z, next_z]).aminmax(dim=0)
        self.low.copy_(low - (high - low) / 2)
        self.high.copy_(high + (high - low) / 2)
        self.reward_mean.copy_(rewards[0])
        self.reward_scale.copy_(rewards[1])
        self.hazard_logit.copy_(torch.tensor(hazard).logit(eps=1e-6))

    def action_features(self, actions: Tensor) -> Tensor:
        return self.shape.action.one_hot(actions)

    def blank(self, *batch: int) -> Memory:
        """The state at the start of episodes."""
        sizes = (self.shape.hidden, self.shape.hidden, self.shape.extra)
        return Memory(*(self.keep.new_zeros(*batch, size) for size in sizes))

    def remember(self, z: Tensor, actions: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Feed `z` `[B, T, Z]` and `actions` `[B, T, A]`: every `h` `[B, T, H]`, the last state."""
        x = functional.silu(self.input(torch.cat([self.action_features(actions), z], -1)))
        before = (memory.h[None], memory.cell.contiguous()[None])
        with full_precision(z):  # Autocast gives cuDNN's LSTM float16, whose gradients underflow.
            every_h, (h, cell) = self.lstm(x.float(), before)
        return every_h, Memory(h[0], cell[0], memory.extra)

    def forward(self, z: Tensor, actions: Tensor, memory: Memory) -> Prediction:
        """A single step is a sequence of length one."""
        h, after = self.remember(z, actions, memory)
        with full_precision(z):
            head = self.head(h)
            return Prediction(self.mixture(z, head), *self.outcome(head), after, h)

    def mixture(self, z: Tensor, head: Tensor) -> Mixture:
        """Over the latent after `z`, from the head's outputs."""
        parts = head.split(self.shape.heads, -1)[:3]
        logits, step, log_std = (x.unflatten(-1, (self.shape.gaussians, -1)) for x in parts)
        mean = self.keep * z.unsqueeze(-2) + self.step_scale * step
        return Mixture(logits, mean, log_std.clamp(*LOG_STD_RANGE) + self.step_scale.log())

    def outcome(self, head: Tensor) -> tuple[Tensor, Tensor]:
        """A prediction's `rewards` and `end_logit`, from the head's last three outputs."""
        rewards = self.reward_mean + self.reward_scale * head[..., -3:-1]
        return rewards, head[..., -1] + self.hazard_logit

    def losses(self, batch: Batch, reward_weight: float, termination_weight: float) -> Batch:
        """Each loss per step, beside that of its trivial predictor.

        `batch` holds `z` `[B, T + 1, Z]` and `action` `[B, T, A]`; `reward`, `ended`, `changed` and
        `valid` are `[B, T]`. What follows a termination is no target: it is often a blank frame.
        """
        z, next_z = batch["z"][:, :-1], batch["z"][:, 1:]
        valid, ended, rewards = batch["valid"], batch["ended"], batch["reward"]
        predicted = self(z, batch["action"], self.blank(len(z)))
        goes_on = valid * (1 - ended)
        scales = torch.where(self.reward_scale > 0, self.reward_scale, 1)

        def squared_error(guesses: Tensor) -> Tensor:
            errors = ((guesses - rewards.unsqueeze(-1)) / scales).square()
            return masked_mean(torch.where(ended > 0, errors[..., 1], errors[..., 0]), valid)

        losses = {
            "latent": masked_mean(-predicted.next_latent.log_prob(next_z), goes_on),
            "latent_baseline": best_gaussian_loss(z, next_z, goes_on.unsqueeze(-1)),
            "reward": squared_error(predicted.rewards),
            "reward_baseline": squared_error(self.reward_mean),
            "termination": masked_mean(cross_entropy(predicted.end_logit, ended), valid),
            "termination_baseline": masked_mean(cross_entropy(self.hazard_logit, ended), valid),
        }
        loss = losses["latent"] + reward_weight * losses["reward"]
        loss = loss + termination_weight * losses["termination"]
        return self.with_extra_losses({"loss": loss, **losses}, predicted, batch)

    def with_extra_losses(self, losses: Batch, predicted: Prediction, batch: Batch) -> Batch:
        """A subclass adds those of what else it predicts."""
        return losses


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def cross_entropy(logits: Tensor, events: Tensor) -> Tensor:
    return functional.softplus(logits) - logits * events


def best_gaussian_loss(z: Tensor, next_z: Tensor, mask: Tensor) -> Tensor:
    """That of a Gaussian around the guess `z`, shrunk and widened as fits these steps best."""
    z, next_z, count = (z * mask).flatten(0, 1), (next_z * mask).flatten(0, 1), mask.sum()
    slope = (z * next_z).sum(0) / z.square().sum(0).clamp(min=1e-12)
    variance = (next_z - slope * z).square().sum(0) / count.clamp(min=1)
    return (variance.clamp(min=1e-8).log() / 2 + 0.5 + HALF_LOG_TAU).sum() * (count > 0)
