"""The dreams of `wm learn`, and gradient steps of V and M, as shares of one core's limit.

The limit is the rate of a large float32 matrix product. Only multiplications in products and
convolutions count as work, by torch's own counter. Batches are ready, and of random numbers.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from unittest import mock

import click
import torch
from dream import SQUARE, rates_and_limit
from gpu import candidates, dreamer, trainings
from torch.utils.flop_counter import FlopCounterMode

from wm import assembly
from wm.compute.adam import Adam
from wm.config.loading import read_config
from wm.extensions.feedforward.gradients import shortcut
from wm.extensions.feedforward.model import feed_forward_shape
from wm.fast.vae import vae_shortcut
from wm.method.fit import Training, stepper
from wm.models import ActionShape
from wm.run.objectives import candidates_per_task

Work = Callable[[], object]

CPU = torch.device("cpu")
LATENTS, ACTIONS = 11, 3
"""Hopper's."""


def step_of(training: Training, batch: dict[str, torch.Tensor]) -> Work:
    return partial(stepper(training, Adam(training.model, training.weight_decay), CPU), batch, 0.0)


def works() -> Iterator[tuple[str, Work]]:
    auto = read_config({"extends": "auto", "env.id": "none"})
    core = feed_forward_shape(LATENTS, ActionShape(ACTIONS), 2 * auto.rnn.hidden_size)
    dream = dreamer(assembly.rnn_shape(auto.rnn, core), "cpu", **auto.controller.model_dump())
    task = candidates(dream, candidates_per_task(auto.controller, "cpu"), 0)
    yield "dreams of wm learn", partial(dream, task, [0])

    size = auto.rnn.batch_size * auto.rnn.sequence_length
    shapes = {"z": (2, LATENTS), "action": (1, ACTIONS), "reward": (1,), "ended": (1,)}
    batch = {name: torch.rand(size, *shape) for name, shape in shapes.items()}
    losses = partial(lambda model, x, _: {"loss": model.step_loss(x, 1, 1)}, model := core.build())
    faster = partial(shortcut, model, size, (1, 1))
    training = Training(model, auto.rnn, dict, list, losses, 0, 25, shortcut=faster)
    yield "M, feed-forward", step_of(training, batch)
    for name, training in trainings(32):
        if name == "vae":
            faster = partial(vae_shortcut, training.model, 32, lambda x, _, v: v.losses(x, 1, 1))
            training = replace(training, shortcut=faster)
        batch = {key: torch.tensor(array) for key, array in training.batch(0).items()}
        yield {"vae": "V, 64 x 64", "rnn": "M, LSTM of 256"}[name], step_of(training, batch)


def operations(work: Work) -> int:
    """The counter does not know oneDNN's kernels."""
    with (
        mock.patch("wm.compute.products._PREFER_ONEDNN", False),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        work()
    return counter.get_total_flops()


@click.command(help=__doc__)
@click.option("--rounds", default=5)
def main(rounds: int) -> None:
    torch.set_num_threads(1)
    # Nor does it know ours.
    with (
        mock.patch("wm.assembly.WIDE", math.inf),
        mock.patch("wm.fast.layers.WIDE", math.inf),
        mock.patch("wm.fast.vae._MOST_THREADS", 0),
    ):
        counts = [operations(work) for _, work in works()]
    for (name, work), count in zip(works(), counts, strict=True):
        own, most = rates_and_limit([(work, count)], 2 * SQUARE**3, rounds)
        click.echo(json.dumps({"work": name, "gigaflops": own / 1e9, "share_of_limit": own / most}))


if __name__ == "__main__":
    main()
