"""All episodes so far: as observations for the encoder, and as latents for the rest."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, takewhile

import numpy as np
from torch import Tensor

from wm.agent.recipe import Recipe
from wm.data.episodes import Episode, mirrored
from wm.data.sequences import Sequences, columns_with, posteriors
from wm.data.table import Lazy
from wm.envs import Observation
from wm.files import Arrays
from wm.models import Vae, arrays_of


@dataclass
class Played:
    """An episode, and what has been worked out from it."""

    episode: Episode
    round: int
    held_out: bool
    columns: Arrays = field(default_factory=dict)
    """Those of `Sequences`, under the latest encoder."""
    reflection: "Played | None" = None

    @cached_property
    def marks(self) -> np.ndarray:
        """A hash of each observation. That after a termination is often blank, and has none."""
        seen = list(self.episode.observations.values())
        rows = range(len(self.episode.actions) + (not self.episode.terminated))
        contents = (b"".join(array[row].tobytes() for array in seen) for row in rows)
        return np.frombuffer(b"".join(hashlib.sha1(x).digest()[:8] for x in contents), np.uint64)


class Replay:
    """It outlives a round, so that an episode is encoded again only when the encoder changes."""

    training: Sequences
    held_out: Sequences
    unseen: Sequences
    """The episodes of the latest round, or where there are none the held-out ones."""

    def __init__(self, mirror: Sequence[int] = ()) -> None:
        self.played: Sequence[Played] = ()
        self.round = 0
        self.decisions = 0
        """About how many the run itself has played, stored or not."""
        self.mirror = mirror
        """What each action becomes in a mirror, where training episodes count mirrored too."""
        self.external: list[int] = []
        """The places in a latent that no action affects."""
        self._encoder: Arrays = {}
        self._listed: list[Played] = []
        """The episodes of `training`."""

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

    def encode(self, encoder: Vae, recipe: Recipe) -> None:
        """Make `training` and `held_out`. The first draws recent episodes more often."""
        before, self._encoder = self._encoder, arrays_of(encoder)
        same = before.keys() == self._encoder.keys() and all(
            np.array_equal(before[name], array) for name, array in self._encoder.items()
        )
        training, held_out = list(self.episodes()), list(self.episodes(held_out=True))
        for played in () if same else training + held_out:
            played.columns = {}
        launched: dict[int, Tensor] = {}
        if not next(encoder.buffers()).is_cpu:  # A GPU gets all its work before the first wait.
            stale = (played for played in training + held_out if not played.columns)
            launched = {id(x): posteriors(encoder, x.episode.observations) for x in stale}

        def columns_of(played: Played) -> Arrays:
            if played.columns:
                return played.columns
            latents = launched.pop(id(played), None)
            if latents is None:
                latents = posteriors(encoder, played.episode.observations)
            columns = columns_with(latents, [played.episode])
            costs = played.episode.costs
            columns["cost"] = np.zeros(len(columns["mean"]), bool)
            columns["cost"][:-1] = False if costs is None else costs
            return {name: x for name, x in columns.items() if name != "std" or x.any()}

        rows = _common_rows(self._listed, training) if same else 0
        sent = {name: x[:rows] for name, x in self.training.sent.items()} if rows else {}
        self.training, self.held_out = _joined(training, columns_of), _joined(held_out, columns_of)
        self.training.sent, self._listed = sent, training
        unseen = [replace(played) for played in self.newest()] or held_out
        self.unseen = _joined(unseen, lambda played: played.columns)
        self.training.external = self.held_out.external = self.external
        self.training.priorities = priorities(training, recipe)


def priorities(episodes: list[Played], recipe: Recipe) -> np.ndarray | None:
    born = np.array([played.round for played in episodes])
    return 0.5 ** ((born.max() - born) / recipe.half_life) if recipe.half_life else None


def _common_rows(these: list[Played], those: list[Played]) -> int:
    """Those of the episodes that both begin with."""
    common = takewhile(lambda pair: pair[0] is pair[1], zip(these, those, strict=False))
    return sum(len(played.episode.actions) + 1 for played, _ in common)


def _lazily_mirrored(episode: Episode, swaps: Sequence[int]) -> Episode:
    """A view of its frames would keep them mapped."""
    seen = Lazy(lambda: mirrored(episode, swaps).observations)
    return replace(mirrored(episode, swaps), observations=seen)


def _joined(episodes: list[Played], columns_of: Callable[[Played], Arrays]) -> Sequences:
    """Each episode's columns become views of it as they come, so that they are held only once."""
    lengths = np.array([len(each.episode.actions) for each in episodes])
    edges = np.cumsum([0, *(lengths + 1)])
    columns: Arrays = {}
    for played, (first, end) in zip(episodes, pairwise(edges), strict=True):
        own = columns_of(played)
        columns = columns or {
            k: np.empty((edges[-1], *x.shape[1:]), x.dtype) for k, x in own.items()
        }
        played.columns = {name: table[first:end] for name, table in columns.items()}
        for name, view in played.columns.items():
            view[:] = own[name]
    return Sequences(columns, lengths, np.array([each.episode.terminated for each in episodes]))


class Frames:
    """The distinct observations of some episodes. A screen that rarely changes would else be all
    that an encoder learns."""

    def __init__(self, episodes: list[Played]) -> None:
        self._seen = [played.episode.observations for played in episodes]
        counts = [len(played.marks) for played in episodes]
        _, firsts = np.unique(np.concatenate([x.marks for x in episodes]), return_index=True)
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
