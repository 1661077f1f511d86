"""Step 3: M learns a mixture over the next `z`, the reward and the end of the episode."""

from collections.abc import Iterator

import torch

from wm.config import Config
from wm.data.latents import Latents
from wm.files import Arrays
from wm.models import MdnRnn, RnnShape, fill
from wm.paper.fit import Batch, Training
from wm.seeds import Purpose, generator, private_global_random, seed

_VALIDATION_STEPS = 20_000
_GRADIENT_LIMIT = 10.0


def calibrated(shape: RnnShape, root: int, latents: Latents, start: Arrays | None) -> MdnRnn:
    """A new model, or one with the weights `start`, with the scales of this data."""
    with private_global_random(seed(root, Purpose.RNN)):
        rnn = shape.build()
    if start:
        fill(rnn, {name: start[name] for name in rnn.state_dict()})
    latents.calibrate(rnn, generator(root, Purpose.RNN), fresh=not start)
    return rnn


def rnn_training(
    shape: RnnShape, config: Config, latents: tuple[Latents, Latents], start: Arrays | None
) -> Training:
    (training, validation), settings, root = latents, config.rnn, config.seed_of("rnn")
    size, length = settings.batch_size, settings.sequence_length
    rnn = calibrated(shape, root, training, start)

    def batch(step: int) -> Arrays:
        return training.batch(generator(root, Purpose.RNN, step), size, length)

    def held_out() -> Iterator[Arrays]:
        rng = generator(root, Purpose.RNN, 0)
        for _ in range(0, min(_VALIDATION_STEPS, 2 * int(validation.lengths.sum())), size * length):
            yield validation.batch(rng, size, length)

    def losses(batch: Batch, _: float) -> Batch:
        """Validation also gives those of trivial predictors."""
        baselines = {} if torch.is_grad_enabled() else rnn.baselines(batch)
        return rnn.losses(batch, settings.reward_weight, settings.termination_weight) | baselines

    options = (settings.weight_decay, _GRADIENT_LIMIT)
    return Training(rnn, settings, batch, held_out, losses, *options, steady_from=0)
