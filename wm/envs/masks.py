"""Action masks. Ours is bool `[K]`: a flag for each choice of each discrete entry of an action."""

from typing import Any

import numpy as np

from wm.envs.making import Env
from wm.envs.menu import Actions, Menu
from wm.errors import BadInput

MASK = "action_mask"


def offered_mask(env: Env, info: dict[str, Any]) -> Any:
    """The environment's own, by either convention, or None."""
    if env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return info.get(MASK)


def _flat(mask: Any) -> list[Any]:
    """Gymnasium nests a mask like its space, with None for a Box."""
    if isinstance(mask, dict | list | tuple):
        inner = [mask[name] for name in sorted(mask)] if isinstance(mask, dict) else mask
        return [flag for each in inner for flag in _flat(each)]
    return [] if mask is None else np.ravel(mask).tolist()


def by_entry(mask: np.ndarray, categories: tuple[int, ...]) -> list[np.ndarray]:
    return np.split(mask, np.cumsum(categories)[:-1])


def encode_mask(codec: Actions, mask: Any) -> np.ndarray:
    """An entry with no legal choice, as after an episode's end, is left free."""
    whole = codec.whole if isinstance(codec, Menu) else codec
    if mask is None or not whole.categories:
        return np.ones(sum(codec.categories), bool)
    flags = np.array(_flat(mask), bool)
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
