"""Where the method can be changed. P counts candidates, and R the dreams of each."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor
from tqdm import tqdm

from wm.files import Arrays
from wm.models import Decision, Noise, State


class Step(NamedTuple):
    state: State
    reward: Tensor
    """`[P, R]`: the expected one."""
    survival: Tensor
    """`[P, R]`: the chance that the episode goes on."""


class Dynamics(Protocol):
    """A world to dream in."""

    def step(self, state: State, decision: Decision, noise: Noise) -> Step: ...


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
