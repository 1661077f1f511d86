"""The model of the dynamics: two layers on the latent and a memory, or for pictures the MDN-RNN."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from wm.agent.categories import Categories, one_hot_places
from wm.agent.encoders import compresses, encoder_shape
from wm.agent.experience import Experience, Steps
from wm.agent.memory import History, HistoryShape
from wm.agent.recipe import Recipe
from wm.agent.replay import Replay
from wm.agent.training import Descent, Trainer, descend, tensors
from wm.compute.devices import upload
from wm.compute.products import Dense
from wm.data.sequences import Sequences
from wm.envs import Interface
from wm.models import Batch, MdnRnn, Memory, Model, ModelShape, Noise, RnnShape, State
from wm.models.actions import action_shape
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
        return self.latents + (self.history.ages * self.history.channels if self.history else 0)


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
            Dense(shape.action.features + shape.features, shape.width, "silu"),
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
            state.features = torch.cat([state.z, self.history(state.z, state.extra)], -1)
        return state.features

    def embedding(self, state: State) -> Tensor:
        """Its last hidden layer, before any action."""
        return self.body(functional.pad(self.features(state), (self.shape.action.features, 0)))

    def observe(self, state: State, actions: Tensor) -> Memory:
        if not self.history:
            return state.memory
        past = self.history.remember(state.z, state.extra, self.action_features(actions))
        return Memory(past[..., :0], past[..., :0], past)

    def forward(self, features: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        """The change of `z` in units of `step_scale`, its log deviation, and the `outcome`.

        The deviation follows the error, and changes nothing else.
        """
        hidden = self.body(self.inputs(features, actions))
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
        features = self.features(steps.state) + noise
        change, log_std, rewards, end_logit = self(features, steps.actions)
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


def model_shape(interface: Interface, recipe: Recipe) -> ModelShape:
    latents, action = encoder_shape(interface, recipe).latents, action_shape(interface)
    compressed = compresses(interface, recipe)
    if recipe.model == "lstm" or (recipe.model == "auto" and compressed):
        mixture = (recipe.gaussians, recipe.shared_components)
        return RnnShape(latents, action, recipe.model_size, *mixture)
    history = None
    if recipe.memory_channels:
        ages = (recipe.memory_lags, tuple(recipe.memory_fadings))
        width = min(latents, recipe.memory_width)
        history = HistoryShape(recipe.memory_channels, *ages, width, action.features)
    categories = () if compressed else one_hot_places(interface.observation)
    sizes = (latents, action, 2 * recipe.model_size)
    return FeedForwardShape(*sizes, recipe.flag_tolerance, history, categories)


def fit_model(
    model: Model, replay: Replay, recipe: Recipe, rng: Generator, fresh: bool
) -> Experience:
    """Returns the steps for the rest of the round, in the states of the model as it is now."""
    updates = recipe.model_first_updates if fresh else recipe.model_updates
    rate = recipe.model_rate * (1 if fresh else recipe.later_rate_factor)
    descent = Descent("model", updates, rate, recipe.model_decay, recipe.model_schedule)
    if isinstance(model, FeedForward):
        descent = replace(descent, gradient_limit=recipe.feed_forward_gradient_limit)
        return _fit_feed_forward(model, replay.training, descent, recipe, rng)
    assert isinstance(model, MdnRnn)

    def loss(batch: Batch) -> Tensor:
        return model.losses(batch, recipe.reward_weight, recipe.termination_weight)["loss"]

    size = (recipe.batch_size, recipe.sequence_length)
    losses = (
        loss(tensors(replay.training.batch(rng, *size), model.device)) for _ in range(updates)
    )
    held_out = _held_out_batch(model, replay.held_out, recipe, rng)
    descent = replace(descent, gradient_limit=recipe.lstm_gradient_limit)
    descend(model, descent, losses, lambda: float(loss(held_out)), recipe.checks)
    return Experience(replay.training, model, recipe, rng)


def _fit_feed_forward(
    model: FeedForward, data: Sequences, descent: Descent, recipe: Recipe, rng: Generator
) -> Experience:
    """Its memories do not depend on its weights, so they outlast the training."""
    size, shape = recipe.batch_size * recipe.sequence_length, model.shape
    normal = rng.standard_normal((2 * size, shape.features), np.float32)
    normal[:, : shape.latents] = 0
    noise = upload(torch.from_numpy(recipe.memory_noise * normal), model.device)
    trainer = Trainer(model, descent)
    experience = Experience(data, model, recipe, rng)
    for update in range(1, descent.updates + 1):
        if not experience.is_whole and not update % -(-4 * recipe.working_steps // size):
            experience = Experience(data, model, recipe, rng)  # Or long logs would go unread.
        steps = experience.steps(experience.draw(rng, size))
        first = rng.integers(size)
        trainer.step(partial(model.loss, steps, noise[first : first + size], recipe))
    trainer.finish()
    return experience


def _held_out_batch(model: Model, data: Sequences, recipe: Recipe, rng: Generator) -> Batch:
    length = recipe.sequence_length
    windows = min(recipe.held_out_steps, 2 * int(data.lengths.sum())) // length + 1
    return tensors(data.batch(rng, windows, length), model.device)


def held_out_figures(
    model: Model, data: Sequences, recipe: Recipe, rng: Generator
) -> dict[str, float]:
    """The model's losses, beside those of trivial predictors."""
    batch = _held_out_batch(model, data, recipe, rng)
    figures = model.held_out_losses(batch) | model.baselines(batch)
    return {name: float(value) for name, value in figures.items()}
