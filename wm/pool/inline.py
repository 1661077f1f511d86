"""The pool of `--debug`: the same tasks, in the caller's process."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import chdir, contextmanager, redirect_stdout
from typing import Any

from wm.pool.base import Pool, T, WorkerState
from wm.pool.scratch import Scratch, marked


class InlinePool(Pool):
    size = 1

    def __init__(self) -> None:
        self._state = WorkerState()
        self._scratch = Scratch()
        self._folder = self._scratch.folder()

    @contextmanager
    def _like_a_worker(self) -> Iterator[None]:
        from wm.compute.devices import using_threads  # With torch, which a check of logs spares.

        one = using_threads(1)
        # A debugger at a terminal needs standard output; anywhere else it is kept for results.
        output = sys.stdout if sys.stdout.isatty() else sys.stderr
        with chdir(self._folder), marked(self._scratch.mark), redirect_stdout(output), one:
            yield

    def submit(self, function: Callable[..., T], *args: Any) -> "Future[T]":
        future: Future[T] = Future()
        with self._like_a_worker():
            future.set_result(self._state.run(function, args))
        return future

    def close(self) -> None:
        try:
            with self._like_a_worker():
                self._state.clear()
        finally:
            self._scratch.close()
