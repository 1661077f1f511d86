"""The memory of the feed-forward model: recent steps, and fading traces of all before them.

What is kept is a fixed linear filter of the past, so training needs no backpropagation through
time. Only its reading is learned: a few channels, each shown at every age. The model pays for each
channel that it uses, so where the observation tells all they fall silent.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.devices import full_precision
from wm.models import State

_ACTION_GAIN = 3**0.5
"""It gives a uniformly random amount a deviation of 1."""
_LARGEST_NEWS = 10.0


@dataclass(frozen=True)
class HistoryShape:
    channels: int
    lags: int
    """The latest steps, which are kept whole."""
    fadings: tuple[float, ...]
    """For each trace, the share of it that outlasts a step."""
    width: int
    """The numbers that are kept of a latent. A longer one is projected at random."""
    actions: int
    speeds: int = 0
    """For so many of the first traces, the running mean of the entries is shown whole, beside the
    channels. One step's news alone would be mostly the encoder's noise."""

    @property
    def shown(self) -> int:
        return self.speeds * (self.width + self.actions)

    @property
    def ages(self) -> int:
        return self.lags + len(self.fadings)

    @property
    def parts(self) -> list[int]:
        """A flag that a step was made, its latent, its action, and the entries before it."""
        return [1, self.width, self.actions, (self.ages - 1) * (self.width + self.actions)]


class History(nn.Module):
    """An entry is an action and the news that followed it: the part of a latent that did not
    persist from the one before. Of a position that is the speed, and of a drawn card the card.

    A state keeps them in `extra` `[..., sum(shape.parts)]`, which has the batch axes of its `z`.
    """

    projection: Tensor
    persistence: Tensor
    news_gain: Tensor
    fadings: Tensor
    gains: Tensor
    """They give a trace the deviation of one entry."""

    def __init__(self, shape: HistoryShape, latents: int) -> None:
        super().__init__()
        self.shape = shape
        projection = torch.eye(latents, shape.width)
        if latents > shape.width:
            nn.init.orthogonal_(projection)
        self.register_buffer("projection", projection)
        self.register_buffer("persistence", torch.zeros(shape.width))
        self.register_buffer("news_gain", torch.ones(shape.width))
        self.register_buffer("fadings", torch.tensor(shape.fadings)[:, None], persistent=False)
        self.register_buffer("gains", (1 - self.fadings.square()).sqrt(), persistent=False)
        self.reader = nn.Linear(shape.width + shape.actions, shape.channels, bias=False)

    def calibrate(self, z: Tensor, next_z: Tensor) -> None:
        before, after = z @ self.projection, next_z @ self.projection
        self.persistence.copy_((before * after).mean(0) / (before.square().mean(0) + 1e-6))
        news = after - self.persistence * before
        self.news_gain.copy_(1 / (news.square().mean(0).sqrt() + 1e-2))

    def forward(self, entries: Tensor) -> Tensor:
        """`[..., shown + ages * channels]`. All ages show, as an action may be on its way."""
        with full_precision(entries):
            channels = self.reader(entries).flatten(-2)
        lags, count = self.shape.lags, self.shape.speeds
        if not count:
            return channels
        fadings, traces = self.fadings[:count], entries[..., lags : lags + count, :]
        means = (1 - fadings) * (entries[..., :1, :] + fadings / self.gains[:count] * traces)
        return torch.cat([means.flatten(-2), channels], -1)

    def recall(self, state: State) -> tuple[Tensor, Tensor]:
        """What is kept of `z`, and the entries `[..., ages, width + actions]`, the newest first.
        A first latent is news as it is."""
        if state.recalled is None:
            with full_precision(state.z):
                latent = state.z @ self.projection
            begun, before, action, older = state.extra.split_with_sizes(self.shape.parts, -1)
            news = (latent - self.persistence * before) * (1 + begun * (self.news_gain - 1))
            news = functional.hardtanh(news, -_LARGEST_NEWS, _LARGEST_NEWS)
            entries = torch.cat([news, action, older], -1).unflatten(-1, (self.shape.ages, -1))
            state.recalled = latent, entries
        return state.recalled

    def last_action(self, past: Tensor) -> tuple[Tensor, Tensor]:
        """`[..., 1]` whether there was one, and `[..., actions]` what was remembered of it."""
        begun, _, action, _ = past.split(self.shape.parts, -1)
        return begun > 0, action / _ACTION_GAIN

    def remember(self, state: State, actions: Tensor) -> Tensor:
        """The `extra` of the next step."""
        (latent, entries), lags = self.recall(state), self.shape.lags
        traces = self.fadings * entries[..., lags:, :] + self.gains * entries[..., :1, :]
        older = (entries[..., : lags - 1, :].flatten(-2), traces.flatten(-2))
        parts = [torch.ones_like(latent[..., :1]), latent, _ACTION_GAIN * actions, *older]
        if latent.shape[:-1] != actions.shape[:-1]:
            parts = [part.expand(*actions.shape[:-1], -1) for part in parts]
        return torch.cat(parts, -1)

    def information(self, noise: float) -> Tensor:
        """The most nats that one age of the channels could carry through so much noise."""
        return (self.reader.weight.square().sum(1) / noise**2).log1p().sum() / 2
