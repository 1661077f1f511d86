"""The model of the dynamics: two layers on the latent and a memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from wm.agent.categories import Categories
from wm.agent.encoded import Encoded
from wm.agent.experience import Experience, Steps
from wm.agent.memory import History, HistoryShape
from wm.agent.recipe import Recipe
from wm.compute.products import Dense
from wm.models import Batch, Memory, Model, ModelShape, Noise, State
from wm.models.dynamics import (
    LOG_STD_RANGE,
    Transition,
    best_gaussian_loss,
    bounds_of,
    cross_entropy,
)
from wm.models.standardiser import spread_of

_LOGISTIC = 1.7
"""A normal number times this is distributed almost as a logistic one."""


@dataclass(frozen=True)
class FeedForwardShape(ModelShape):
    kind: ClassVar[str] = "feed_forward"

    width: int
    flag_tolerance: float = 0.01
    history: HistoryShape | None = None
    categories: tuple[tuple[int, int], ...] = ()
    """Where each one-hot entry begins in `z`, and its size."""

    def build(self) -> "FeedForward":
        return FeedForward(self)

    @property
    def memory(self) -> tuple[int, int, int]:
        return 0, 0, sum(self.history.parts) if self.history else 0

    @property
    def features(self) -> int:
        return self.certain + (self.history.ages * self.history.channels if self.history else 0)

    @property
    def certain(self) -> int:
        return self.latents + (self.history.shown if self.history else 0)

    @property
    def readings(self) -> int:
        """The inputs of its layers, beside the action."""
        return self.features

    @property
    def noisy(self) -> int:
        """The size of the noise in training, which is 0 for the `certain` features."""
        return self.features


class FeedForward(Model):
    """From `z`, the memory and the action to one Gaussian over the change of `z`.

    A flag, which is a number that has shown at most two values, gets the chance of the higher one
    instead. As an amount it would creep, and dreams would slip past the event that it marks.
    The flags of a one-hot entry share one draw.
    """

    shape: FeedForwardShape
    reward_range: Tensor
    """Dreamt rewards stay within those that were seen."""
    flags: Tensor
    """`[Z]`: 1 for a flag, whose values are `low` and `high`."""
    flag_prior: Tensor
    """`[2, Z]`: the offset and slope that give a flag's logit from its own last value alone."""

    def __init__(self, shape: FeedForwardShape) -> None:
        super().__init__(shape)
        self.history = History(shape.history, shape.latents) if shape.history else None
        self.categories = Categories(shape.categories, shape.latents)
        self.body = nn.Sequential(
            Dense(shape.action.features + shape.readings, shape.width, "silu"),
            Dense(shape.width, shape.width, "silu"),
        )
        self.head = Dense(shape.width, shape.latents + 3)
        self.log_std = Dense(shape.width, shape.latents)
        self.register_buffer("reward_range", torch.tensor([-math.inf, math.inf]))
        self.register_buffer("flags", torch.zeros(shape.latents))
        self.register_buffer("flag_prior", torch.zeros(2, shape.latents))

    def features(self, state: State) -> Tensor:
        if not self.history:
            return state.z
        if state.features is None:
            _, entries = self.history.recall(state)
            state.features = torch.cat([state.z, self.history(entries)], -1)
        return state.features

    def embedding(self, state: State) -> Tensor:
        """Its last hidden layer, before any action."""
        return self.body(functional.pad(self.features(state), (self.shape.action.features, 0)))

    def observe(self, state: State, actions: Tensor) -> Memory:
        if not self.history:
            return state.memory
        past = self.history.remember(state, self.action_features(actions))
        nothing = past[..., :0]
        return Memory(nothing, nothing, past)

    def forward(
        self, features: Tensor, actions: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The change of `z` in units of `step_scale`, its log deviation, and the `outcome`."""
        return self.heads(self.inputs(features if noise is None else features + noise, actions))

    def heads(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """The deviation follows the error, and changes nothing else."""
        hidden = self.body(inputs)
        head = self.head(hidden).float()
        return head[..., :-3], self.log_std(hidden.detach()).float(), *self.outcome(head)

    def imagine(
        self, state: State, actions: Tensor, noise: Noise, temperature: float
    ) -> Transition:
        """Flags are drawn at their chances, whatever the temperature."""
        change, log_std, rewards, end_logit = self(self.features(state), actions)
        std = log_std.clamp(*LOG_STD_RANGE).exp()
        drawn = torch.addcmul(change, std, noise.normal, value=math.sqrt(temperature))
        z = torch.addcmul(state.z, drawn, self.step_scale).clamp(self.low, self.high)
        if self.has_flags:
            logits = self.flag_logits(state.z, change)
            raised = (logits + _LOGISTIC * noise.normal).gt_(0)
            raised = self.categories.drawn(raised, logits, self.high > self.low, noise.normal)
            z = z.lerp(self.low.lerp(self.high, raised), self.flags)
        after = State(z, *self.observe(state, actions))
        rewards = rewards.clamp(*self.reward_range)
        return Transition(after, rewards, torch.sigmoid(-end_logit))

    def loss(self, steps: Steps, noise: Tensor, recipe: Recipe) -> Tensor:
        """The error's length counts, not its square, so that the few steps that cannot be
        predicted, such as impacts, do not blur the rest. `noise` is added to the features."""
        z, next_z, amounts = steps.state.z, steps.next_z, 1 - self.flags
        features = self.features(steps.state)
        change, log_std, rewards, end_logit = self(features, steps.actions, noise)
        errors = (change - (next_z - z) / self.step_scale).square() * amounts
        mean_error = errors.sum(-1) / amounts.sum().clamp(min=1)
        latent = recipe.latent_weight * (mean_error + recipe.least_error).sqrt()
        # The Gaussian's likelihood, weighted by its variance (Seitzer et al.'s β-NLL).
        variance = (2 * log_std.detach().clamp(max=LOG_STD_RANGE[1])).exp()
        latent = latent + recipe.spread_weight * (log_std * (variance - errors.detach())).mean(-1)
        if self.has_flags:
            logits, raised = self.flag_logits(z, change), self.raised(next_z)
            alone = cross_entropy(logits, raised) * (self.flags - self.categories.members)
            latent = latent + recipe.flag_weight * alone.sum(-1)
            latent = latent + recipe.flag_weight * self.categories.loss(logits, raised)
        batch = {"reward": steps.rewards, "ended": steps.ended}
        outcome = self.outcome_losses(
            rewards, end_logit, batch | {"valid": torch.ones_like(latent)}
        )
        loss = (latent * (1 - steps.ended)).mean() + recipe.reward_weight * outcome["reward"]
        if self.history:
            loss = loss + recipe.memory_price * self.history.information(recipe.memory_noise)
        return loss + recipe.termination_weight * outcome["termination"]

    def held_out_losses(self, batch: Batch) -> Batch:
        """Dreams follow its mean, so that is judged, in the way that the baseline is."""
        z, next_z = batch["z"][:, :-1], batch["z"][:, 1:]
        features = self.features(self.states_along(z, batch["action"]))
        change, _, rewards, end_logit = self(features, batch["action"])
        flags = self.low.lerp(self.high, self.categories.chances(self.flag_logits(z, change)))
        mean = (z + change * self.step_scale).lerp(flags, self.flags)
        goes_on = (batch["valid"] > batch["ended"]).unsqueeze(-1)
        outcome = self.outcome_losses(rewards.clamp(*self.reward_range), end_logit, batch)
        return {"latent": best_gaussian_loss(mean, next_z, goes_on)} | outcome

    def prepare(self, data: Encoded, recipe: Recipe, rng: Generator, fresh: bool) -> Experience:
        """The steps that its gradients will come from."""
        return Experience(data, self, recipe, rng)

    @cached_property
    def has_flags(self) -> bool:
        """Whether it may have any. To ask a GPU would be to wait for it."""
        return not self.flags.is_cpu or bool(self.flags.any())

    def raised(self, z: Tensor) -> Tensor:
        return (z > (self.low + self.high) / 2).float()

    def flag_logits(self, z: Tensor, change: Tensor) -> Tensor:
        return torch.addcmul(self.flag_prior[0], self.flag_prior[1], z) + change

    @torch.no_grad()
    def calibrate(
        self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float, fresh: bool
    ) -> None:
        super().calibrate(z, next_z, rewards, hazard, fresh)
        if fresh:
            if self.history:
                self.history.calibrate(z, next_z)
            spread = spread_of(next_z - z, (next_z - z).square().mean(0).sqrt())
            self.step_scale.copy_(torch.where(spread > 0, spread, 0.25))
        self.reward_range.copy_(torch.stack([rewards[2].min(), rewards[3].max()]))
        low, high = bounds_of(z, next_z)
        nearest = [(x - (low + high) / 2).abs_().amin(0) for x in (z, next_z)]
        flags = torch.minimum(*nearest) >= (0.5 - self.shape.flag_tolerance) * (high - low)
        self.low.copy_(low.where(flags, self.low))
        self.high.copy_(high.where(flags, self.high))
        self.flags.copy_(flags)
        vars(self).pop("has_flags", None)
        was, becomes = self.raised(z), self.raised(next_z)
        from_low, from_high = (_rate(becomes, among).logit() for among in (1 - was, was))
        slope = (from_high - from_low) / (high - low).clamp(min=1e-3) * (high > low)
        self.flag_prior.copy_(torch.stack([from_low - slope * low, slope]))


def _rate(events: Tensor, among: Tensor) -> Tensor:
    """`[Z]`: how often they happen, never quite 0 or 1."""
    return ((events * among).sum(0) + 0.5) / (among.sum(0) + 1)
