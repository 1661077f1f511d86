"""What every pool offers, and how a task meets its shared state."""

import os
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from typing import Any, Self, TypeVar

from wm.pool.heartbeat import extended_timeout

T = TypeVar("T")

ATTEMPTS = 3
WORKER_INDEX = "WM_WORKER_INDEX"
_AWAKE_SECONDS = 0.1


def worker_index() -> int:
    """Counted from 0. A worker's replacement has its index, and any other process has 0."""
    return int(os.environ.get(WORKER_INDEX, 0))


def wait_for_any(*futures: "Future[Any]") -> None:
    """In short waits: on Windows, Ctrl-C does not end one."""
    while not wait(futures, _AWAKE_SECONDS, FIRST_COMPLETED).done:
        pass


class Shared:
    """A recipe for state that travels to a worker once and is built there once.

    Pass it as an argument of a task; the task receives `build(*args)`. A worker keeps one state
    for each `slot`, and closes the one that a newer recipe replaces.
    """

    def __init__(self, slot: str, build: Callable[..., Any], *args: Any) -> None:
        self.slot = slot
        self.identity = uuid.uuid4().hex
        self.recipe: tuple[Callable[..., Any], tuple[Any, ...]] | None = (build, args)


class WorkerState:
    """One worker's built state."""

    def __init__(self) -> None:
        self._built: dict[str, tuple[str, Any]] = {}

    def run(self, function: Callable[..., T], args: Iterable[Any]) -> T:
        return function(*[self._get(arg) if isinstance(arg, Shared) else arg for arg in args])

    def _get(self, shared: Shared) -> Any:
        if self._built.get(shared.slot, ("",))[0] != shared.identity:
            self._drop(shared.slot)
            assert shared.recipe, "a recipe is left out only for a worker that has built it"
            build, args = shared.recipe
            with extended_timeout():
                self._built[shared.slot] = (shared.identity, build(*args))
        return self._built[shared.slot][1]

    def _drop(self, slot: str) -> None:
        _, state = self._built.pop(slot, ("", None))
        if hasattr(state, "close"):
            # The state may be an environment that has just failed; that cause is the one to report.
            with suppress(Exception):
                state.close()

    def clear(self) -> None:
        for slot in list(self._built):
            self._drop(slot)


class Pool(ABC):
    """Tasks are pure functions of their arguments, so any worker may run one, or run it again."""

    size: int

    @abstractmethod
    def submit(self, function: Callable[..., T], *args: Any) -> "Future[T]": ...

    @abstractmethod
    def close(self) -> None: ...

    def submit_behind(self, function: Callable[..., T], *args: Any) -> "Future[T]":
        """A task that lets all those of `submit` go first."""
        return self.submit(function, *args)

    def interrupt(self, seconds: float) -> None:  # noqa: B027
        """Before `close`: give tasks that listen for SIGINT so long to end in order."""

    def for_gpus(self, count: int) -> "Pool":
        """A worker for each GPU, apart from this pool's own, and closed with it.

        Each process that touches a GPU holds hundreds of megabytes of its memory.
        """
        return self

    def result(self, future: "Future[T]") -> T:
        """Wait for a task."""
        return future.result()

    def map(self, function: Callable[..., T], tasks: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """Results in the order of the tasks, of which a bounded number is in flight."""
        pending: deque[Future[T]] = deque()
        for args in tasks:
            pending.append(self.submit(function, *args))
            while pending and (pending[0].done() or len(pending) >= 4 * self.size):
                yield self.result(pending.popleft())
        while pending:
            yield self.result(pending.popleft())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Background(Pool):
    """A pool as a side thread sees it: its tasks give way, and `close` ends its waiting."""

    def __init__(self, pool: Pool) -> None:
        self.size, self._pool = pool.size, pool
        self._closed: Future[Any] = Future()

    def submit(self, function: Callable[..., T], *args: Any) -> "Future[T]":
        return self._pool.submit_behind(function, *args)

    def result(self, future: "Future[T]") -> T:
        wait_for_any(future, self._closed)
        if self._closed.done():
            raise CancelledError
        return future.result()

    def close(self) -> None:
        self._closed.set_result(None)
