"""From an observation to the latent `z`: a picture is compressed, all else standardised."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.recipe import Recipe
from wm.agent.replay import Frames, Replay
from wm.agent.training import Descent, descend, tensors
from wm.envs import Interface
from wm.models import Batch, Vae, VaeShape
from wm.models.standardiser import StandardiserShape, standardiser_shape
from wm.models.vae import vae_shape


def encoder_shape(interface: Interface, recipe: Recipe) -> VaeShape:
    seen = interface.observation
    is_picture = max((seen.image_shape or (0,))[:2]) > recipe.longest_grid
    if recipe.encoder == "auto" and not is_picture:
        plain = standardiser_shape(seen)
        return replace(plain, widest_range=recipe.widest_range, angle_damping=recipe.angle_damping)
    layers = (recipe.encoder_channels, recipe.encoder_patch, recipe.encoder_width)
    return vae_shape(seen, recipe.latent_size, *layers)


def compresses(interface: Interface, recipe: Recipe) -> bool:
    return not isinstance(encoder_shape(interface, recipe), StandardiserShape)


def needs_new_units(encoder: Vae, replay: Replay, recipe: Recipe) -> bool:
    """Whether a standardiser's data have grown enough. Good play may leave random play's range."""
    if not isinstance(encoder.shape, StandardiserShape):
        return False
    total = max(replay.decisions, sum(len(played.episode.actions) for played in replay.played))
    before = total - sum(len(played.episode.actions) for played in replay.newest())
    stages = {int(math.log(max(steps, 1), 1 + recipe.units_growth)) for steps in (before, total)}
    return len(stages) > 1


def fit_encoder(
    encoder: Vae, replay: Replay, recipe: Recipe, rng: Generator, fresh: bool, new_units: bool
) -> dict[str, float]:
    """A standardiser has nothing to learn but its units."""
    updates = recipe.encoder_first_updates if fresh else recipe.encoder_updates
    learns = updates and list(encoder.parameters())
    if not (new_units or learns):
        return {}
    frames, device = Frames(list(replay.episodes())), next(encoder.buffers()).device
    if new_units:
        sample = frames.spread(encoder.shape.calibration_frames)
        cpu = torch.device("cpu")  # It needs float64, which Apple's GPUs lack.
        encoder.to(cpu).calibrate(tensors(sample, cpu), recipe.rare_colour_power)
        encoder.to(device)
    if not learns:
        return {}

    def batch(source: Frames, count: int) -> Batch:
        noise = rng.standard_normal((count, encoder.shape.latents), np.float32)
        return tensors(source.sample(rng, count) | {"noise": noise}, device)

    def loss(batch: Batch, kl_share: float = 1.0) -> Tensor:
        return encoder.losses(batch, kl_share * recipe.kl_weight, recipe.free_bits)["loss"]

    def losses() -> Iterator[Tensor]:
        warming = recipe.kl_warmup * updates if fresh else 0
        for update in range(updates):
            kl_share = update / warming if update < warming else 1
            yield loss(batch(frames, recipe.encoder_batch_size), kl_share)

    unseen, size = Frames(list(replay.episodes(held_out=True))), recipe.encoder_batch_size
    held_out = [
        batch(unseen, size)
        for _ in range(0, min(recipe.held_out_steps // 4 + 1, 2 * len(unseen)), size)
    ]

    def held_out_loss() -> float:
        return float(torch.stack([loss(each) for each in held_out]).mean())

    rate = recipe.encoder_rate * (1 if fresh else recipe.later_rate_factor)
    descent = Descent("encoder", updates, rate, schedule=recipe.encoder_schedule)
    return {"encoder_loss": descend(encoder, descent, losses(), held_out_loss, recipe.checks)}
