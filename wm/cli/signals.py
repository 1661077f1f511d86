"""Ctrl-C, SIGTERM and SIGHUP end a command with one line, at whatever moment they come.

A signal becomes a `KeyboardInterrupt`, so that workers and dashboards are closed in order. That
exception can get lost, in a finaliser or a library's bare `except`, so it is raised again until the
command has ended. It is never raised in an import, where it can crash a C extension.
"""

import _thread
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_REMINDER_SECONDS = 0.1
PATIENCE_SECONDS = 20.0
"""After these, the process ends without closing anything. A run survives that as it does a kill."""

received: list[int] = []


def _importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def _leaving() -> bool:
    """Whether this is a `finally` or an `__exit__` on the way out of an interruption."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt | GeneratorExit):
        error = error.__context__
    return error is not None


def _farewell() -> int:
    with suppress(OSError):  # After SIGHUP there is no terminal.
        os.write(2, b"\nInterrupted. The same command goes on from the last checkpoint.\n")
    return 128 + (received[0] if received else signal.SIGINT)


def _insist(number: int) -> None:
    for _ in range(round(PATIENCE_SECONDS / _REMINDER_SECONDS)):
        time.sleep(_REMINDER_SECONDS)
        _thread.interrupt_main(signal.Signals(number))
    os._exit(_farewell())


def _interrupt(number: int, frame: FrameType | None) -> None:
    if not received:
        received.append(number)
        if _importing(frame) and not _thread._count():
            os._exit(_farewell())  # Workers and dashboards have threads, so none is open.
        # `threading` takes locks, which the interrupted code may hold.
        _thread.start_new_thread(_insist, (number,))
    if not (_importing(frame) or _leaving()):
        raise KeyboardInterrupt


def _unless_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
    if not received:
        sys.__unraisablehook__(unraisable)


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """After a signal in this block, exit with 128 plus its number, however the block ends."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    sys.unraisablehook, interrupted = _unless_interrupted, False
    try:
        try:
            for number in numbers:
                signal.signal(number, _interrupt)
            yield
        finally:
            for number in numbers:  # Python's shutdown would print a traceback for an exception.
                signal.signal(number, signal.SIG_IGN if received else signal.SIG_DFL)
    except BaseException as error:
        # A library may replace the interruption by an error of its own.
        if not (interrupted := bool(received) or isinstance(error, KeyboardInterrupt)):
            raise
    if interrupted or received:
        sys.exit(_farewell())
