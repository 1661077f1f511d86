"""Train the feed-forward M, and find out from the data whether it is enough."""

from functools import lru_cache, partial

import numpy as np
import torch

from wm.config import Config
from wm.data.latents import Latents
from wm.extensions.feedforward.gradients import shortcut
from wm.extensions.feedforward.model import FeedForward, FeedForwardShape
from wm.extensions.feedforward.probe import PROBE_STEPS, held_out_errors
from wm.files import Arrays
from wm.method.fit import Training
from wm.method.train_rnn import calibrated
from wm.models import ActionShape, Batch
from wm.seeds import Purpose, generator

_VALIDATION_STEPS = 512
_NUMBERS_IN_A_DRAW = 2**16
"""Small batches are drawn together, which is faster."""
_GRADIENT_LIMIT = 25.0
_UNEXPLAINED = 0.05
"""The share of the variance that memory must explain."""
_GAIN = 5
"""By how much it must divide the error. The last change also helps where nothing is hidden, as a
short cut through curved dynamics, but only two or three times. A hidden speed gives ten or more."""


def feed_forward_training(
    shape: FeedForwardShape, config: Config, latents: tuple[Latents, Latents], start: Arrays | None
) -> Training:
    (training, validation), settings, root = latents, config.rnn, config.seed_of("rnn")
    model, rewards = calibrated(shape, root, training, start), training.columns["reward"]
    assert isinstance(model, FeedForward)
    model.reward_range.copy_(torch.tensor([rewards.min(), rewards.max()]))
    weights = (settings.reward_weight, settings.termination_weight)
    size = settings.batch_size * settings.sequence_length
    together = max(1, _NUMBERS_IN_A_DRAW // (size * shape.latents))

    @lru_cache(1)
    def drawn(number: int, source: Latents, count: int) -> Arrays:
        rng = generator(root, Purpose.RNN, number)
        return source.windows(rng, *source.positions(rng, count), 1)

    def batch(step: int) -> Arrays:
        draw, place = divmod(step - 1, together)
        columns = drawn(1 + draw, training, together * size)
        return {name: x[place * size : (place + 1) * size] for name, x in columns.items()}

    def losses(batch: Batch, _: float) -> Batch:
        """Validation also gives the likelihoods that the diagnosis reads."""
        others = {} if torch.is_grad_enabled() else model.losses(batch, *weights)
        return others | {"loss": model.step_loss(batch, *weights)}

    held_out = [drawn(0, validation, _VALIDATION_STEPS)]
    options = (settings.weight_decay, _GRADIENT_LIMIT)
    parts = (model, settings, batch, lambda: held_out, losses)
    faster = partial(shortcut, model, size, weights)
    return Training(*parts, *options, keep_last=True, steady_from=0, shortcut=faster)


def needs_memory(latents: Latents, action: ActionShape) -> bool:
    """Whether a small network predicts a step much better when it also sees the step before."""
    rng = np.random.default_rng(0)
    episodes, steps = latents.positions(rng, PROBE_STEPS)
    (episodes, steps) = np.unique([episodes, steps], axis=1)
    window = {k: torch.tensor(x) for k, x in latents.windows(rng, episodes, steps, 2).items()}
    whole = window["valid"][:, 1] > window["ended"][:, 1]
    if whole.sum() < 100:
        return False
    order = torch.tensor(rng.permutation(int(whole.sum())))
    z, actions, rewards = (window[name][whole][order] for name in ("z", "action", "reward"))
    actions, changes = action.one_hot(actions), z.diff(dim=1)
    targets = torch.cat([changes[:, 1], rewards[:, 1:]], 1)
    varies = targets.std(0) > 0
    if not varies.any():
        return False
    present = torch.cat([z[:, 1], actions[:, 1]], 1)
    both = torch.cat([present, changes[:, 0], actions[:, 0]], 1)
    without, given = (float(held_out_errors(x, targets[:, varies]).mean()) for x in (present, both))
    return without > max(given + _UNEXPLAINED, _GAIN * given)
