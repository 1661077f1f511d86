"""A Ray actor that holds one supervised worker, so that tasks run as they do without Ray.

Tasks, state and results pass through it as bytes: it never imports what they need.
"""

import io
import logging
import os
import pickle
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wm.errors import WmError
from wm.pool.base import Shared
from wm.pool.scratch import Scratch
from wm.pool.spawn import SpawnPool
from wm.progress import Warnings


@dataclass(frozen=True)
class Surroundings:
    """What a node takes over from the machine that runs the command, as far as it has it."""

    timeout: float
    directory: str
    module_paths: list[str]
    sources: bytes
    """A zip of the user's environment module."""
    home: dict[str, str | None]
    """The variables that name the user's home, where Ray was started with another."""


def _build(recipe: bytes) -> Any:
    build, args = pickle.loads(recipe)
    return build(*args)


def _run(task: bytes, *states: Any) -> bytes:
    function, args, places = pickle.loads(task)
    for place, state in zip(places, states, strict=True):
        args[place] = state
    return pickle.dumps(function(*args))


class WorkerActor:
    def __init__(self, around: Surroundings) -> None:
        with suppress(OSError):
            os.chdir(around.directory)
        for name, value in around.home.items():
            os.environ.pop(name, None)
            os.environ.update({name: value} if value else {})
        self._scratch = Scratch()
        shipped = self._scratch.empty_folder()
        zipfile.ZipFile(io.BytesIO(around.sources)).extractall(shipped)
        sys.path[:0] = [str(shipped)]
        sys.path += [p for p in around.module_paths if p not in sys.path and Path(p).exists()]
        self._pool, self._notes = SpawnPool(1, around.timeout), Warnings()
        self._states: dict[str, Shared] = {}
        logging.getLogger("wm").addHandler(self._notes)

    def load(self, slot: str, recipe: bytes) -> None:
        self._states[slot] = Shared(slot, _build, recipe)

    def run(self, task: bytes, slots: list[str]) -> tuple[bytes | WmError, list[str]]:
        """The result or the failure, and the warnings on the way."""
        self._notes.messages = []
        future = self._pool.submit(_run, task, *(self._states[slot] for slot in slots))
        try:
            return future.result(), self._notes.messages
        except WmError as error:
            return error, self._notes.messages

    def ready(self) -> None:
        """Answers once the actor has a CPU and has started."""

    def close(self) -> None:
        self._pool.close()
        self._scratch.close()
