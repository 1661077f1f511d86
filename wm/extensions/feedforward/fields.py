"""Random features for a picture that has no VAE: weights that vary smoothly over its cells.

With an independent weight for each cell, a ball here and a ball one cell on have nothing in common,
and the controller must learn each place by itself.
"""

import numpy as np

from wm.extensions.feedforward.standardiser import StandardiserShape
from wm.models import VaeShape, Weights

_WIDTH = 3
"""The blur's deviation, in cells."""
_LIT = 255


def _blur(side: int) -> np.ndarray:
    """`[side, more]`: it reads beyond the edges, so that they are like the middle."""
    distance = np.arange(side)[:, None] - np.arange(-2 * _WIDTH, side + 2 * _WIDTH)
    return np.exp(-0.5 * (distance / _WIDTH) ** 2)


def smooth_weights(
    centre: np.ndarray, spread: np.ndarray, z: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`[H * W * C, count]`, which give the rows of `z` a deviation of 1.

    `centre` and `spread` `[H, W, C]` are the standardiser's. Each channel is divided by how much of
    it is lit, or a wall would drown a ball.
    """
    down, across = map(_blur, centre.shape[:2])
    noise = rng.standard_normal((count, centre.shape[2], down.shape[1], across.shape[1]))
    fields = (down @ noise @ across.T).transpose(2, 3, 1, 0)
    loudness = spread / np.maximum(centre.sum((0, 1)), _LIT)
    weights = (fields * loudness[..., None]).reshape(-1, count)
    deviation = (z[:, : len(weights)] @ weights).std(0)
    return weights / np.where(deviation > 1e-6, deviation, np.linalg.norm(weights, axis=0))


def smooth_over_picture(
    layer: np.ndarray, vae: Weights[VaeShape], z: np.ndarray, rng: np.random.Generator
) -> None:
    """Replace the rows of `layer` that read such a picture, if there is one."""
    if isinstance(vae.shape, StandardiserShape) and vae.shape.image:
        units = (vae.arrays["image.centre"], vae.arrays["image.spread"])
        weights = smooth_weights(*units, z, layer.shape[1], rng)
        layer[: len(weights)] = weights
