"""What the pools with worker processes share: one queue of tasks, and a thread for each."""

import itertools
import queue
import threading
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from wm.pool.base import Pool, T, wait_for_any

_LEAVE, _AHEAD, _BEHIND = range(3)


@dataclass(order=True)
class Task:
    place: tuple[int, int]
    function: Callable[..., Any] = field(compare=False)
    args: tuple[Any, ...] = field(compare=False)
    future: "Future[Any]" = field(compare=False, default_factory=Future)
    lost: int = field(compare=False, default=0)
    """How often the machine that ran it has gone."""


class QueuedPool(Pool):
    def __init__(self, size: int) -> None:
        self.size = size
        self._tasks: queue.PriorityQueue[Task] = queue.PriorityQueue()
        self._idle: dict[int, queue.SimpleQueue[Task]] = {}
        """Where each thread that has no task waits for one, by its index."""
        self._handing = threading.Lock()
        self._numbers = itertools.count()
        self._closed = threading.Event()
        self._failure: Future[Any] = Future()
        jobs: list[Any] = [self._watch, *(partial(self._feed, index) for index in range(size))]
        self._threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    @abstractmethod
    def _feed(self, index: int) -> None:
        """Run the tasks that `_next` gives."""

    @abstractmethod
    def _watch(self) -> None:
        """Look after the workers until the pool is closed."""

    def _put(self, rank: int, function: Callable[..., T], args: tuple[Any, ...]) -> "Future[T]":
        task = Task((rank, next(self._numbers)), function, args)
        self._offer(task)
        return task.future

    def _offer(self, task: Task) -> None:
        """The first idle worker gets it. In turns, each would load torch and the environment."""
        with self._handing:
            (self._idle.pop(min(self._idle)) if self._idle else self._tasks).put(task)

    def submit(self, function: Callable[..., T], *args: Any) -> "Future[T]":
        return self._put(_AHEAD, function, args)

    def submit_behind(self, function: Callable[..., T], *args: Any) -> "Future[T]":
        return self._put(_BEHIND, function, args)

    def result(self, future: "Future[T]") -> T:
        """Wait for a task, but raise as soon as any task has failed for good."""
        wait_for_any(future, self._failure)
        return (future if future.done() else self._failure).result()

    def _next(self, index: int) -> Task | None:
        own: queue.SimpleQueue[Task] = queue.SimpleQueue()
        with self._handing:
            try:
                own.put(self._tasks.get_nowait())
            except queue.Empty:
                self._idle[index] = own
        task = own.get()
        return None if task.place[0] == _LEAVE else task

    def _fail(self, task: Task, error: Exception) -> None:
        task.future.set_exception(error)
        with suppress(InvalidStateError):
            self._failure.set_exception(error)

    def _dismiss(self) -> None:
        for _ in range(self.size):
            self._put(_LEAVE, int, ())
