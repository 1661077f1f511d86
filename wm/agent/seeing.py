"""What the encoder of pictures learns: codes that show the frame, move smoothly, and tell what
the actions do and earn."""

from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.clips import Clips
from wm.agent.recipe import Recipe
from wm.agent.training import Descent, LastLoss, Trainer, tensors
from wm.compute.devices import full_precision
from wm.models import Batch
from wm.models.dynamics import masked_mean
from wm.models.pictures import Picture

_CLIPS_FOR_UNITS = (8, 128)
"""Batches, and frames in each."""
_TINY = 1e-6


def fit_picture(
    picture: Picture, clips: Clips, recipe: Recipe, rng: Generator, fresh: bool
) -> LastLoss:
    updates = recipe.encoder_first_updates if fresh else recipe.encoder_updates
    rate = recipe.encoder_rate * (1 if fresh else recipe.encoder_later_rate)
    descent = Descent("encoder", updates, rate, recipe.encoder_decay, recipe.encoder_schedule)
    trainer = Trainer(picture, descent, partial(loss, picture, recipe=recipe))
    device = trainer.device
    size = (-(-recipe.scale * recipe.encoder_batch_size // recipe.clip_steps), recipe.clip_steps)
    for _ in range(updates):
        noise = recipe.code_noise * rng.standard_normal((*size, picture.latents), np.float32)
        trainer.step(tensors(clips.draw(rng, *size) | {"noise": noise}, device))
    last = trainer.finish()
    batches, frames = _CLIPS_FOR_UNITS
    samples = (tensors(clips.draw(rng, frames, 1), device) for _ in range(batches))
    picture.take_units(torch.cat([picture.look(each["image"][:, 0])[0] for each in samples]))
    return last


def loss(picture: Picture, clips: Batch, recipe: Recipe) -> Tensor:
    """Each term is a ratio, so one set of weights serves all pictures."""
    images = clips["image"]
    codes, heat = (x.unflatten(0, images.shape[:2]) for x in picture.look(images.flatten(0, 1)))
    noisy = picture.with_noise(codes, clips["noise"])
    painted = (x[:, 1 :: recipe.painted_every].flatten(0, 1) for x in (noisy, images))
    error = picture.error(*painted)
    return (
        error / (error.detach() + _TINY)
        + recipe.motion_weight * _missed_motion(picture, images, codes, heat, recipe)
        + _predictions(picture, codes, clips, recipe)
        + masked_mean(_smoothness(codes, recipe), clips["valid"][:, 2:])
    )


def _missed_motion(
    picture: Picture, images: Tensor, codes: Tensor, heat: Tensor, recipe: Recipe
) -> Tensor:
    """Each cell in which something moves should have a keypoint near it, however small that is."""
    every, length = recipe.painted_every, images.shape[1]
    before, now, after = (images[:, n : length - 2 + n : every].flatten(0, 1) for n in range(3))
    changes = [now.maximum(other) - now.minimum(other) for other in (before, after)]
    motion = picture.by_cell(torch.minimum(*changes)).amax(-1).float()
    shares = motion / motion.sum((1, 2), keepdim=True).clamp(min=1)
    codes, heat = (x[:, 1:-1:every].flatten(0, 1) for x in (codes, heat))
    chances = heat.flatten(2).log_softmax(-1).mT.unflatten(1, picture.cells)
    near = chances - picture.distances(codes).log1p()
    return -(shares * near.logsumexp(-1)).sum() / len(shares)


def _predictions(picture: Picture, codes: Tensor, clips: Batch, recipe: Recipe) -> Tensor:
    """The errors about the outcome, the next code and the action. A step that ends an episode has
    only the first."""
    steps = codes.diff(dim=1)
    usual = (steps.detach().square().mean() + _TINY).sqrt()
    now, actions = torch.cat([codes[:, 1:], steps / usual], -1), clips["action"][:, 1:]
    predicted = picture.predictor(torch.cat([now, actions], -1)).float()
    step, outcome = predicted.tensor_split([picture.latents], -1)
    of_outcome = (outcome - clips["outcome"][:, 1:]).square().mean(-1)
    of_code = _length(step[:, :-1] * usual - steps[:, 1:], codes.var((0, 1)), recipe)
    guessed = picture.inverse(torch.cat([now[:, :-1], steps[:, 1:] / usual], -1))
    of_action = (guessed - actions[:, :-1]).square().mean(-1)
    of_steps = recipe.prediction_weight * of_code + recipe.inverse_weight * of_action
    total = recipe.outcome_weight * masked_mean(of_outcome, clips["acted"][:, 1:])
    return total + masked_mean(of_steps, clips["valid"][:, 2:])


def _smoothness(codes: Tensor, recipe: Recipe) -> Tensor:
    """`[B, T - 2]`: a code should go on in a straight line, or its speed would be mostly noise.

    That line must also pick the next frame out from the rest of its clip. A small thing that moves
    helps with this as much as a large one, and a score that stands still does not help.
    """
    steps = codes.diff(dim=1)
    with full_precision(codes):
        ahead = codes[:, 1:-1] + steps[:, :-1]
        distances = (ahead[:, :, None] - codes[:, None]).square().mean(-1)
        picked = (-distances / recipe.contrast_temperature).log_softmax(-1).diagonal(2, 1, 2)
    bends = _length(steps.diff(dim=1), steps.square(), recipe)
    return recipe.bend_weight * bends - recipe.contrast_weight * picked


def _length(errors: Tensor, squares: Tensor, recipe: Recipe) -> Tensor:
    """In units of the root of the `squares`' mean. Not squared, as impacts cannot be foreseen."""
    return (errors.square().mean(-1) / (squares.mean() + _TINY) + recipe.least_error).sqrt()
