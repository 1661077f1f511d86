"""Work beside the caller's. torch lets go of Python's lock in each operation."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

Lanes = Callable[[str, Callable[[], Any]], Future[Any]]
"""Begins a piece of work, which follows the earlier ones in the lane of that name. Its result must
not depend on when it runs."""


def at_once(lane: str, work: Callable[[], Any]) -> Future[Any]:
    done: Future[Any] = Future()
    done.set_result(work())
    return done


@contextmanager
def threads_as_lanes(wanted: bool) -> Iterator[Lanes]:
    """Each operation in them has as many threads as the caller's."""
    start = partial(torch.set_num_threads, torch.get_num_threads())
    with ExitStack() as stack:
        threads: dict[str, Executor] = defaultdict(
            lambda: stack.enter_context(ThreadPoolExecutor(1, initializer=start))
        )
        yield (lambda lane, work: threads[lane].submit(work)) if wanted else at_once
