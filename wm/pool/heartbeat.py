"""How a task shows that it is slow, not stuck. Outside a worker these calls do nothing."""

from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager

BEATS, EXTENDED = 0, 1

_counters: MutableSequence[int] = [0, 0]


def attach(counters: MutableSequence[int]) -> None:
    """Count in memory that the supervising process can read."""
    global _counters
    _counters = counters


def beat() -> None:
    """Call after each step of a task."""
    _counters[BEATS] += 1


@contextmanager
def extended_timeout() -> Iterator[None]:
    """Mark imports and other one-off loading, which may take longer than a step."""
    _counters[EXTENDED] += 1
    try:
        yield
    finally:
        beat()
        _counters[EXTENDED] -= 1
