"""The model of the dynamics: two layers where the observation tells all, and else the MDN-RNN."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from wm.agent.encoders import compresses
from wm.agent.recipe import Recipe
from wm.agent.replay import Replay
from wm.agent.training import Descent, descend, tensors
from wm.compute.products import Dense
from wm.data.sequences import Sequences
from wm.envs import Interface
from wm.models import ActionShape, Batch, MdnRnn, Model, ModelShape, Noise, RnnShape, State
from wm.models.dynamics import LOG_STD_RANGE, Transition, best_gaussian_loss
from wm.models.standardiser import spread_of

_LOGISTIC = 1.7
"""A normal number times this is distributed almost as a logistic one."""
_NUMBERS_IN_A_DRAW = 2**17
"""Small batches are drawn together, which is faster."""


@dataclass(frozen=True)
class FeedForwardShape(ModelShape):
    kind: ClassVar[str] = "feed_forward"

    width: int
    flag_tolerance: float = 0.01

    def build(self) -> "FeedForward":
        return FeedForward(self)


class FeedForward(Model):
    """From `z` and the action to one Gaussian over the change of `z`. It has no memory.

    A flag, which is a number that has shown at most two values, gets the chance of the higher one
    instead. As an amount it would creep, and dreams would slip past the event that it marks.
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
        self.body = nn.Sequential(
            Dense(shape.action.features + shape.latents, shape.width, "silu"),
            Dense(shape.width, shape.width, "silu"),
        )
        self.head = Dense(shape.width, shape.latents + 3)
        self.log_std = Dense(shape.width, shape.latents)
        self.register_buffer("reward_range", torch.tensor([-math.inf, math.inf]))
        self.register_buffer("flags", torch.zeros(shape.latents))
        self.register_buffer("flag_prior", torch.zeros(2, shape.latents))

    def forward(self, z: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The change of `z` in units of `step_scale`, its log deviation, and the `outcome`.

        The deviation follows the error, and changes nothing else.
        """
        hidden = self.body(self.inputs(z, actions))
        head = self.head(hidden).float()
        return head[..., :-3], self.log_std(hidden.detach()).float(), *self.outcome(head)

    def imagine(
        self, state: State, actions: Tensor, noise: Noise, temperature: float
    ) -> Transition:
        """Flags are drawn at their chances, whatever the temperature."""
        change, log_std, rewards, end_logit = self(state.z, actions)
        std = log_std.clamp(*LOG_STD_RANGE).exp()
        drawn = torch.addcmul(change, std, noise.normal, value=math.sqrt(temperature))
        z = torch.addcmul(state.z, drawn, self.step_scale).clamp(self.low, self.high)
        if self.has_flags:
            raised = self.flag_logits(state.z, change) + _LOGISTIC * noise.normal > 0
            z = z.lerp(torch.where(raised, self.high, self.low), self.flags)
        rewards = rewards.clamp(*self.reward_range)
        return Transition(State(z, *state.memory), rewards, torch.sigmoid(-end_logit))

    def loss(self, batch: Batch, recipe: Recipe) -> Tensor:
        """The error's length counts, not its square, so that the few steps that cannot be
        predicted, such as impacts, do not blur the rest."""
        z, next_z = batch["z"][:, :-1], batch["z"][:, 1:]
        change, log_std, rewards, end_logit = self(z, batch["action"])
        errors = (change - (next_z - z) / self.step_scale).square() * (1 - self.flags)
        latent = recipe.latent_weight * (errors.mean(-1) + recipe.least_error).sqrt()
        # The Gaussian's likelihood, weighted by its variance (Seitzer et al.'s β-NLL).
        variance = (2 * log_std.detach().clamp(max=LOG_STD_RANGE[1])).exp()
        latent = latent + recipe.spread_weight * (log_std * (variance - errors.detach())).mean(-1)
        if self.has_flags:
            guesses = (self.flag_logits(z, change), self.raised(next_z))
            each = functional.binary_cross_entropy_with_logits(*guesses, reduction="none")
            latent = latent + recipe.flag_weight * (each * self.flags).sum(-1)
        outcome = self.outcome_losses(rewards, end_logit, batch)
        loss = (latent * (1 - batch["ended"])).mean() + recipe.reward_weight * outcome["reward"]
        return loss + recipe.termination_weight * outcome["termination"]

    def held_out_losses(self, batch: Batch) -> Batch:
        """Dreams follow its mean, so that is judged, in the way that the baseline is."""
        z, next_z = batch["z"][:, :-1], batch["z"][:, 1:]
        change, _, rewards, end_logit = self(z, batch["action"])
        flags = self.low.lerp(self.high, self.flag_logits(z, change).sigmoid())
        mean = (z + change * self.step_scale).lerp(flags, self.flags)
        goes_on = (batch["valid"] > batch["ended"]).unsqueeze(-1)
        outcome = self.outcome_losses(rewards.clamp(*self.reward_range), end_logit, batch)
        return {"latent": best_gaussian_loss(mean, next_z, goes_on)} | outcome

    @cached_property
    def has_flags(self) -> bool:
        """Asked once, since the answer waits for the device."""
        return bool(self.flags.any())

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
            spread = spread_of(next_z - z, (next_z - z).square().mean(0).sqrt())
            self.step_scale.copy_(torch.where(spread > 0, spread, 0.25))
        self.reward_range.copy_(torch.stack([rewards[2].min(), rewards[3].max()]))
        seen = torch.cat([z, next_z])
        low, high = seen.amin(0), seen.amax(0)
        from_an_end = torch.minimum(seen - low, high - seen)
        flags = (from_an_end <= self.shape.flag_tolerance * (high - low)).all(0)
        self.low.copy_(low.where(flags, self.low))
        self.high.copy_(high.where(flags, self.high))
        self.flags.copy_(flags)
        vars(self).pop("has_flags", None)
        was, becomes = self.raised(z), self.raised(next_z)
        from_low, from_high = (_rate(becomes, among).logit() for among in (1 - was, was))
        slope = (from_high - from_low) / (high - low).clamp(min=1e-3)
        self.flag_prior.copy_(torch.stack([from_low - slope * low, slope]))


def _rate(events: Tensor, among: Tensor) -> Tensor:
    """`[Z]`: how often they happen, never quite 0 or 1."""
    return ((events * among).sum(0) + 0.5) / (among.sum(0) + 1)


def surely_remembers(interface: Interface, recipe: Recipe) -> bool:
    """Whether the model is the LSTM whatever the data show."""
    return recipe.model == "lstm" or (recipe.model == "auto" and compresses(interface, recipe))


def model_shape(latents: int, action: ActionShape, remembers: bool, recipe: Recipe) -> ModelShape:
    if remembers:
        mixture = (recipe.gaussians, recipe.shared_components)
        return RnnShape(latents, action, recipe.model_size, *mixture)
    return FeedForwardShape(latents, action, 2 * recipe.model_size, recipe.flag_tolerance)


def _single_steps(data: Sequences, rng: Generator, size: int, model: Model) -> Iterator[Batch]:
    together = max(1, _NUMBERS_IN_A_DRAW // (size * model.shape.latents))
    while True:
        drawn = tensors(data.windows(rng, *data.positions(rng, together * size), 1), model.device)
        for first in range(0, together * size, size):
            yield {name: column[first : first + size] for name, column in drawn.items()}


def fit_model(
    model: Model, replay: Replay, recipe: Recipe, rng: Generator, fresh: bool
) -> dict[str, float]:
    """Returns its losses on the held-out episodes, beside those of trivial predictors."""
    data, length = replay.training, recipe.sequence_length
    if isinstance(model, FeedForward) and not fresh:  # With a memory, one sight is many states.
        data.level_repeats(recipe.repeated_share)
    data.calibrate(model, rng, fresh)
    windows = min(recipe.held_out_steps, 2 * int(replay.held_out.lengths.sum())) // length + 1
    held_out = tensors(replay.held_out.batch(rng, windows, length), model.device)
    updates = recipe.model_first_updates if fresh else recipe.model_updates
    rate = recipe.model_rate * (1 if fresh else recipe.later_rate_factor)
    limit = recipe.feed_forward_gradient_limit
    if isinstance(model, MdnRnn):
        limit = recipe.lstm_gradient_limit
    descent = Descent("model", updates, rate, recipe.model_decay, recipe.model_schedule, limit)

    if isinstance(model, FeedForward):
        steps = _single_steps(data, rng, recipe.batch_size * length, model)
        descend(model, descent, (model.loss(batch, recipe) for batch in steps))
    else:
        assert isinstance(model, MdnRnn)

        def loss(batch: Batch) -> Tensor:
            return model.losses(batch, recipe.reward_weight, recipe.termination_weight)["loss"]

        batches = (data.batch(rng, recipe.batch_size, length) for _ in range(updates))
        losses = (loss(tensors(batch, model.device)) for batch in batches)
        descend(model, descent, losses, lambda: float(loss(held_out)), recipe.checks)

    figures = model.held_out_losses(held_out) | model.baselines(held_out)
    return {name: float(value) for name, value in figures.items()}
