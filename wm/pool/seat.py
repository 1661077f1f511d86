"""Which of a pool's spawned workers this process is."""

import os

SEAT = "WM_SEAT"


def seat() -> int:
    """Counted from 0. A worker's replacement has its seat, and any other process has seat 0."""
    return int(os.environ.get(SEAT, 0))
