"""The controller: linear in fixed random features of the state."""

import numpy as np
from numpy.random import Generator

from wm.agent.recipe import Recipe
from wm.models import ControllerShape, ModelShape, Vae, arrays_of

_LIT = 255


def controller_shape(model: ModelShape, recipe: Recipe) -> ControllerShape:
    return ControllerShape(model.features, model.action, recipe.features, recipe.sample_actions)


def first_parameters(
    shape: ControllerShape,
    model: ModelShape,
    encoder: Vae,
    z: np.ndarray,
    recipe: Recipe,
    rng: Generator,
) -> np.ndarray:
    """Random features, and a last layer of zeros. `z` is a sample of latents."""
    parameters = shape.initial(rng)
    if shape.hidden and recipe.optimiser == "low_rank":
        layer = shape.layers(parameters)[0]
        if model.memory[0]:
            layer[model.latents : -1] *= recipe.memory_scale
        else:  # Most of the memory will fall silent, and must not make the rest faint.
            layer[: model.certain] *= (shape.features / model.certain) ** 0.5
        if model.kind == "arx":  # Its memory never falls silent, and would drown the latent.
            layer[model.latents : -1] *= recipe.whole_memory_scale
        layer[-1] = rng.normal(0, recipe.feature_bias, shape.hidden)
        if encoder.shape.image and not encoder.shape.learns:
            arrays = arrays_of(encoder)
            units = (arrays["image.centre"], arrays["image.spread"])
            weights = smooth_weights(*units, z, shape.hidden, recipe.feature_blur, rng)
            layer[: len(weights)] = weights
    return parameters.astype(np.float32)


def smooth_weights(
    centre: np.ndarray, spread: np.ndarray, z: np.ndarray, count: int, blur: int, rng: Generator
) -> np.ndarray:
    """Random weights `[H * W * C, count]` that vary smoothly over a picture's cells, and give the
    rows of `z` a deviation of 1.

    With an independent weight for each cell, a ball here and a ball one cell on would have nothing
    in common. `centre` and `spread` `[H, W, C]` are the standardiser's. Each channel is divided by
    how much of it is lit, or a wall would drown a ball.
    """
    down, across = (_blurring(side, blur) for side in centre.shape[:2])
    noise = rng.standard_normal((count, centre.shape[2], down.shape[1], across.shape[1]))
    fields = (down @ noise @ across.T).transpose(2, 3, 1, 0)
    gains = spread / np.maximum(centre.sum((0, 1)), _LIT)
    weights = (fields * gains[..., None]).reshape(-1, count)
    deviation = (z[:, : len(weights)] @ weights).std(0)
    return weights / np.where(deviation > 1e-6, deviation, np.linalg.norm(weights, axis=0))


def _blurring(side: int, blur: int) -> np.ndarray:
    """`[side, more]`: it reads beyond the edges, so that they are like the middle."""
    distance = np.arange(side)[:, None] - np.arange(-2 * blur, side + 2 * blur)
    return np.exp(-0.5 * (distance / blur) ** 2)
