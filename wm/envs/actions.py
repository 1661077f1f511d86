"""Translate between an action space and the float vectors that episodes and models use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from wm.errors import BadInput, RunFailed

_MOST = 4096


def checked(action: np.ndarray) -> np.ndarray:
    if np.isnan(action).any():
        raise RunFailed("an action is NaN: the controller or policy that chose it is broken")
    return action


@dataclass(frozen=True)
class ActionCodec:
    """Our form of an action is float32 `[A]`: in [-1, 1] for a Box, else indices counted from 0."""

    kind: Literal["box", "discrete", "multi_discrete", "multi_binary"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    def __str__(self) -> str:
        return str(self.space())

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def categories(self) -> tuple[int, ...]:
        """How many choices each entry has; empty for a Box."""
        if self.kind == "box":
            return ()
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low), np.array(self.high)

    @cached_property
    def _middle_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._ends
        return low / 2 + high / 2, high / 2 - low / 2

    def to_env(self, action: np.ndarray) -> Any:
        action = checked(action).astype(np.float64)
        if self.kind != "box":
            return self.cast(self._ends[0] + action)
        middle, radius = self._middle_and_radius
        return self.cast(middle + action.clip(-1, 1) * radius)

    def cast(self, value: np.ndarray) -> Any:
        """The environment's own numbers `[..., A]`, in the form that its `step` takes."""
        if np.dtype(self.dtype).kind != "f":
            value = value.round()
        value = value.clip(*self._ends).astype(self.dtype).reshape(value.shape[:-1] + self.shape)
        return int(value) if self.kind == "discrete" and not value.ndim else value

    @property
    def bounds(self) -> np.ndarray:
        """`[3, A]`: the least and the most of each number of `flat`, and whether it is a choice."""
        return np.array([self.low, self.high, [self.kind != "box"] * self.size], float)

    def flat(self, action: Any) -> np.ndarray:
        """The environment's own numbers `[A]`."""
        return np.ravel(action).astype(np.float64)

    def from_env(self, action: Any) -> np.ndarray:
        return self.from_flat(self.flat(action))

    def from_flat(self, numbers: np.ndarray) -> np.ndarray:
        """`[..., A]`"""
        low, high = self._ends
        value = checked(numbers).clip(low, high) - low
        if self.kind == "box":
            value = 2 * value / np.where(high > low, high - low, 1) - 1
        return value.astype(np.float32)

    def from_uniform(self, numbers: np.ndarray) -> np.ndarray:
        """Map numbers `[..., A]` in [0, 1] evenly onto the actions."""
        if self.kind == "box":
            return (2 * numbers - 1).astype(np.float32)
        counts = np.array(self.categories)
        return np.minimum(np.floor(numbers * counts), counts - 1).astype(np.float32)

    def space(self) -> spaces.Space[Any]:
        low, high = (np.array(x, self.dtype).reshape(self.shape) for x in (self.low, self.high))
        dtype = np.dtype(self.dtype).type
        if self.kind == "box":
            return spaces.Box(low, high, dtype=dtype)
        if self.kind == "discrete":
            return spaces.Discrete(self.categories[0], start=int(low))
        if self.kind == "multi_discrete":
            return spaces.MultiDiscrete(high - low + 1, dtype=dtype, start=low)
        return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)


@dataclass(frozen=True)
class Composite:
    """A Dict or Tuple of actions. Our form has all its choices first, and then all its amounts."""

    names: tuple[str, ...] | None
    """None for a Tuple."""
    parts: "tuple[ActionCodec | Composite, ...]"

    def __str__(self) -> str:
        return str(self.space())

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def categories(self) -> tuple[int, ...]:
        return tuple(count for part in self.parts for count in part.categories)

    @cached_property
    def _places(self) -> list[np.ndarray]:
        """Where each part's entries lie in our form."""
        amounts = np.concatenate([np.arange(p.size) >= len(p.categories) for p in self.parts])
        places = amounts.argsort(kind="stable").argsort()
        return np.split(places, np.cumsum([part.size for part in self.parts])[:-1])

    def to_env(self, action: np.ndarray) -> Any:
        own = [part.to_env(action[at]) for part, at in zip(self.parts, self._places, strict=True)]
        return dict(zip(self.names, own, strict=True)) if self.names else tuple(own)

    @property
    def bounds(self) -> np.ndarray:
        return np.hstack([part.bounds for part in self.parts])

    def flat(self, action: Any) -> np.ndarray:
        """The numbers of all parts, in the order of the space."""
        pairs = zip(self.parts, self.names or range(len(self.parts)), strict=True)
        return np.concatenate([part.flat(action[key]) for part, key in pairs])

    def from_env(self, action: Any) -> np.ndarray:
        return self.from_flat(self.flat(action))

    def from_flat(self, numbers: np.ndarray) -> np.ndarray:
        ours, start = np.zeros(numbers.shape, np.float32), 0
        for part, at in zip(self.parts, self._places, strict=True):
            ours[..., at] = part.from_flat(numbers[..., start : (start := start + part.size)])
        return ours

    def from_uniform(self, numbers: np.ndarray) -> np.ndarray:
        ours = np.zeros(numbers.shape, np.float32)
        for part, at in zip(self.parts, self._places, strict=True):
            ours[..., at] = part.from_uniform(numbers[..., at])
        return ours

    def space(self) -> spaces.Space[Any]:
        own = [part.space() for part in self.parts]
        return (
            spaces.Dict([*zip(self.names, own, strict=True)]) if self.names else spaces.Tuple(own)
        )


def action_codec(space: spaces.Space[Any]) -> ActionCodec | Composite:
    codec: ActionCodec | Composite
    if isinstance(space, spaces.Dict):
        codec = Composite(tuple(space), tuple(map(action_codec, space.values())))
    elif isinstance(space, spaces.Tuple):
        codec = Composite(None, tuple(map(action_codec, space)))
    else:
        codec = _plain_codec(space)
    outputs = sum(codec.categories) + codec.size - len(codec.categories)
    if not 0 < outputs <= _MOST:
        message = f"the action space needs {outputs:,} outputs; 1 to {_MOST:,} are supported"
        raise BadInput(message, "env.id")
    return codec


def _plain_codec(space: spaces.Space[Any]) -> ActionCodec:
    kind: Any
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        if not space.is_bounded():
            advice = "Give it those within which the controller should act"
            raise BadInput(f"the action space {space} needs finite bounds. {advice}", "env.id")
        kind, low, high = "box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        kind, low, high = "discrete", space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "multi_discrete", space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "multi_binary", np.zeros(space.shape), np.ones(space.shape)
    else:
        advice = "use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
        message = f"the action space {type(space).__name__} is not supported; {advice}"
        raise BadInput(message, "env.id")
    low, high = (tuple(np.ravel(bound).astype(float).tolist()) for bound in (low, high))
    return ActionCodec(kind, tuple(map(int, space.shape or ())), str(space.dtype), low, high)
