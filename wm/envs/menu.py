"""A few chosen actions of an action space, which the models treat as Discrete ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from wm.envs.actions import ActionCodec, Composite, checked
from wm.errors import BadInput


@dataclass(frozen=True)
class Menu:
    """Stands in for an `ActionCodec`. Our form of an action is its index `[1]`."""

    whole: ActionCodec
    entries: tuple[tuple[float, ...], ...]
    """In the environment's own numbers."""

    size = 1

    def __str__(self) -> str:
        return f"{len(self.entries)} chosen from {self.whole}"

    @property
    def categories(self) -> tuple[int, ...]:
        return (len(self.entries),)

    def to_env(self, action: np.ndarray) -> Any:
        return self.whole.cast(np.array(self.entries)[checked(action)[..., 0].astype(int)])

    def from_env(self, action: Any) -> np.ndarray:
        """An action that is not on the menu becomes the nearest that is."""
        offered = np.stack([self.whole.from_env(entry) for entry in self.entries])
        distances = np.square(offered - self.whole.from_env(action)).sum(1)
        return np.array([distances.argmin()], np.float32)

    def from_uniform(self, numbers: np.ndarray) -> np.ndarray:
        count = len(self.entries)
        return np.minimum(np.floor(numbers * count), count - 1).astype(np.float32)

    def space(self) -> spaces.Space[Any]:
        return self.whole.space()


Actions = ActionCodec | Menu | Composite


def whole_of(codec: Actions) -> ActionCodec | Composite:
    """That of the environment's own action space."""
    return codec.whole if isinstance(codec, Menu) else codec


def menu_of(codec: ActionCodec | Composite, entries: list[list[float]]) -> Menu:
    if isinstance(codec, Composite):
        raise BadInput("cannot list Dict or Tuple actions", "env.actions")
    counted = np.dtype(codec.dtype).kind != "f"
    for entry in entries:
        shown = f"[{', '.join(f'{number:g}' for number in entry)}]"
        if len(entry) != codec.size:
            message = f"{shown} has {len(entry)} numbers, and {codec.space()} takes {codec.size}"
            raise BadInput(message, "env.actions")
        # Bounds of float32 lie a rounding error away from the decimals that users write.
        with np.errstate(over="ignore"):
            value = np.array(entry, float if counted else codec.dtype)
        if any(value < codec.low) or any(value > codec.high) or (counted and any(value % 1)):
            raise BadInput(f"{shown} is not in {codec.space()}", "env.actions")
    return Menu(codec, tuple(map(tuple, entries)))
