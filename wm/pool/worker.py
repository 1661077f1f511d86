"""One spawned worker: the loop that runs in it, and the parent's handle on it."""

import copy
import faulthandler
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from wm.errors import explained
from wm.pool import heartbeat
from wm.pool.base import WORKER_INDEX, Shared, WorkerState
from wm.pool.reaper import end_marked
from wm.pool.scratch import OWNERS_FOLDER, Scratch, marked

_CONTEXT: Any = multiprocessing.get_context("spawn")
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_LOADING_SECONDS = 120.0


class TaskFailed(Exception):
    """One attempt at a task failed; the message says how."""


@contextmanager
def _holding_back(name: str) -> Iterator[None]:
    """A process started in this block does not see that signal until it unblocks it."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[name]])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _leave_ctrl_c_to_parent() -> None:
    """A terminal sends it to every process, but the parent ends its workers itself."""
    signal.signal(signal.SIGINT, lambda *_: None)
    if sys.platform != "win32":
        os.setsid()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _serve(parameters: Any, results: Any, counters: Any, folder: Path) -> None:
    _leave_ctrl_c_to_parent()
    gc.set_threshold(20_000)  # With the last line: a quicker import of torch, and a quicker exit.
    os.chdir(folder)
    os.dup2(2, 1)  # Standard output is kept for results.
    faulthandler.enable()
    heartbeat.attach(counters)
    counters[heartbeat.EXTENDED] = 0
    state = WorkerState()
    while (message := parameters.get()) is not None:
        try:
            with heartbeat.extended_timeout():
                function, args = pickle.loads(message)
            answer = pickle.dumps(("done", state.run(function, args)))
        except BaseException as error:
            if failure := explained(error):
                answer = pickle.dumps(("refused", failure))
            else:
                answer = pickle.dumps(("raised", traceback.format_exc()))
                state.clear()
        results.put(answer)
    state.clear()
    gc.freeze()


class Worker:
    """Each worker has its own queues: one killed while it held a shared lock would block all."""

    def __init__(self, scratch: Scratch, index: int) -> None:
        # The first queue starts Python's resource tracker, which a closing terminal would kill.
        with _holding_back("SIGHUP"):
            self._parameters = _CONTEXT.Queue()
        self._parameters.cancel_join_thread()
        self._parameters._ignore_epipe = True
        self._results = _CONTEXT.SimpleQueue()
        self._counters = _CONTEXT.RawArray("q", [0, 1])
        self._mark = f"{scratch.mark}-{uuid.uuid4().hex}"
        self._built: dict[str, str] = {}
        self._beats, self._silence = 0, 0.0
        self._verdict = ""
        self.busy = self.ended = False
        ends = (self._parameters, self._results, self._counters)
        self._process = _CONTEXT.Process(target=_serve, args=(*ends, scratch.folder()))
        variables = _ONE_THREAD | {"PYGAME_HIDE_SUPPORT_PROMPT": "1", WORKER_INDEX: str(index)}
        variables[OWNERS_FOLDER] = str(scratch.root)
        with marked(self._mark, **variables), _holding_back("SIGINT"):
            self._process.start()
        # With the worker's ends closed here, its death ends every read and write at once.
        self._results._writer.close()
        self._parameters._reader.close()

    def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        self._parameters.put(pickle.dumps((function, [self._lighten(arg) for arg in args])))
        self._silence, self.busy = 0.0, True
        try:
            outcome, value = pickle.loads(self._answer())
        except (EOFError, OSError):
            self._process.join(1)
            cause = self._verdict or self._cause_of_death()
            self.kill()
            raise TaskFailed(cause) from None
        finally:
            self.busy = False
        if outcome == "done":
            return value
        self._built.clear()
        raise value if outcome == "refused" else TaskFailed(f"raised an error:\n{value.rstrip()}")

    def _answer(self) -> bytes:
        """On Windows, the pipe of a worker that dies as it starts stays open in this process."""
        if self._results._reader not in wait([self._results._reader, self._process.sentinel]):
            raise EOFError
        return self._results.get()

    def _lighten(self, arg: Any) -> Any:
        """Leave out the recipe of state that this worker has built."""
        if isinstance(arg, Shared):
            if self._built.get(arg.slot) == arg.identity:
                arg = copy.copy(arg)
                arg.recipe = None
            self._built[arg.slot] = arg.identity
        return arg

    def _cause_of_death(self) -> str:
        code = self._process.exitcode
        if code is not None and code < 0:
            hint = " (is memory short?)" if -code == 9 else ""
            return f"was killed by {signal.Signals(-code).name}{hint}"
        cause = f"died with exit status {code}"
        if self._counters[heartbeat.BEATS] == 0:
            cause += " as it started; a script must call wm under `if __name__ == '__main__':`"
        return cause

    def inspect(self, elapsed: float, timeout: float) -> None:
        """End a worker that has been silent for too long, and what a dead one left running.

        Silence is summed over inspections, so a suspended machine does not count as stuck.
        """
        if not self.busy:
            return
        beats = self._counters[heartbeat.BEATS]
        self._silence = self._silence + elapsed if beats == self._beats else 0.0
        self._beats = beats
        if self._counters[heartbeat.EXTENDED]:
            timeout = max(timeout, _LOADING_SECONDS)
        if self._silence > timeout:
            self._verdict = f"was stuck for {timeout:g} s (worker_timeout)"
        if self._verdict or not self._process.is_alive():
            self.kill()

    def interrupt(self) -> None:
        if self.busy and not self.ended and self._process.pid:
            with suppress(OSError):
                os.kill(self._process.pid, signal.SIGINT)

    def ask_to_leave(self) -> None:
        if self.busy:
            self.kill()
        elif not self.ended:
            self._parameters.put(None)

    def kill(self, grace: float = 0.0) -> None:
        self._process.join(grace)
        end_marked(self._mark)
        if not self.ended and hasattr(os, "killpg"):
            with suppress(OSError):
                os.killpg(self._process.pid or 0, signal.SIGKILL)
        self.ended = True
        self._process.kill()
        self._process.join(5)

    def release(self) -> None:
        """The queue's thread would else free its locks as Python exits, and be cut off midway."""
        self._parameters.close()
        if self._parameters._thread:
            self._parameters._thread.join(1)
