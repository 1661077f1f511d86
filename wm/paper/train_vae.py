"""Step 2: V learns to compress each observation to a latent `z`."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from wm.config.schema import Config
from wm.data.frames import Frames
from wm.data.pictures import grid
from wm.files import Arrays
from wm.models import VaeShape, fill
from wm.paper.fit import Batch, Training
from wm.seeds import Purpose, generator, private_global_random, seed

Show = Callable[[int, np.ndarray], None]

_VALIDATION_FRAMES = 1024
_SHOWN = 8


def vae_training(
    shape: VaeShape,
    config: Config,
    frames: tuple[Frames, Frames],
    start: Arrays | None,
    show: Show,
) -> Training:
    """From scratch, or on from the weights `start`. `show` gets pictures of reconstructions."""
    (training, validation), settings, root = frames, config.vae, config.seed_of("vae")
    with private_global_random(seed(root, Purpose.VAE)):
        vae = shape.build()
    if start:
        fill(vae, start)
    else:
        sample = training.spread(shape.calibration_frames)
        vae.calibrate({k: torch.tensor(x) for k, x in sample.items()}, settings.rare_colour_power)

    def drawn(frames: Frames, rng: np.random.Generator) -> Arrays:
        noise = rng.standard_normal((settings.batch_size, shape.latents), np.float32)
        return frames.take(rng.integers(frames.count, size=settings.batch_size)) | {"noise": noise}

    def held_out() -> Iterator[Arrays]:
        rng = generator(root, Purpose.VAE, 0)
        for _ in range(0, min(_VALIDATION_FRAMES, 2 * validation.count), settings.batch_size):
            yield drawn(validation, rng)

    def losses(batch: Batch, done: float) -> Batch:
        warm = min(1, done / settings.kl_warmup) if settings.kl_warmup else 1
        return vae.losses(batch, warm * settings.kl_weight, settings.free_bits)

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
    return Training(*parts, on_validation=reconstruct, steady_from=settings.kl_warmup)
