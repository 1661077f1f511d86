"""All episodes so far: as observations for the encoder, and as latents for the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor

from wm.agent.encoded import Encoded
from wm.agent.recipe import Recipe
from wm.compute.devices import upload
from wm.data.episodes import Episode, mirrored
from wm.data.sequences import posteriors, step_columns
from wm.data.table import Lazy
from wm.envs import Observation
from wm.files import Arrays
from wm.models import Vae


@dataclass
class Played:
    """An episode, and what has been worked out from it."""

    episode: Episode
    round: int
    held_out: bool
    z: Tensor | None = None
    """Under the latest encoder."""
    reflection: "Played | None" = None

    @cached_property
    def columns(self) -> Arrays:
        """Those of `Encoded`."""
        episode = self.episode
        cost = np.zeros(len(episode.actions) + 1, bool)
        cost[:-1] = False if episode.costs is None else episode.costs
        marks = np.zeros(len(cost), np.uint64)
        factors = np.random.default_rng(0).bit_generator
        for _, seen in sorted(episode.observations.items()):
            contents = np.ascontiguousarray(seen).reshape(len(seen), -1).view(np.uint8)
            marks += np.einsum("ij,j", contents, factors.random_raw(contents.shape[1]))
        return step_columns([episode]) | {"cost": cost, "mark": marks}


class Replay:
    """It outlives a round, so that an episode is encoded again only when the encoder changes."""

    training: Encoded
    held_out: Encoded

    def __init__(self, mirror: Sequence[int] = ()) -> None:
        self.played: Sequence[Played] = ()
        self.round = 0
        self.decisions = 0
        """About how many the run itself has played, stored or not."""
        self.mirror = mirror
        """What each action becomes in a mirror, where training episodes count mirrored too."""
        self.external: list[int] = []
        """The places in a latent that no action affects."""
        self._encoder: Vae | None = None

    def episodes(self, held_out: bool = False) -> Iterator[Played]:
        for played in self.played:
            if played.held_out == held_out:
                yield played
                if self.mirror and not held_out:
                    if not played.reflection:
                        image = _lazily_mirrored(played.episode, self.mirror)
                        played.reflection = Played(image, played.round, held_out)
                    yield played.reflection

    def newest(self) -> list[Played]:
        return [played for played in self.played if played.round == self.round]

    def unseen(self) -> Encoded:
        """The episodes of the latest round, or where there are none the held-out ones."""
        return _joined(newest) if (newest := self.newest()) else self.held_out

    def forget_latents(self) -> None:
        """For when the encoder learns. To compare its weights would be to wait for a GPU."""
        self._encoder = None

    def encode(self, encoder: Vae, recipe: Recipe, device: torch.device) -> None:
        """Make `training` and `held_out`. The first draws recent episodes more often."""
        training, held_out = list(self.episodes()), list(self.episodes(held_out=True))
        for played in training + held_out:
            if played.z is None or encoder is not self._encoder:
                means = posteriors(encoder, played.episode.observations)[0]
                played.z = upload(means.clone(), device)
        self._encoder = encoder
        self.training, self.held_out = _joined(training), _joined(held_out)
        self.training.external = self.held_out.external = self.external
        self.training.priorities = priorities(training, recipe)


def priorities(episodes: list[Played], recipe: Recipe) -> np.ndarray | None:
    born = np.array([played.round for played in episodes])
    return 0.5 ** ((born.max() - born) / recipe.half_life) if recipe.half_life else None


def _lazily_mirrored(episode: Episode, swaps: Sequence[int]) -> Episode:
    """A view of its frames would keep them mapped."""
    seen = Lazy(lambda: mirrored(episode, swaps).observations)
    return replace(mirrored(episode, swaps), observations=seen)


def _joined(episodes: list[Played]) -> Encoded:
    """Each episode's latents and columns become views of it, so that they are held only once."""
    lengths = np.array([len(each.episode.actions) for each in episodes])
    z = torch.cat([cast(Tensor, each.z) for each in episodes])
    columns = {k: np.concatenate([x.columns[k] for x in episodes]) for k in episodes[0].columns}
    edges = np.cumsum([0, *(lengths + 1)]).tolist()
    for played, (first, end) in zip(episodes, pairwise(edges), strict=True):
        played.z = z[first:end]
        played.columns = {name: column[first:end] for name, column in columns.items()}
    return Encoded(z, columns, lengths, np.array([each.episode.terminated for each in episodes]))


class Frames:
    """The distinct observations of some episodes. A screen that rarely changes would else be all
    that an encoder learns. The one after a termination is often blank, and is left out."""

    def __init__(self, episodes: list[Played]) -> None:
        self._seen = [played.episode.observations for played in episodes]
        counts = [len(x.episode.actions) + (not x.episode.terminated) for x in episodes]
        marks = [x.columns["mark"][:count] for x, count in zip(episodes, counts, strict=True)]
        _, firsts = np.unique(np.concatenate(marks), return_index=True)
        firsts.sort()
        self._episodes = np.searchsorted(np.cumsum(counts), firsts, side="right")
        self._steps = firsts - (np.cumsum(counts) - counts)[self._episodes]

    def __len__(self) -> int:
        return len(self._steps)

    def take(self, rows: np.ndarray) -> Observation:
        """Each is copied at once, as a view would keep its file mapped and open."""
        places = list(zip(self._episodes[rows], self._steps[rows], strict=True))
        seen = self._seen
        return {k: np.stack([seen[e][k][step].copy() for e, step in places]) for k in seen[0]}

    def spread(self, most: int) -> Observation:
        """At most `most` from all over the data."""
        return self.take(np.arange(0, len(self), -(-len(self) // most)))
