"""Find out from the episodes whether a world's left and right are alike. That doubles its data.

A small network learns from pairs of frames which action lay between them, and what reward and
ending follow. It is then shown other episodes in a mirror. Where the world is symmetric, it takes
some actions for each other, and is as right as before in all else.
"""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.agent.recipe import Recipe
from wm.agent.training import Descent, descend
from wm.compute.devices import full_precision
from wm.data.episodes import Episode, can_mirror
from wm.envs import Interface
from wm.seeds import private_global_random

log = logging.getLogger(__name__)

_MOST_BYTES = 2**27
"""Of the frames that it holds."""
_WIDEST_MAP = 16
"""Frames of any size are strided down to about this."""


class _Steps(NamedTuple):
    frames: Tensor
    """`[N, 2, H, W, C]`"""
    actions: Tensor
    """`[N, 2]`: after each of the frames."""
    outcomes: Tensor
    """`[N, 3]`: the rewards of both actions, and whether the second ended the episode."""


def _steps(episodes: Iterable[Episode], fewest: int, most: int) -> _Steps | None:
    parts, count = [], 0
    for episode in episodes:
        firsts = np.arange(len(episode.actions) - 1)[count - most :]
        rows = np.stack([firsts, firsts + 1], 1)
        ended = (rows[:, 1:] == len(episode.actions) - 1) & episode.terminated
        outcomes = np.concatenate([episode.rewards[rows], ended], 1, dtype=np.float32)
        actions = episode.actions[rows, 0].astype(np.int64)
        parts.append((episode.observations["image"][rows], actions, outcomes))
        if (count := count + len(rows)) == most:
            break
    if count < fewest:
        return None
    steps = _Steps(*(torch.from_numpy(np.concatenate(x)) for x in zip(*parts, strict=True)))
    spread, centre = torch.std_mean(steps.outcomes.double(), 0)
    return steps._replace(outcomes=((steps.outcomes - centre) / spread.clamp(min=1e-9)).float())


class _Probe(nn.Module):
    def __init__(self, frames: Tensor, choices: int, channels: int) -> None:
        super().__init__()
        sample = frames[:: max(1, len(frames) // 256)].float()
        self._centre, self._scale = sample.mean(), sample.diff(dim=1).std() + 1
        self._spread = sample.std() + 1
        stride = -(-max(frames.shape[2:4]) // (2 * _WIDEST_MAP))
        self.features = nn.Sequential(
            *(nn.Conv2d(2 * frames.shape[4], channels, 2 * stride + 1, stride, stride), nn.SiLU()),
            *(nn.Conv2d(channels, channels, 3, 2, 1), nn.SiLU(), nn.Flatten()),
        )
        self.head = nn.Linear(self._seen(frames[:1]).shape[1], 4 * choices)

    def _seen(self, frames: Tensor) -> Tensor:
        before, after = frames.float().unbind(1)
        both = [(after - self._centre) / self._spread, (after - before) / self._scale]
        return self.features(torch.cat(both, -1).permute(0, 3, 1, 2))

    def forward(self, frames: Tensor) -> Tensor:
        """`[N, choices, 4]`: the logit of each as the first action; the outcomes as the second."""
        return self.head(self._seen(frames)).unflatten(1, (-1, 4))


def _errors(guesses: Tensor, second: Tensor, outcomes: Tensor) -> Tensor:
    return (guesses[torch.arange(len(second)), second, 1:] - outcomes).square()


def _trained(steps: _Steps, choices: int, recipe: Recipe) -> _Probe:
    probe = _Probe(steps.frames, choices, recipe.mirror_probe_channels)
    updates, rate = recipe.mirror_probe_updates, recipe.mirror_probe_rate

    def loss(rows: Tensor) -> Tensor:
        with full_precision(rows):
            guesses, (first, second) = probe(steps.frames[rows]), steps.actions[rows].T
        outcomes = _errors(guesses, second, steps.outcomes[rows]).mean()
        return functional.cross_entropy(guesses[..., 0], first) + outcomes

    batches = torch.randint(len(steps.frames), (updates, recipe.mirror_probe_batch_size))
    descend(probe, Descent("encoder", updates, rate, recipe.mirror_probe_decay), map(loss, batches))
    return probe


@private_global_random(0)
def found_mirror(episodes: Iterable[Episode], interface: Interface, recipe: Recipe) -> list[int]:
    """What each action becomes in a mirror. It is empty unless the episodes speak for one."""
    image, action = interface.observation.image_shape, interface.action
    if not (image and can_mirror(interface)):
        return []
    most = min(recipe.mirror_probe_steps, _MOST_BYTES // (2 * int(np.prod(image))))
    (choices,) = action.categories
    fewest = max(recipe.mirror_probe_fewest_steps, recipe.mirror_probe_steps_per_choice * choices)
    if not (steps := _steps(episodes, fewest, most)):
        return []
    known = 2 * len(steps.frames) // 3
    probe = _trained(_Steps(*(x[:known] for x in steps)), choices, recipe)
    frames, actions, outcomes = (x[known:] for x in steps)
    real = torch.cat([probe(part) for part in frames.split(recipe.mirror_probe_batch_size)])
    flipped = torch.cat(
        [probe(part.flip(3)) for part in frames.split(recipe.mirror_probe_batch_size)]
    )

    first, second = actions.T
    taken_for = flipped[..., 0].argmax(1)
    counts = torch.bincount(first * choices + taken_for, minlength=choices**2).view(choices, -1)
    often, mirror = counts.max(1)
    own, guessing = torch.arange(choices), counts.sum(1).max() / len(first)
    mirror = mirror.where(often > recipe.mirror_recognised * counts.sum(1), own)
    lead = (real[..., 0].argmax(1) == first).float().mean() - guessing
    kept = (taken_for == mirror[first]).float().mean() - guessing
    errors = _errors(real, second, outcomes).mean(0)
    worse = _errors(flipped, mirror[second], outcomes).mean(0) - errors
    swaps = mirror[mirror].equal(own) and not mirror.equal(own)
    moves_alike = lead > recipe.mirror_least_lead and kept > recipe.mirror_lead_kept * lead
    allowed = recipe.mirror_outcome_cost + recipe.mirror_outcome_noise * errors
    pays_alike = steps.outcomes.any() and (worse < allowed).all()
    if not (swaps and moves_alike and pays_alike):
        return []
    log.info("Left and right look alike, so episodes count mirrored too, with %s", mirror.tolist())
    return list(mirror.tolist())
