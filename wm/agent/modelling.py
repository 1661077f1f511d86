"""Which kind of model a recipe asks for, and how each kind is trained."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.arx import ArxShape
from wm.agent.categories import one_hot_places
from wm.agent.encoded import Encoded
from wm.agent.encoders import compresses, encoder_shape
from wm.agent.experience import Experience
from wm.agent.memory import HistoryShape
from wm.agent.model import FeedForward, FeedForwardShape
from wm.agent.recipe import Recipe
from wm.agent.replay import Replay
from wm.agent.training import Descent, LastLoss, Trainer, descend, tensors
from wm.compute.devices import upload
from wm.envs import Interface
from wm.models import Batch, MdnRnn, Model, ModelShape, RnnShape
from wm.models.actions import action_shape


def model_shape(interface: Interface, recipe: Recipe) -> ModelShape:
    encoder, action = encoder_shape(interface, recipe), action_shape(interface)
    latents, size = encoder.latents, recipe.scale * recipe.model_size
    if recipe.model == "lstm":
        mixture = (recipe.gaussians, recipe.shared_components)
        return RnnShape(latents, action, size, *mixture)
    history = None
    if recipe.memory_channels:
        history = _history_shape(recipe, latents, action.features, compresses(interface, recipe))
    categories = one_hot_places(interface.observation, encoder.image_latents)
    sizes = (latents, action, 2 * size)
    if recipe.model == "arx" and history:
        return ArxShape(*sizes, recipe.flag_tolerance, history, categories, recipe.clone_width)
    return FeedForwardShape(*sizes, recipe.flag_tolerance, history, categories)


def _history_shape(recipe: Recipe, latents: int, actions: int, picture: bool) -> HistoryShape:
    """A picture shows no speeds, so its memory does. An `arx` model reads all of that anyway."""
    speeds = recipe.speed_fadings if picture and recipe.model != "arx" else []
    ages = (max(1, recipe.memory_lags - len(speeds)), (*speeds, *recipe.memory_fadings))
    width = latents if speeds else min(latents, recipe.memory_width)
    return HistoryShape(recipe.memory_channels, *ages, width, actions, len(speeds))


def fit_model(
    model: Model, replay: Replay, recipe: Recipe, rng: Generator, fresh: bool
) -> tuple[Experience, LastLoss]:
    """The steps are for the rest of the round, in the states of the model as it is now."""
    updates = recipe.model_first_updates if fresh else recipe.model_updates
    rate = recipe.model_rate * (1 if fresh else recipe.later_rate_factor)
    descent = Descent("model", updates, rate, recipe.model_decay, recipe.model_schedule)
    if isinstance(model, FeedForward):
        descent = replace(descent, gradient_limit=recipe.feed_forward_gradient_limit)
        return _fit_feed_forward(model, replay.training, descent, recipe, rng, fresh)
    assert isinstance(model, MdnRnn)

    def loss(batch: Batch) -> Tensor:
        return model.losses(batch, recipe.reward_weight, recipe.termination_weight)["loss"]

    size = (recipe.batch_size, recipe.sequence_length)
    losses = (
        loss(tensors(replay.training.batch(rng, *size), model.device)) for _ in range(updates)
    )
    held_out = _held_out_batch(model, replay.held_out, recipe, rng)
    descent = replace(descent, gradient_limit=recipe.lstm_gradient_limit)
    last = descend(model, descent, losses, lambda: float(loss(held_out)), recipe.checks)
    return Experience(replay.training, model, recipe, rng), last


def _fit_feed_forward(
    model: FeedForward,
    data: Encoded,
    descent: Descent,
    recipe: Recipe,
    rng: Generator,
    fresh: bool,
) -> tuple[Experience, LastLoss]:
    """Its memories do not depend on its weights, so they outlast the training."""
    size, shape = recipe.batch_size * recipe.sequence_length, model.shape
    normal = rng.standard_normal((2 * size, shape.noisy), np.float32)
    normal[:, : shape.certain] = 0
    noise = upload(torch.from_numpy(recipe.memory_noise * normal), model.device)
    experience = model.prepare(data, recipe, rng, fresh)
    trainer = Trainer(model, descent, partial(model.loss, recipe=recipe))
    for update in range(1, descent.updates + 1):
        if not experience.is_whole and not update % -(-4 * recipe.working_steps // size):
            experience = Experience(data, model, recipe, rng)  # Or long logs would go unread.
        steps = experience.steps(experience.draw(rng, size))
        first = rng.integers(size)
        trainer.step(steps, noise[first : first + size])
    return experience, trainer.finish()


def _held_out_batch(model: Model, data: Encoded, recipe: Recipe, rng: Generator) -> Batch:
    length = recipe.sequence_length
    windows = min(recipe.held_out_steps, 2 * int(data.lengths.sum())) // length + 1
    return tensors(data.batch(rng, windows, length), model.device)


def held_out_figures(model: Model, data: Encoded, recipe: Recipe, rng: Generator) -> Batch:
    """The model's losses, beside those of trivial predictors."""
    batch = _held_out_batch(model, data, recipe, rng)
    return model.held_out_losses(batch) | model.baselines(batch)
