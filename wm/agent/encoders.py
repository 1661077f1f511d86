"""From an observation to the latent `z`: a picture is compressed, all else standardised."""

import math
from dataclasses import replace
from typing import Any

import torch
from numpy.random import Generator

from wm.agent.clips import Clips
from wm.agent.recipe import Recipe
from wm.agent.replay import Frames, Replay
from wm.agent.seeing import fit_picture
from wm.agent.training import LastLoss, tensors
from wm.envs import Interface
from wm.models import Vae, VaeShape
from wm.models.actions import action_shape
from wm.models.pictures import PictureShape
from wm.models.standardiser import standardiser_shape

_LATENTS = 40
_FEWEST_LATENTS = 4
"""A keypoint, and two numbers to normalise."""


def encoder_shape(interface: Interface, recipe: Recipe) -> VaeShape:
    plain = standardiser_shape(interface.observation)
    plain = replace(plain, widest_range=recipe.widest_range, angle_damping=recipe.angle_damping)
    if not compresses(interface, recipe):
        return plain
    latents = max(recipe.latent_size or _LATENTS, _FEWEST_LATENTS)
    own: dict[str, Any] = {
        "image_latents": latents,
        "keypoints": max(1, int(recipe.keypoint_share * latents / 2)),
        "channels": tuple(recipe.scale * each for each in recipe.encoder_channels),
        "patch": recipe.encoder_patch,
        "hidden": recipe.scale * recipe.encoder_width,
        "actions": action_shape(interface).features,
        "outcomes": 2 * len(recipe.outcome_discounts),
    }
    return PictureShape(**vars(plain) | own)


def compresses(interface: Interface, recipe: Recipe) -> bool:
    return max((interface.observation.image_shape or (0,))[:2]) > recipe.longest_grid


def placed(encoder: Vae, device: torch.device) -> Vae:
    """To standardise is less work than to send the observations to a GPU."""
    return encoder.to(device) if encoder.shape.learns else encoder


def needs_new_units(encoder: Vae, replay: Replay, recipe: Recipe) -> bool:
    """Whether the encoder is due to change. Good play may leave random play's range."""
    if encoder.shape.learns:
        return bool(recipe.encoder_updates) and not replay.round % recipe.encoder_interval
    total = max(replay.decisions, sum(len(played.episode.actions) for played in replay.played))
    before = total - sum(len(played.episode.actions) for played in replay.newest())
    stages = {int(math.log(max(steps, 1), 1 + recipe.units_growth)) for steps in (before, total)}
    return len(stages) > 1


def fit_encoder(
    encoder: Vae, interface: Interface, replay: Replay, recipe: Recipe, rng: Generator, fresh: bool
) -> list[LastLoss]:
    """A standardiser has no loss, and nothing to learn but its units."""
    replay.forget_latents()
    pictures = encoder.shape.learns
    if fresh or encoder.shape.vector or not pictures:  # A picture keeps its first units.
        sample = Frames(list(replay.episodes())).spread(encoder.shape.calibration_frames)
        device = next(encoder.buffers()).device
        cpu = torch.device("cpu")  # It needs float64, which Apple's GPUs lack.
        encoder.to(cpu).calibrate(tensors(sample, cpu), recipe.rare_colour_power)
        encoder.to(device)
    if not pictures:
        return []
    clips = Clips(list(replay.episodes()), action_shape(interface), recipe)
    return [fit_picture(encoder.parts["image"], clips, recipe, rng, fresh)]
