"""What the user has said of the plant, by places in the observation's vector and in the action."""

import difflib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wm.config.schema import PlantConfig
from wm.envs.actions import ActionCodec, Composite
from wm.envs.interface import Interface
from wm.envs.menu import whole_of
from wm.errors import BadInput

COST = "cost"
"""The entry of an environment's `info` that is above 0 where a step has broken a limit."""
_ROUNDING = 8 * float(np.finfo(np.float32).eps)

Places = dict[str, Sequence[int]]


@dataclass(frozen=True)
class Limit:
    """A bound on one number of the vector."""

    name: str
    place: int
    bound: float
    upper: bool

    def __str__(self) -> str:
        return f"{self.name}{'<=' if self.upper else '>='}{self.bound:.10g}"

    def margin(self, vectors: Any) -> Any:
        """`[...]` of `[..., V]`. It is negative where the limit is broken."""
        distance = float(np.float32(self.bound)) - vectors[..., self.place]
        return distance if self.upper else -distance


@dataclass(frozen=True)
class Plant:
    external: tuple[int, ...] = ()
    """The numbers of the vector that no action affects."""
    limits: tuple[Limit, ...] = ()
    max_change: tuple[float, ...] = ()
    """For each number of our form of an action. Empty: they all move freely."""
    cost_is_limit: bool = True

    def broken(self, vector: np.ndarray) -> list[str]:
        return [str(limit) for limit in self.limits if limit.margin(vector) < 0]

    def is_costly(self, info: Any) -> bool:
        if not (self.cost_is_limit and isinstance(info, dict) and COST in info):
            return False
        cost = np.asarray(info[COST])
        return cost.dtype.kind in "biuf" and bool((cost > 0).any())

    def within_max_change(self, action: np.ndarray, before: np.ndarray) -> np.ndarray:
        most = np.array(self.max_change, np.float32)
        return np.asarray(action.clip(before - most, before + most))


def plant_of(settings: PlantConfig, interface: Interface) -> Plant:
    """`interface` has the names of a table's columns, where there is one."""
    seen = _observation_places(interface)
    external = {n for name in settings.external for n in _found(name, seen, "plant.external")}
    limits = [limit for text in settings.limits for limit in _limits(text, seen, interface)]
    for limit in limits:
        if limit.place in external:
            raise BadInput(f"no action affects '{limit.name}', as it is external", "plant.limits")
        for other in (x for x in limits if x.place == limit.place and x.upper > limit.upper):
            if other.bound <= limit.bound:
                raise BadInput(f"{limit} and {other} leave no room", "plant.limits")
    max_change = _max_change(settings.max_change, interface) if settings.max_change else ()
    unique = tuple(dict.fromkeys(limits))
    return Plant(tuple(sorted(external)), unique, max_change, settings.cost_is_limit)


def _with_numbers(entries: Places) -> Places:
    """One number of an entry is `NAME/2`, as in `env.read`, or `NAME[2]`, as in the report."""
    places = dict(entries)
    for name, own in entries.items():
        for number, place in enumerate(own):
            places |= {f"{name}/{number}": [place], f"{name}[{number}]": [place]}
    return places


def _observation_places(interface: Interface) -> Places:
    columns, words, start = dict[str, Sequence[int]](), dict(interface.words), 0
    for name in interface.observation_columns:
        columns[name] = range(start, start + len(words.get(name, [name])))
        start += len(columns[name])
    return _with_numbers(dict(interface.observation.places)) | columns


def action_entries(codec: ActionCodec | Composite, path: str = "") -> list[tuple[str, ActionCodec]]:
    """The leaves of an action space with their names, in the order of `flat`."""
    if isinstance(codec, ActionCodec):
        return [(path or "action", codec)]
    pairs = zip(codec.names or range(len(codec.parts)), codec.parts, strict=True)
    return [x for key, part in pairs for x in action_entries(part, f"{path}/{key}".lstrip("/"))]


def action_names(interface: Interface) -> list[str]:
    """One for each number of `flat`."""
    entries = action_entries(whole_of(interface.action))
    own = [name + f"[{n}]" * (part.size > 1) for name, part in entries for n in range(part.size)]
    return list(interface.action_columns) or own


def _found(name: str, places: Places, key: str) -> Sequence[int]:
    """A name that is spelt exactly so comes first."""
    alike = [x for x in places if x.casefold().split() == name.casefold().split()]
    if name in places or len(alike) == 1:
        return places[name if name in places else alike[0]]
    known = ", ".join(x for x in reversed(places) if not x.endswith("]"))
    close = difflib.get_close_matches(name, places, 1, 0.75)
    hint = f"did you mean '{close[0]}'?" if close else f"there are {known or 'only pictures':.300}"
    kind = "action" if key == "plant.max_change" else "observed number"
    raise BadInput(f"no {kind} is named '{name}'; {hint}", key)


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _limits(text: str, places: Places, interface: Interface) -> list[Limit]:
    """Of `NAME<=X`, `NAME>=X`, `X<=NAME` or `X<=NAME<=Y`. A name may hold any sign."""
    name, bounds = text.strip(), []
    has_info = interface.env_id != "none"
    if (last := re.fullmatch(r"(.+?)\s*([<>])=?([^<>]+)", name)) and _number(last[3]) is not None:
        name = last[1]
        bounds.append((float(last[3]), last[2] == "<"))
    first = re.fullmatch(r"([^<>]+)([<>])=?\s*(.+)", name)
    if first and _number(first[1]) is not None and not (bounds and name in places):
        name = first[3]
        bounds.append((float(first[1]), first[2] == ">"))
    if not bounds:
        forms = "temp<=332, level>=0.5 or 20<=temp<=24"
        raise BadInput(f"'{text}' should be like {forms}", "plant.limits")
    if name == COST and name not in places and bounds == [(0, True)] and has_info:
        return []  # It always counts. Naming it makes the run cautious from its first step.
    if name in dict(interface.words):
        raise BadInput(f"'{name}' holds words, which have no order", "plant.limits")
    if name in interface.action_columns:
        advice = "--action-bounds limits it"
        raise BadInput(f"'{name}' is an action; {advice}", "plant.limits")
    own, names = _found(name, places, "plant.limits"), interface.observation_names
    return [Limit(names[place], place, *bound) for place in own for bound in bounds]


def _max_change(wanted: list[str], interface: Interface) -> tuple[float, ...]:
    """It keeps a distance, so that it also holds after rounding to float32."""
    whole, key = whole_of(interface.action), "plant.max_change"
    entries, real = dict[str, Sequence[int]](), list[bool]()
    for name, part in action_entries(whole):
        entries[name] = range(len(real), len(real) + part.size)
        real += [whole is interface.action and np.dtype(part.dtype).kind == "f"] * part.size
    places = _with_numbers(entries) | {x: [n] for n, x in enumerate(interface.action_columns)}
    low, high, choice = whole.bounds
    most = np.full(whole.size, np.inf)
    for text in wanted:
        name, _, number = (part.strip() for part in text.rpartition("="))
        if not name or (change := _number(number)) is None or change <= 0:
            raise BadInput(f"'{text}' should be like valve=0.5, with a number above 0", key)
        for place in _found(name, places, key):
            if not real[place]:
                raise BadInput(f"'{name}' is a choice or a whole number, and no amount", key)
            slack = _ROUNDING * max(abs(low[place]), abs(high[place]))
            if change <= 2 * slack:
                raise BadInput(f"{change:g} is too small for float32 to move '{name}' by", key)
            half = (high[place] - low[place]) / 2 or 1
            most[place] = min(most[place], (change - slack) / half)
    return tuple(most[np.argsort(choice == 0, kind="stable")].tolist())
