"""Where the method can be changed. P counts candidates, and R the dreams of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from wm.files import Arrays
from wm.models import Decision


@dataclass(eq=False)
class State:
    """The latent and the RNN's `Memory`, each `[P, R, ...]`."""

    z: Tensor
    h: Tensor
    cell: Tensor
    extra: Tensor

    @cached_property
    def seen(self) -> Tensor:
        """`[z, h]`."""
        return torch.cat([self.z, self.h], -1) if self.h.shape[-1] else self.z


class Noise(NamedTuple):
    """All that is random in one step. Candidates share it."""

    gumbel: Tensor
    """`[K, G, R]`: chooses among the mixture's K components, G times."""
    normal: Tensor
    """`[Z, R]`"""
    uniform: Tensor
    """`[A, R]`: for controllers that sample."""


class Step(NamedTuple):
    state: State
    reward: Tensor
    """`[P, R]`: the expected one."""
    survival: Tensor
    """`[P, R]`: the chance that the episode goes on."""


class Dynamics:
    """A world to dream in. It may work in place: what a call returns is valid until the next."""

    def start(self, state: State) -> State:
        return state

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        raise NotImplementedError

    def remaining(self, state: State) -> Tensor | None:
        """`[P, R]`: the return still to come where a dream is cut, if it has an estimate."""
        return None

    def tiled(self) -> Any:
        """The same world as a `wm.fast.tile.TiledWorld`, if C can dream it without Python."""
        return None


Features = Callable[[State], Any]
"""What a controller sees of a state, the same in dreams and in play: in the paper, `[z, h]`."""


def latent_and_memory(state: State) -> Tensor:
    return state.seen


class Population:
    """Candidates in a smaller form than `[P, D]`. It slices like that array and converts to it."""

    def dreamt(self, dreamer: Any, seeds: Sequence[int]) -> np.ndarray:
        """Their returns `[P, R]` in the dreams of a `Dreamer`."""
        raise NotImplementedError


class Optimiser(Protocol):
    """Built as `Class(mean, sigma, population, seed)`. It maximises."""

    @property
    def mean(self) -> np.ndarray:
        """`[D]`: its best guess."""

    def ask(self) -> Any:
        """Candidates `[P, D]`, as an array or a `Population`."""

    def tell(self, fitness: np.ndarray) -> None:
        """`[P]`. A broken candidate has NaN."""

    def state(self) -> dict[str, Any]:
        """Arrays and JSON values, from which `restore` goes on exactly."""

    def restore(self, state: dict[str, Any]) -> None: ...


class Objective(Protocol):
    spent: int
    """Steps so far, dreamt or real."""
    record: dict[str, Any]
    """What a checkpoint must remember of it."""

    def __call__(self, parameters: Any, seeds: list[int], few: bool = False) -> np.ndarray:
        """`[P, D]` and `[R]` to returns `[P, R]`. `few`: too few to batch as a population."""


class Journal(Protocol):
    """Where long work keeps its checkpoints and reports its progress."""

    name: str

    def resume(self) -> tuple[Arrays, Any] | None:
        """The last checkpoint. What was logged after it is forgotten."""

    def due(self) -> bool: ...

    def save(self, step: int, arrays: Arrays, facts: Any) -> None: ...

    def log(self, step: int, values: dict[str, float]) -> None: ...

    def bar(self, total: int, unit: str, done: int) -> "tqdm[Any]": ...
