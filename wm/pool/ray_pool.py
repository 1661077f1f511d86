"""The pool on Ray. A task whose node is lost goes back into the queue for any other worker."""

import logging
import pickle
import queue
import threading
import weakref
from contextlib import ExitStack, suppress
from typing import Any

import ray
from ray.exceptions import RayError

from wm.errors import RunFailed, WmError
from wm.pool.base import ATTEMPTS, Shared
from wm.pool.queued import QueuedPool, Task
from wm.pool.ray_actor import Surroundings, WorkerActor

log = logging.getLogger(__name__)

_INSPECTION_SECONDS = 0.5
_CLOSING_SECONDS = 5


class RayPool(QueuedPool):
    def __init__(self, size: int, around: Surroundings, connection: ExitStack) -> None:
        """`connection` is closed with the pool."""
        self._around, self._connection = around, connection
        self._actor_class: Any = ray.remote(num_cpus=1)(WorkerActor)
        self._actors: dict[int, Any] = {}
        self._ready: set[int] = set()
        self._busy: set[int] = set()
        self._cause = "the cluster has no free CPU"
        self._recipes: weakref.WeakKeyDictionary[Shared, Any] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        super().__init__(size)

    def _await(self, answer: Any) -> Any:
        while not ray.wait([answer], timeout=_INSPECTION_SECONDS)[0]:
            if self._closed.is_set():
                raise RunFailed("the workers were stopped")
        return ray.get(answer)

    def _feed(self, index: int) -> None:
        """A thread takes tasks only while it has an actor, for which it may wait for ever."""
        while not self._closed.is_set():
            try:
                self._actors[index] = actor = self._actor_class.remote(self._around)
                self._await(actor.ready.remote())
                self._ready.add(index)
                self._serve(index, actor)
            except (RayError, RunFailed) as error:
                self._ready.discard(index)
                self._busy.discard(index)
                self._cause = str(error).strip()
                self._closed.wait(_INSPECTION_SECONDS)

    def _serve(self, index: int, actor: Any) -> None:
        loaded: dict[str, str] = {}
        while task := self._next(index):
            self._busy.add(index)
            try:
                task.future.set_result(self._call(actor, task, loaded))
            except RayError as error:
                self._hand_back(task, error)
                ray.kill(actor)
                raise
            except Exception as error:
                self._fail(task, error)
            if not self._closed.is_set():
                self._busy.discard(index)

    def _call(self, actor: Any, task: Task, loaded: dict[str, str]) -> Any:
        states = {place: arg for place, arg in enumerate(task.args) if isinstance(arg, Shared)}
        for state in states.values():
            if loaded.get(state.slot) != state.identity:
                self._await(actor.load.remote(state.slot, self._stored(state)))
                loaded[state.slot] = state.identity
        args = [None if place in states else arg for place, arg in enumerate(task.args)]
        packed = pickle.dumps((task.function, args, list(states)))
        answer, notes = self._await(actor.run.remote(packed, [s.slot for s in states.values()]))
        for note in notes:
            log.warning("%s", note)
        if isinstance(answer, WmError):
            raise answer
        return pickle.loads(answer)

    def _stored(self, state: Shared) -> Any:
        """A recipe enters Ray's object store once, and each node fetches it from there."""
        with self._lock:
            if state not in self._recipes:
                self._recipes[state] = ray.put(pickle.dumps(state.recipe))
            return self._recipes[state]

    def _hand_back(self, task: Task, error: RayError) -> None:
        # Every worker of a lost node may take the task once before it learns of the loss.
        task.lost += 1
        if task.lost >= self.size + ATTEMPTS:
            return self._fail(task, RunFailed(f"A task lost {task.lost} Ray workers: {error}"))
        if not self._closed.is_set():
            log.warning("A Ray worker or its node was lost; its task is redone")
        self._offer(task)

    def _watch(self) -> None:
        deserted = 0.0
        while not self._closed.wait(_INSPECTION_SECONDS):
            deserted = 0 if self._ready else deserted + _INSPECTION_SECONDS
            if deserted > self._around.timeout:
                failure = f"Ray has had no worker for {self._around.timeout:g} s (worker_timeout)"
                with suppress(queue.Empty):
                    while True:
                        self._fail(self._tasks.get_nowait(), RunFailed(f"{failure}: {self._cause}"))

    def close(self) -> None:
        self._closed.set()
        self._dismiss()
        with self._connection:
            for thread in self._threads:
                thread.join(_CLOSING_SECONDS)
            with suppress(RayError):
                idle = [self._actors[index].close.remote() for index in self._ready - self._busy]
                ray.wait(idle, num_returns=len(idle), timeout=_CLOSING_SECONDS)
                for actor in self._actors.values():
                    ray.kill(actor)
