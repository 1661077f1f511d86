"""Prepare the states that dreams begin from."""

import numpy as np
import torch

from wm.data.latents import Latents
from wm.models.rnn import MdnRnn
from wm.rollout.dream import Starts

_STARTS = 4096


def episode_starts(latents: Latents, rnn: MdnRnn) -> Starts:
    rows = latents.first_rows[:_STARTS]
    h, rest = (x.numpy() for x in rnn.blank(len(rows)))
    return Starts(latents.columns["mean"][rows], latents.columns["std"][rows], h, rest)


@torch.no_grad()
def recorded_starts(latents: Latents, rnn: MdnRnn, warmup: int, rng: np.random.Generator) -> Starts:
    """Any recorded states, each after the `warmup` real steps before it, or all that there are."""
    episodes, steps = latents.positions(rng, _STARTS)
    h, rest = (x.numpy() for x in rnn.blank(_STARTS))
    warmups = np.minimum(steps, warmup)
    for length in np.unique(warmups[warmups > 0]):
        (alike,) = np.nonzero(warmups == length)
        for group in np.array_split(alike, -(-len(alike) * length // _STARTS)):
            window = latents.windows(rng, episodes[group], steps[group] - length, length)
            z, actions = torch.tensor(window["z"][:, :-1]), torch.tensor(window["action"])
            _, state = rnn.remember(z, actions, rnn.blank(len(group)))
            h[group], rest[group] = (x.numpy() for x in state)
    rows = latents.first_rows[episodes] + steps
    return Starts(latents.columns["mean"][rows], latents.columns["std"][rows], h, rest)
