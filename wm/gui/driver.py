"""Runs inside the application's process: starts it, then makes gestures and reports.

A slot that opens a blocking dialog does not return until a later click closes the dialog. So
nothing here waits for a click to return: each stage is an event-loop callback of its own,
which runs once whichever loop is innermost has gone idle.
"""

import atexit
import faulthandler
import os
import random
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from wm.errors import BadInput
from wm.gui import data_files, startup, wire
from wm.gui.access import Access
from wm.gui.controls import read_screen
from wm.gui.desktop import Desktop
from wm.gui.file_dialogs import FileDialogFence, leave_sample_files
from wm.gui.gestures import Motion, motions
from wm.gui.qt import QApplication, Qt, QtCore, QtGui, QWidget, is_valid
from wm.gui.targets import click_targets
from wm.gui.tracing import LineTracer

QAbstractAnimation = QtCore.QAbstractAnimation
QAbstractEventDispatcher = QtCore.QAbstractEventDispatcher

# Turns of the event loop before a screenshot: deferred layouts and paints follow each other.
_SETTLE_TURNS = 3
# One animation's end can start the next, possibly for ever.
_ANIMATION_ROUNDS = 5
_FIRST_WINDOW_SECONDS = 20


def run(
    link: socket.socket,
    tracer: LineTracer,
    entry: str,
    size: list[int] | None,
    program: wire.Message | None,
    access: Access,
) -> NoReturn:
    """A `program` has the `directory` that it would run in, its `data` files there, and the
    place where this process finds that directory's `modules`."""
    faulthandler.enable(2)
    random.seed(0)
    np.random.seed(0)
    fence = FileDialogFence()
    if program and size:
        desktop = Desktop(None, QtCore.QSize(size[1], size[0]))
        leave_sample_files()
        data_files.copy_here(program["data"], Path(program["directory"]), access)
        os.dup2(2, 1)  # If it does not start, what it printed may say why.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        driver = _Driver(link, tracer, desktop, fence, reads_controls=True)
        driver.run(lambda: startup.run_program(entry, Path(program["modules"]), driver.attach))
    try:
        window = startup.build_window(entry)
    except BadInput as error:
        _refuse(link, error)
    if size:
        window.resize(size[1], size[0])
    window.move(0, 0)
    window.show()
    desktop = Desktop(window, QtCore.QSize(size[1], size[0]) if size else QWidget.size(window))
    driver = _Driver(link, tracer, desktop, fence, reads_controls=False)
    driver.attach()
    driver.run(QApplication.exec)


def _refuse(link: socket.socket, error: BadInput) -> NoReturn:
    wire.send(link, {"error": str(error)})
    os._exit(0)


def _running_animations(windows: list[QWidget]) -> list[QAbstractAnimation]:
    every = (each for window in windows for each in window.findChildren(QAbstractAnimation))
    running = (a for a in every if QAbstractAnimation.state(a) == QAbstractAnimation.State.Running)
    return [each for each in running if QAbstractAnimation.group(each) is None]


def _skip(animations: list[QAbstractAnimation]) -> None:
    """Jump to the end of each animation. Endless ones are held at their start."""
    for animation in filter(is_valid, animations):
        duration = QAbstractAnimation.totalDuration(animation)
        if duration < 0:
            QAbstractAnimation.pause(animation)
        animation.setCurrentTime(max(0, duration))


def _png(image: QtGui.QImage) -> bytes:
    buffer = QtCore.QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    return bytes(buffer.data().data())


class _Driver:
    def __init__(
        self,
        link: socket.socket,
        tracer: LineTracer,
        desktop: Desktop,
        fence: FileDialogFence,
        reads_controls: bool,
    ) -> None:
        self._link, self._tracer, self._desktop, self._fence = link, tracer, desktop, fence
        self._reads_controls = reads_controls
        self._shown = QtGui.QImage()
        self._exception: wire.Message | None = None
        self._next_stage: Callable[[], None] | None = None
        self._turns_left = 0
        self._began = time.monotonic()

    def attach(self) -> None:
        """Take over as soon as an event loop of the present QApplication goes idle."""
        QAbstractEventDispatcher.instance().aboutToBlock.connect(self._idle)
        self._when_idle(self._await_window if self._reads_controls else self._settle, _SETTLE_TURNS)

    def run(self, main: Callable[[], object]) -> NoReturn:
        atexit.register(self._quit)  # The bindings answer sys.exit() in a slot by exiting Python.
        self._catch_exceptions()
        self._guarded(main)
        self._quit()

    def _await_window(self) -> None:
        """A program may open its window from a timer, or after a splash screen."""
        kinds = set(map(QWidget.windowType, self._desktop.windows()))
        if (
            kinds - {Qt.WindowType.SplashScreen}
            or time.monotonic() > self._began + _FIRST_WINDOW_SECONDS
        ):
            self._settle()
        else:
            time.sleep(0.01)
            self._when_idle(self._await_window, _SETTLE_TURNS)

    def _when_idle(self, stage: Callable[[], None], turns: int) -> None:
        self._next_stage, self._turns_left = stage, turns

    def _idle(self) -> None:
        if self._next_stage is None:
            return
        self._turns_left -= 1
        if self._turns_left:
            QAbstractEventDispatcher.instance().wakeUp()
        else:
            stage, self._next_stage = self._next_stage, None
            QtCore.QTimer.singleShot(0, stage)

    def _settle(self, rounds: int = _ANIMATION_ROUNDS) -> None:
        if not self._desktop.layers():
            self._quit()
        moved = self._guarded(lambda: self._fence.enforce(self._desktop.windows()))
        animations = _running_animations(self._desktop.windows())
        if rounds and (moved or animations):
            self._when_idle(lambda: self._settle(rounds - 1), _SETTLE_TURNS)
            self._guarded(lambda: _skip(animations))
        else:
            self._report_and_serve()

    def _report_and_serve(self) -> None:
        """Answer the last step, then hold the application still until the next."""
        if self._reads_controls:
            self._report_controls()
        else:
            self._report_pixels()
        try:
            while "question" in (request := wire.receive(self._link)[0]):
                self._answer(request["question"])
        except ConnectionError:
            os._exit(0)
        self._catch_exceptions()
        self._perform(motions(request, self._desktop))

    def _report_controls(self) -> None:
        lines = self._tracer.take()
        screen = self._guarded(lambda: read_screen(self._desktop))
        self._tracer.take()  # Reading calls the application's item models, which earns nothing.
        found = {} if screen is None else {"screen": screen}
        wire.send(self._link, found | {"lines": lines, "exception": self._exception})

    def _report_pixels(self) -> None:
        image = self._guarded(self._desktop.screenshot)
        if image is None or image == self._shown:
            self._report({})
        else:
            self._shown = image
            rgb = image.convertToFormat(QtGui.QImage.Format.Format_RGB888)
            self._report({"size": [rgb.height(), rgb.width()]}, memoryview(rgb.constBits()))

    def _answer(self, question: str) -> None:
        desktop = self._desktop
        if question == "screenshot":
            png = self._guarded(lambda: _png(desktop.screenshot().copy(desktop.extent())))
            wire.send(self._link, {}, png or b"")
        else:
            wire.send(self._link, {"targets": self._guarded(lambda: click_targets(desktop)) or []})

    def _perform(self, remaining: list[Motion]) -> None:
        """Any motion may block in a dialog, so the next is booked before it is made."""
        if len(remaining) > 1:
            self._when_idle(lambda: self._perform(remaining[1:]), 1)
        else:
            self._when_idle(self._settle, _SETTLE_TURNS)
        self._guarded(remaining[0])

    def _report(self, message: wire.Message, pixels: bytes | memoryview = b"") -> None:
        message |= {"lines": self._tracer.take(), "exception": self._exception}
        wire.send(self._link, message, pixels)

    def _quit(self) -> NoReturn:
        try:
            self._report({"quit": True})
        finally:
            os._exit(0)

    def _guarded(self, call: Callable[[], Any]) -> Any:
        """PySide6 raises an exception from an overridden event handler in the nearest caller."""
        try:
            return call()
        except SystemExit as leaving:
            if not isinstance(leaving.code, int | None):
                os.write(2, f"{leaving.code}\n".encode(errors="backslashreplace"))
            self._quit()
        except BadInput as error:
            _refuse(self._link, error)
        except BaseException as error:
            self._record(type(error), error, None)
            return None

    def _catch_exceptions(self) -> None:
        """Take the hooks, again at each click, since an application's own would hide crashes."""
        sys.excepthook = self._record
        threading.excepthook = lambda args: self._record(args.exc_type, args.exc_value, None)

    def _record(self, kind: type[BaseException], error: BaseException | None, _: object) -> None:
        if self._exception is not None or error is None or kind is SystemExit:
            return
        frames = startup.application_frames(error)
        report = traceback.TracebackException.from_exception(error)
        report.stack = traceback.StackSummary.from_list(frames)
        self._exception = {
            "type": kind.__name__,
            "traceback": "".join(report.format()),
            "frames": [[frame.filename, frame.lineno or 0, frame.name] for frame in frames],
        }
