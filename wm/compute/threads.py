"""Work beside the caller's. torch lets go of Python's lock in each operation."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch

Start = Callable[[Callable[[], None]], Future[None]]
"""Begins a piece of work. Its result must not depend on when it runs."""


def at_once(work: Callable[[], None]) -> Future[None]:
    work()
    done: Future[None] = Future()
    done.set_result(None)
    return done


@contextmanager
def second_thread(wanted: bool) -> Iterator[Start]:
    """Each operation in it has as many threads as the caller's."""
    settings = (torch.get_num_threads(),)
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=settings) as thread:
        yield thread.submit if wanted else at_once
