"""Action masks. Ours is bool `[K]`: a flag for each choice of each discrete entry of an action."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wm.envs.actions import ActionCodec, Composite
from wm.envs.making import Env
from wm.envs.menu import Actions, Menu, whole_of
from wm.errors import BadInput

MASK = "action_mask"


def offered_mask(env: Env, info: dict[str, Any]) -> Any:
    """The environment's own, by either convention, or None."""
    if env.has_wrapper_attr("action_masks"):
        own = env.get_wrapper_attr("action_masks")
        return own() if callable(own) else own
    return info.get(MASK)


def _flat(codec: ActionCodec | Composite, mask: Any) -> list[Any]:
    """Gymnasium nests a mask like its space, with None for a Box."""
    if isinstance(codec, Composite) and isinstance(mask, Mapping if codec.names else tuple):
        inner = [mask.get(name) for name in codec.names] if codec.names else mask  # type: ignore[union-attr]
        if len(inner) == len(codec.parts):
            return [flag for pair in zip(codec.parts, inner, strict=True) for flag in _flat(*pair)]
    if mask is None:
        return [True] * sum(codec.categories)
    if isinstance(mask, list | tuple):
        return [flag for each in mask if each is not None for flag in _flat(codec, each)]
    return np.ravel(mask).tolist()


def by_entry(mask: np.ndarray, categories: tuple[int, ...]) -> list[np.ndarray]:
    return np.split(mask, np.cumsum(categories)[:-1])


def encode_mask(codec: Actions, mask: Any) -> np.ndarray:
    """An entry with no legal choice, as after an episode's end, is left free."""
    whole = whole_of(codec)
    if mask is None or not whole.categories:
        return np.ones(sum(codec.categories), bool)
    flags = np.array(_flat(whole, mask), bool)
    if len(flags) != sum(whole.categories):
        seen = f"the action mask has {len(flags)} flags, and {whole.space()} has"
        advice = f"Mend it, or set env.read.{MASK}=ignore"
        raise BadInput(f"{seen} {sum(whole.categories)} choices. {advice}")
    entries = by_entry(flags, whole.categories)
    if isinstance(codec, Menu):
        offered = (whole.from_env(entry).astype(int) for entry in codec.entries)
        entries = [np.array([all(map(np.take, entries, choices)) for choices in offered])]
    return np.concatenate([legal | ~legal.any() for legal in entries])


def made_legal(
    codec: Actions, action: np.ndarray, mask: np.ndarray, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Each illegal choice becomes a random legal one or, without `rng`, the first."""
    action = action.copy()
    for entry, legal in enumerate(by_entry(mask, codec.categories)):
        if not (np.isnan(action[entry]) or legal[int(action[entry])]):
            action[entry] = rng.choice(np.flatnonzero(legal)) if rng else legal.argmax()
    return action
