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

    `z` is `[..., Z]` and `past` `[..., sum(shape.parts)]`, with the same batch axes.
    """

    projection: Tensor
    persistence: Tensor
    news_gain: Tensor
    fadings: Tensor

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
        self.reader = nn.Linear(shape.width + shape.actions, shape.channels, bias=False)

    def calibrate(self, z: Tensor, next_z: Tensor) -> None:
        before, after = z @ self.projection, next_z @ self.projection
        self.persistence.copy_((before * after).mean(0) / (before.square().mean(0) + 1e-6))
        news = after - self.persistence * before
        self.news_gain.copy_(1 / (news.square().mean(0).sqrt() + 1e-2))

    def forward(self, z: Tensor, past: Tensor) -> Tensor:
        """`[..., ages * channels]`. All ages show, as an action may be on its way unseen."""
        with full_precision(z):
            return self.reader(self.entries(z, past)).flatten(-2)

    def entries(self, z: Tensor, past: Tensor) -> Tensor:
        """`[..., ages, width + actions]`, the newest first."""
        with full_precision(z):
            return self._entries(z @ self.projection, past)

    def last_action(self, past: Tensor) -> tuple[Tensor, Tensor]:
        """`[..., 1]` whether there was one, and `[..., actions]` what was remembered of it."""
        begun, _, action, _ = past.split(self.shape.parts, -1)
        return begun > 0, action / _ACTION_GAIN

    def remember(self, z: Tensor, past: Tensor, actions: Tensor) -> Tensor:
        """The `past` of the next step."""
        with full_precision(z):
            latent = z @ self.projection
        entries = self._entries(latent, past)
        lags = self.shape.lags
        gains = (1 - self.fadings.square()).sqrt()
        traces = self.fadings * entries[..., lags:, :] + gains * entries[..., :1, :]
        older = (entries[..., : lags - 1, :].flatten(-2), traces.flatten(-2))
        parts = (torch.ones_like(z[..., :1]), latent, _ACTION_GAIN * actions, *older)
        return torch.cat([part.expand(*actions.shape[:-1], -1) for part in parts], -1)

    def _entries(self, latent: Tensor, past: Tensor) -> Tensor:
        """A first latent is news as it is."""
        begun, before, action, older = past.split(self.shape.parts, -1)
        news = (latent - self.persistence * before) * (1 + begun * (self.news_gain - 1))
        news = functional.hardtanh(news, -_LARGEST_NEWS, _LARGEST_NEWS)
        return torch.cat([news, action, older], -1).unflatten(-1, (self.shape.ages, -1))

    def information(self, noise: float) -> Tensor:
        """The most nats that one age of the channels could carry through so much noise."""
        return (self.reader.weight.square().sum(1) / noise**2).log1p().sum() / 2
