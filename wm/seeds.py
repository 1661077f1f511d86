"""Every seed comes from (root seed, purpose, position), never from a worker or the clock."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

_SPAN = 2**27


class Purpose(IntEnum):
    """Each purpose owns a range of seeds, so training, selection and the test never share one."""

    COLLECT = 0
    SELECT = 1
    TEST = 2
    VAE = 3
    RNN = 4
    SEARCH = 5
    DREAM = 6
    RESCORE = 7
    REPORT = 8
    ROUND = 9
    FORESIGHT = 10
    FORECASTS = 11
    AGENT = 12
    JUDGE = 13


def seeds(root: int, purpose: Purpose, *position: int, count: int) -> list[int]:
    """`count` distinct seeds below 2**31; a longer list starts with the shorter one."""
    sequence = np.random.SeedSequence(root, spawn_key=(purpose, *position))
    first = int(sequence.generate_state(1)[0])
    return [purpose * _SPAN + (first + index) % _SPAN for index in range(count)]


def seed(root: int, purpose: Purpose, *position: int) -> int:
    return seeds(root, purpose, *position, count=1)[0]


def generator(root: int, purpose: Purpose, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(root, spawn_key=(purpose, *position)))


@contextmanager
def private_global_random(start: int | None = None) -> Iterator[None]:
    """Let a block use the global generators, seeded with `start`, then put their state back.

    Environments, `cma` and weight initialisers all draw from them.
    """
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state() if torch else None
    if start is not None:
        random.seed(start)
        np.random.seed(start)
        if torch:
            torch.default_generator.manual_seed(start)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)
