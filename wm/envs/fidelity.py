"""Whether what is stored still shows what varied in the observations."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from wm.config import EnvConfig
from wm.envs.making import Env
from wm.envs.masks import MASK
from wm.envs.observations import ObservationCodec, Part, at
from wm.errors import BadInput

log = logging.getLogger(__name__)

Tally = dict[str, np.ndarray]
"""By a part's name, `[3, entries]`: the steps, the squared changes since their episodes began, and
the squared errors of those changes as stored. An entry is a vector's number or an image's channel.
`NAME seen` counts the episodes in which an image changed, and those in which the stored one did."""

_LATE_MASK = "a late mask"
_LOST = 0.5
_JITTER = 1e-4
"""A smaller change may be a solver's noise."""


def add(total: Tally, tally: Tally) -> None:
    for name, counts in tally.items():
        total[name] = total.get(name, 0) + counts


class Fidelity:
    """An EpisodeObserver: the one that `inner` builds, with a `fidelity` tally in its notes."""

    def __init__(self, codec: ObservationCodec, inner: Any, env: Env) -> None:
        self._codec, self._inner = codec, inner(env)
        self._first: dict[str, np.ndarray] = {}
        self._first_rounded: dict[str, np.ndarray] = {}
        self._tally: Tally = {}

    def see(self, observation: Any, reward: float | None, info: dict[str, Any]) -> None:
        self._inner.see(observation, reward, info)
        if MASK in info and not self._codec.mask:
            self._tally[_LATE_MASK] = np.ones(1)
        for part in self._codec.parts:
            raw = np.array(at(observation, part.path))
            if raw.size == part.length and (raw.dtype.kind != "f" or np.isfinite(raw).all()):
                if part.kind == "image":
                    self._note_image(part, part.upright(raw))
                elif part.kind == "vector" and raw.dtype.itemsize > 4:
                    self._note(part.name, raw.reshape(1, -1), raw.astype(np.float32))

    def _note_image(self, part: Part, image: np.ndarray) -> None:
        first, codec = self._first.setdefault(part.name, image), self._codec
        seen = self._tally.setdefault(f"{part.name} seen", np.zeros(2))
        if not (seen[1] or np.array_equal(image, first)):
            seen[:] = 1, not np.array_equal(codec.frame(part, image), codec.frame(part, first))
        if image.dtype.itemsize > 1:
            image = codec.cropped(image)
            self._note(
                part.name, image.reshape(-1, image.shape[2]), part.values(part.levels(image))
            )

    def _note(self, name: str, raw: np.ndarray, kept: np.ndarray) -> None:
        now = np.stack([raw, kept.reshape(raw.shape)], dtype=float)
        change, shown = now - self._first_rounded.setdefault(name, now)
        sums = np.square([change, change - shown]).sum(1)
        add(self._tally, {name: np.vstack([np.ones_like(sums[0]), sums])})

    def notes(self) -> dict[str, Any]:
        return self._inner.notes() | {"fidelity": self._tally}


def _losses(codec: ObservationCodec, tally: Tally) -> Iterator[tuple[str, str]]:
    for part in codec.parts:
        name, (changed, shown) = part.name, tally.get(f"{part.name} seen", (0, 0))
        steps, moved, missed = tally.get(name, np.zeros((3, 1)))
        if part.kind == "image" and not part.widths:  # Its channels share one unit.
            moved, missed = moved.sum(), missed.sum()
        lost = np.flatnonzero((missed > _LOST * moved) & (moved > _JITTER**2 * steps))
        if len(lost) and part.kind == "vector":
            why = f"number {lost[0]} of '{name}' is too large for float32 to show its changes"
            yield name, f"{why}. Subtract its usual value in a wrapper"
        elif len(lost):
            why = f"'{name}' changes by less than its 256 levels show, as {part.described(None)}"
            yield name, f"{why}. Set env.read.{name} to vector, or to its true range [LOW,HIGH]"
        elif changed and not shown:
            yield (
                name,
                f"'{name}' changes, but not once it is cut down. Check env.crop and env.resize",
            )


def check_fidelity(codec: ObservationCodec, tally: Tally, settings: EnvConfig, warn: bool) -> None:
    """Stop with the cause. An entry that `env.read` names is the user's choice: that only warns."""
    if warn and _LATE_MASK in tally and MASK not in settings.read:
        log.warning(
            "info['%s'] is not honoured: that needs discrete actions, a mask from reset too, "
            "and a new run",
            MASK,
        )
    for name, message in _losses(codec, tally):
        if name not in settings.read:
            anyway = f"To train all the same, name '{name}' in env.read"
            raise BadInput(f"The stored observations lose what varies: {message}. {anyway}")
        if warn:
            log.warning("The stored observations lose what varies: %s", message)
