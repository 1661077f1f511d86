"""Supervised spawn-context workers. One thread feeds each worker and replaces it when it fails."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from wm.errors import RunFailed
from wm.pool.base import ATTEMPTS, Pool, T
from wm.pool.queued import QueuedPool
from wm.pool.scratch import Scratch
from wm.pool.worker import TaskFailed, Worker

log = logging.getLogger(__name__)

_INSPECTION_SECONDS = 0.25
_MOST_BY_DEFAULT = 16


def worker_count(setting: int | str) -> int:
    if isinstance(setting, int):
        return setting
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_BY_DEFAULT)


class SpawnPool(QueuedPool):
    """Workers start when their first task arrives."""

    def __init__(self, size: int, timeout: float) -> None:
        self._timeout = timeout
        self._scratch = Scratch()
        self._workers: dict[int, Worker] = {}
        self._starting = threading.Lock()
        self._for_gpus: SpawnPool | None = None
        super().__init__(size)

    def for_gpus(self, count: int) -> Pool:
        self._for_gpus = self._for_gpus or SpawnPool(count, self._timeout)
        return self._for_gpus

    def _feed(self, index: int) -> None:
        while task := self._next(index):
            try:
                task.future.set_result(self._attempt(index, task.function, task.args))
            except Exception as error:
                self._fail(task, error)

    def _attempt(self, index: int, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        for attempt in range(1, ATTEMPTS + 1):
            with self._starting:
                if self._closed.is_set():
                    raise RunFailed("the workers were stopped")
                if index not in self._workers or self._workers[index].ended:
                    self._workers[index] = Worker(self._scratch, index)
            try:
                return self._workers[index].call(function, args)
            except TaskFailed as failure:
                cause = str(failure)
            if attempt < ATTEMPTS and not self._closed.is_set():
                lines = cause.splitlines()
                log.warning("A worker %s; its task is redone", " ".join(lines[:1] + lines[1:][-1:]))
        raise RunFailed(f"A task failed {ATTEMPTS} times. The last time, its worker {cause}")

    def _watch(self) -> None:
        while not self._closed.wait(_INSPECTION_SECONDS):
            for worker in list(self._workers.values()):
                worker.inspect(_INSPECTION_SECONDS, self._timeout)

    def interrupt(self, seconds: float) -> None:
        with self._starting:
            self._closed.set()
        for worker in self._workers.values():
            worker.interrupt()
        end = time.monotonic() + seconds
        while time.monotonic() < end and any(worker.busy for worker in self._workers.values()):
            time.sleep(0.02)

    def close(self) -> None:
        with self._starting:
            self._closed.set()
        try:
            self._dismiss()
            for worker in self._workers.values():
                worker.ask_to_leave()
            for worker in self._workers.values():
                worker.kill(grace=3)
            for thread in self._threads:
                thread.join(5)
            for worker in self._workers.values():
                worker.release()
        finally:
            self._scratch.close()
            self._workers.clear()
            if self._for_gpus:
                self._for_gpus.close()
