"""Step 2: V learns to compress each observation to a latent `z`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from wm.config.schema import Config, VaeConfig
from wm.data.frames import Frames
from wm.data.pictures import grid
from wm.envs.observations import ObservationCodec
from wm.errors import BadInput
from wm.files import Arrays
from wm.paper.fit import Batch, Shortcut, Training
from wm.models import Vae, VaeShape, fill
from wm.seeds import Purpose, generator, private_global_random, seed

Show = Callable[[int, np.ndarray], None]
MakeShortcut = Callable[[Vae, int, Callable[[Batch, float, Vae], Batch]], Shortcut | None]
"""From the model, the size of its batches, and the losses of any model like it."""

_DEFAULT_LATENTS = 32
_CALIBRATION_PIXELS = 2**21
_VALIDATION_FRAMES = 1024
_SHOWN = 8


def vae_shape(settings: VaeConfig, codec: ObservationCodec) -> VaeShape:
    image, vector = codec.image_shape, codec.vector_size
    for_vector = min(vector, _DEFAULT_LATENTS)
    latents = settings.latent_size or for_vector + (_DEFAULT_LATENTS if image else 0)
    if not image:
        for_vector = latents
    elif vector:
        if latents < 2:
            raise BadInput("an image and a vector need at least 2", "vae.latent_size")
        for_vector = min(for_vector, latents // 2)
    channels = tuple(settings.channels)
    sizes = (latents - for_vector, for_vector, channels, settings.patch, settings.hidden_size)
    return VaeShape(image, vector, *sizes, mask=codec.mask)


def vae_training(
    shape: VaeShape,
    config: Config,
    frames: tuple[Frames, Frames],
    start: Arrays | None,
    show: Show,
    shortcut: MakeShortcut,
) -> Training:
    """From scratch, or on from the weights `start`. `show` gets pictures of reconstructions."""
    (training, validation), settings, root = frames, config.vae, config.seed_of("vae")
    with private_global_random(seed(root, Purpose.VAE)):
        vae = shape.build()
    if start:
        fill(vae, start)
    else:
        pixels = shape.image[0] * shape.image[1] if shape.image else 256
        sample = training.spread(max(16, _CALIBRATION_PIXELS // pixels))
        vae.calibrate({k: torch.tensor(x) for k, x in sample.items()}, settings.rare_colour_power)

    def drawn(frames: Frames, rng: np.random.Generator) -> Arrays:
        noise = rng.standard_normal((settings.batch_size, shape.latents), np.float32)
        return frames.take(rng.integers(frames.count, size=settings.batch_size)) | {"noise": noise}

    def held_out() -> Iterator[Arrays]:
        rng = generator(root, Purpose.VAE, 0)
        for _ in range(0, min(_VALIDATION_FRAMES, 2 * validation.count), settings.batch_size):
            yield drawn(validation, rng)

    def losses(batch: Batch, done: float, model: Vae = vae) -> Batch:
        warm = min(1, done / settings.kl_warmup) if settings.kl_warmup else 1
        return model.losses(batch, warm * settings.kl_weight, settings.free_bits)

    @torch.no_grad()
    def reconstruct(step: int) -> None:
        if shape.image:
            real, device = validation.spread(_SHOWN), vae.image.centre.device
            z, _ = vae.encode({n: torch.tensor(x, device=device) for n, x in real.items()})
            rows = [real["image"], vae.decode(z)["image"].cpu().numpy()]
            show(step, grid(rows))

    def batch(step: int) -> Arrays:
        return drawn(training, generator(root, Purpose.VAE, step))

    parts = (vae, settings, batch, held_out, losses)
    faster = partial(shortcut, vae, settings.batch_size, losses)
    return Training(
        *parts, on_validation=reconstruct, steady_from=settings.kl_warmup, shortcut=faster
    )
