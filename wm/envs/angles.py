"""The numbers of an observation that `env.read` names as angles."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from wm.errors import BadInput

_DEGREES = [(-180, 180), (0, 360), (-360, 360)]


def named_angles(leaves: Mapping[str, Any], read: Mapping[str, Any]) -> dict[str, set[int]]:
    """By the name of an entry in `leaves`, the places in it. A key is `NAME` or `NAME/PLACE`."""
    angles: dict[str, set[int]] = {}
    for key in (key for key, wish in read.items() if wish == "angle"):
        name, place = _entry_and_place(key, leaves)
        if read.get(name, "vector") not in ("vector", "angle"):
            raise BadInput(f"'{key}' cannot be an angle with {name}: {read[name]}", "env.read")
        angles.setdefault(name, set()).update(_places(leaves[name], name, place))
    return angles


def _entry_and_place(key: str, leaves: Mapping[str, Any]) -> tuple[str, int | None]:
    if key in leaves:
        return key, None
    name, _, place = key.rpartition("/")
    if name in leaves and place.isdecimal() and len(place) < 10:
        return name, int(place)
    advice = f"Name one number of an entry like {next(iter(leaves))}/0"
    raise BadInput(f"no entry '{key}': there is only {', '.join(leaves)}. {advice}", "env.read")


def _places(space: Any, name: str, place: int | None) -> range:
    if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)):
        raise BadInput(f"'{name}' holds no real numbers, so it holds no radians", "env.read")
    low, high = space.low.ravel(), space.high.ravel()
    if place is not None and place >= len(low):
        message = (
            f"'{name}' has {len(low)} number(s), counted from 0, so there is no {name}/{place}"
        )
        raise BadInput(message, "env.read")
    places = range(len(low)) if place is None else range(place, place + 1)
    for each in places:
        if (low[each], high[each]) in _DEGREES:
            seen = f"{name}/{each} goes from {low[each]:g} to {high[each]:g}, as degrees do"
            raise BadInput(f"{seen}. Convert it to radians in a wrapper", "env.read")
    return places
