"""Threads that keep the actors' and the evaluator's tasks going while the learner trains."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from wm.pool.base import Background, Pool
from wm.pool.inline import InlinePool
from wm.run.loop.rounds import Summary


class Role:
    """Does its pieces one after another. Under `--debug`, at once and with no thread."""

    def __init__(self, pool: Pool) -> None:
        self.pool = Background(pool)
        self._thread = None if isinstance(pool, InlinePool) else ThreadPoolExecutor(1)
        self._idle_since = time.monotonic()
        self.pieces: dict[int, Future[Summary]] = {}
        self._failure: BaseException | None = None

    def start(self, number: int, work: Callable[..., Summary], *args: Any) -> None:
        if self._thread:
            self.pieces[number] = self._thread.submit(self._timed, work, *args)
        else:
            self.pieces[number] = Future()
            self.pieces[number].set_result(self._timed(work, *args))

    def _timed(self, work: Callable[..., Summary], *args: Any) -> Summary:
        waited = time.monotonic() - self._idle_since
        try:
            summary = work(*args)
        except BaseException as error:
            self._failure = self._failure or error
            raise
        self._idle_since = time.monotonic()
        return summary | {"waited": waited}

    def raise_failure(self) -> None:
        """Each gradient step asks, so this must not go through the pieces."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self.pool.close()
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
