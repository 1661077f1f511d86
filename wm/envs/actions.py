"""Translate between an action space and the float vectors that episodes and models use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from wm.errors import BadInput

_MOST_OUTPUTS = 4096


@dataclass(frozen=True)
class ActionCodec:
    """Our form of an action is float32 `[A]`: in [-1, 1] for a Box, else indices counted from 0."""

    kind: Literal["box", "discrete", "multi_discrete", "multi_binary"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    menu: tuple[tuple[float, ...], ...] = ()
    """The only actions to take, in the environment's numbers. Our form is then one index."""

    @property
    def size(self) -> int:
        return 1 if self.menu else len(self.low)

    @property
    def categories(self) -> tuple[int, ...]:
        """How many choices each entry has; empty for continuous actions."""
        if self.menu:
            return (len(self.menu),)
        if self.kind == "box":
            return ()
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    def to_env(self, action: np.ndarray) -> Any:
        low, high = np.array(self.low), np.array(self.high)
        action = np.nan_to_num(action.astype(np.float64))
        if self.menu:
            value = np.array(self.menu[int(action[0])])
        elif self.kind == "box":
            value = low / 2 + high / 2 + action.clip(-1, 1) * (high / 2 - low / 2)
        else:
            value = low + action
        if np.dtype(self.dtype).kind != "f":
            value = value.round()
        value = value.clip(low, high).astype(self.dtype).reshape(self.shape)
        return int(value) if self.kind == "discrete" else value

    def from_env(self, action: Any) -> np.ndarray:
        """An action that is not on the menu becomes the nearest that is."""
        low, high = np.array(self.low), np.array(self.high)
        value = np.ravel(action).astype(np.float64).clip(low, high) - low
        span = np.where(high > low, high - low, 1)
        if self.menu:
            value = np.square((self.menu - low - value) / span).sum(1).argmin(keepdims=True)
        elif self.kind == "box":
            value = 2 * value / span - 1
        return value.astype(np.float32)

    def from_uniform(self, numbers: np.ndarray) -> np.ndarray:
        """Map numbers `[..., A]` in [0, 1] evenly onto the actions."""
        if not self.categories:
            return (2 * numbers - 1).astype(np.float32)
        counts = np.array(self.categories)
        return np.minimum(np.floor(numbers * counts), counts - 1).astype(np.float32)

    def space(self) -> spaces.Space[Any]:
        low, high = (np.array(x, self.dtype).reshape(self.shape) for x in (self.low, self.high))
        dtype = np.dtype(self.dtype).type
        if self.kind == "box":
            return spaces.Box(low, high, dtype=dtype)
        if self.kind == "discrete":
            return spaces.Discrete(int(high - low) + 1, start=int(low))
        if self.kind == "multi_discrete":
            return spaces.MultiDiscrete(high - low + 1, dtype=dtype, start=low)
        return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)


def _check_menu(codec: ActionCodec) -> None:
    whole = np.dtype(codec.dtype).kind != "f"
    for action in codec.menu:
        shown = f"[{', '.join(f'{number:g}' for number in action)}]"
        if len(action) != len(codec.low):
            message = f"{shown} does not have the {len(codec.low)} numbers of {codec.space()}"
            raise BadInput(message, "env.actions")
        # Bounds of float32 lie a rounding error away from the decimals that users write.
        with np.errstate(over="ignore"):
            value = np.array(action, float if whole else codec.dtype)
        if (value < codec.low).any() or (value > codec.high).any() or (whole and any(value % 1)):
            raise BadInput(f"{shown} is not in {codec.space()}", "env.actions")


def action_codec(space: spaces.Space[Any], menu: Sequence[Sequence[float]] = ()) -> ActionCodec:
    kind: Any
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        if not space.is_bounded():
            raise BadInput(f"the action space {space} needs finite bounds", "env.id")
        kind, low, high = "box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        kind, low, high = "discrete", space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "multi_discrete", space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "multi_binary", np.zeros(space.shape), np.ones(space.shape)
    else:
        raise BadInput(
            f"the action space {type(space).__name__} is not supported; "
            "use Box, Discrete, MultiDiscrete or MultiBinary",
            "env.id",
        )
    low, high = (tuple(np.ravel(bound).astype(float).tolist()) for bound in (low, high))
    codec = ActionCodec(kind, tuple(map(int, space.shape or ())), str(space.dtype), low, high)
    codec = replace(codec, menu=tuple(map(tuple, menu)))
    _check_menu(codec)
    outputs = sum(codec.categories) or codec.size
    if not 0 < outputs <= _MOST_OUTPUTS:
        message = (
            f"the action space needs {outputs:,} outputs; 1 to {_MOST_OUTPUTS:,} are supported"
        )
        raise BadInput(message, "env.id")
    return codec
