"""What every model of the dynamics offers: a state, one imagined step, and its units."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.devices import upload
from wm.models.actions import ActionShape
from wm.models.mixture import HALF_LOG_TAU

Batch = dict[str, Tensor]
"""For a model's losses: `z` `[B, T + 1, Z]`, `action` `[B, T, A]`, and `reward`, `ended` and
`valid` `[B, T]`."""

LOG_STD_RANGE = (-7.0, 2.0)


class Memory(NamedTuple):
    """What a model keeps of the past. Each part is `[..., size]`, and may be empty."""

    h: Tensor
    cell: Tensor
    extra: Tensor
    """What a model keeps beside an LSTM's state."""


@dataclass(eq=False)
class State:
    """The latest latent, and the memory of all before it. Their batch axes broadcast."""

    z: Tensor
    h: Tensor
    cell: Tensor
    extra: Tensor
    features: Tensor | None = field(default=None, repr=False)
    """The model's reading of it, once that has been worked out."""
    ahead: Tensor | None = field(default=None, repr=False)
    """`[..., T, Z]`: the latents that really followed, where no action affects them. Else NaN."""
    recalled: tuple[Tensor, Tensor] | None = field(default=None, init=False, repr=False)
    """What a model has unpacked of `extra`, once it has."""

    @property
    def memory(self) -> Memory:
        return Memory(self.h, self.cell, self.extra)

    @property
    def seen(self) -> Tensor:
        """`[z, h]`, joined once. torch.compile cannot follow Python 3.11's `cached_property`."""
        if not self.h.shape[-1]:
            return self.z
        if self.features is None:
            self.features = torch.cat([self.z, self.h], -1)
        return self.features

    def __getitem__(self, index: slice | None) -> "State":
        """Along the first axis."""
        known = (None if x is None else x[index] for x in (self.features, self.ahead))
        return State(self.z[index], self.h[index], self.cell[index], self.extra[index], *known)

    def as_one_row(self) -> "State":
        """`[R, ...]` as `[1, R, ...]`: the same states for any number of controllers."""
        return self[None]


class Noise(NamedTuple):
    """All that is random in one step of R dreams. The candidates in one dream share it."""

    gumbel: Tensor
    """`[R, K, G]`: chooses among a mixture's K components, G times."""
    normal: Tensor
    """`[R, Z]`"""
    uniform: Tensor
    """`[R, A]`: for actions that are drawn."""


class Transition(NamedTuple):
    """One imagined step."""

    state: State
    rewards: Tensor
    """`[..., 2]`: if the episode goes on, and if it ends here."""
    survival: Tensor
    """`[...]`: the chance that it goes on."""

    @property
    def reward(self) -> Tensor:
        """The expected one."""
        return self.rewards[..., 1].lerp(self.rewards[..., 0], self.survival)


@dataclass(frozen=True)
class ModelShape:
    """All that it takes to build a model for stored weights."""

    kind: ClassVar[str]
    """What a stored file calls it."""

    latents: int
    action: ActionShape

    def build(self) -> "Model":
        raise NotImplementedError

    @property
    def memory(self) -> tuple[int, int, int]:
        """The size of each part of the `Memory`."""
        return 0, 0, 0

    @property
    def features(self) -> int:
        """The size of `Model.features`."""
        return self.latents + self.memory[0]

    @property
    def certain(self) -> int:
        """The first features, which are no learned reading of a memory."""
        return self.latents

    @property
    def mixture(self) -> tuple[int, int]:
        """The components of the next latent's mixture, and how often one is drawn."""
        return 1, 1

    @property
    def noise_sizes(self) -> list[int]:
        return [math.prod(self.mixture), self.latents, self.action.size]

    def noise(self, uniform: Tensor) -> Noise:
        """From uniform numbers `[..., sum(noise_sizes)]`."""
        gumbel, normal, uniform = uniform.clamp_min(2**-24).split_with_sizes(self.noise_sizes, -1)
        if self.mixture[0] > 1:  # A lone component is chosen whatever the noise.
            gumbel = gumbel.log().neg_().log_().neg_()
        normal = normal.add(normal).sub_(1).erfinv_().mul_(math.sqrt(2))
        return Noise(gumbel.unflatten(-1, self.mixture), normal, uniform)


class Model(nn.Module):
    """Predicts the next latent, the reward and the end of the episode.

    An episode's last reward has an output and a scale of its own. With one output, a large final
    reward would drown the others, and a dream could collect it without ending.
    """

    head: nn.Linear
    """Its last three outputs are the two rewards and the end."""
    step_scale: Tensor
    """`[Z]`: the unit of a latent's change."""
    low: Tensor
    high: Tensor
    """`[Z]`: a dreamt latent stays between them."""
    reward_mean: Tensor
    reward_scale: Tensor
    hazard_logit: Tensor

    def __init__(self, shape: ModelShape) -> None:
        super().__init__()
        self.shape = shape
        for name, value in {"step_scale": 1, "low": -10, "high": 10}.items():
            self.register_buffer(name, torch.full((shape.latents,), float(value)))
        self.register_buffer("reward_mean", torch.zeros(2))
        self.register_buffer("reward_scale", torch.ones(2))
        self.register_buffer("hazard_logit", torch.tensor(-4.0))

    @property
    def device(self) -> torch.device:
        return self.low.device

    def blank(self, *batch: int) -> Memory:
        """The memory at the start of episodes."""
        return Memory(*(self.low.new_zeros(*batch, size) for size in self.shape.memory))

    def features(self, state: State) -> Tensor:
        """`[..., F]`: what a controller reads of a state. It begins with `z`."""
        return state.seen

    def joined(self, states: list[State]) -> State:
        """Along the first axis. Their features are not worked out again."""
        parts = [(state.z, *state.memory, self.features(state)) for state in states]
        return State(*map(torch.cat, zip(*parts, strict=True)))

    def embedding(self, state: State) -> Tensor:
        """`[..., W]`: what it has learned to tell states apart by."""
        return state.seen

    def observe(self, state: State, actions: Tensor) -> Memory:
        """The memory after `actions` `[..., A]`. It does not depend on the next observation."""
        return state.memory

    def states_along(self, z: Tensor, actions: Tensor) -> State:
        """`[B, T, ...]`: at each of the latents of real steps, from a blank memory on."""
        if not any(self.shape.memory):
            return State(z, *self.blank(*z.shape[:2]))
        memories = [self.blank(len(z))]
        for step in range(z.shape[1] - 1):
            memories.append(self.observe(State(z[:, step], *memories[-1]), actions[:, step]))
        return State(z, *(torch.stack(part, 1) for part in zip(*memories, strict=True)))

    def imagine(
        self, state: State, actions: Tensor, noise: Noise, temperature: float
    ) -> Transition:
        raise NotImplementedError

    def held_out_losses(self, batch: Batch) -> Batch:
        """For each step: `latent` in nats, `reward` and `termination`."""
        raise NotImplementedError

    def action_features(self, actions: Tensor) -> Tensor:
        return self.shape.action.one_hot(actions)

    def inputs(self, z: Tensor, actions: Tensor) -> Tensor:
        """`[..., action features + Z]`, for batch axes that broadcast."""
        parts = (self.action_features(actions), z)
        if z.shape[:-1] != actions.shape[:-1]:
            batch = torch.broadcast_tensors(actions[..., 0], z[..., 0])[0].shape
            return torch.cat([part.expand(*batch, -1) for part in parts], -1)
        return torch.cat(parts, -1)

    def outcome(self, head: Tensor) -> tuple[Tensor, Tensor]:
        """Both rewards `[..., 2]` and the logit of the end, from the head's outputs."""
        rewards = torch.addcmul(self.reward_mean, self.reward_scale, head[..., -3:-1])
        return rewards, head[..., -1] + self.hazard_logit

    def outcome_losses(self, rewards: Tensor, end_logit: Tensor, batch: Batch) -> Batch:
        """The reward's squared error in units of its variance, and the end's cross-entropy."""
        scales = torch.where(self.reward_scale > 0, self.reward_scale, 1)
        errors = ((rewards - batch["reward"].unsqueeze(-1)) / scales).square()
        reward = errors[..., 0].lerp(errors[..., 1], batch["ended"])
        termination = cross_entropy(end_logit, batch["ended"])
        weights = batch["valid"] / batch["valid"].sum().clamp(min=1)
        return {"reward": (reward * weights).sum(), "termination": (termination * weights).sum()}

    def baselines(self, batch: Batch) -> Batch:
        """The losses of trivial predictors: the last latent again, and constants."""
        z, goes_on = batch["z"], batch["valid"] * (1 - batch["ended"])
        losses = {"latent": best_gaussian_loss(z[:, :-1], z[:, 1:], goes_on.unsqueeze(-1))}
        losses |= self.outcome_losses(self.reward_mean, self.hazard_logit, batch)
        return {f"{name}_baseline": loss for name, loss in losses.items()}

    @torch.no_grad()
    def calibrate(
        self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float, fresh: bool
    ) -> None:
        """Take units and bounds from a sample of transitions `[N, Z]`.

        `rewards` `[4, 2]` are the means, deviations, minima and maxima of running and of final
        rewards. A model that is not `fresh` goes on predicting what it did.
        """
        mean, scale = rewards[:2]
        hazard_logit = upload(torch.tensor(hazard).logit(eps=1e-6), self.device)
        if not fresh:
            unit = torch.where(scale > 0, scale, torch.inf)
            before = self.reward_mean + self.reward_scale * self.head.bias[-3:-1]
            self.head.weight[-3:-1] *= (self.reward_scale / unit).unsqueeze(-1)
            self.head.bias[-3:-1] = (before - mean) / unit
            self.head.bias[-1] += self.hazard_logit - hazard_logit
        low, high = bounds_of(z, next_z)
        self.low.copy_(low - (high - low) / 2)
        self.high.copy_(high + (high - low) / 2)
        self.reward_mean.copy_(mean)
        self.reward_scale.copy_(scale)
        self.hazard_logit.copy_(hazard_logit)


def bounds_of(z: Tensor, next_z: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest `[Z]` in both."""
    return z.amin(0).minimum(next_z.amin(0)), z.amax(0).maximum(next_z.amax(0))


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
