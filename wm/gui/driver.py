"""Runs inside the application's process: builds the window, then clicks and reports.

A slot that opens a blocking dialog does not return until a later click closes the dialog. So
nothing here waits for a click to return: each stage is an event-loop callback of its own,
which runs once whichever loop is innermost has gone idle.
"""

import atexit
import faulthandler
import importlib
import importlib.util
import operator
import os
import random
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtCore import QAbstractAnimation, QAbstractEventDispatcher, QPoint, QSize, Qt, QTimer
from PySide6.QtGui import QFontMetrics, QImage
from PySide6.QtWidgets import QApplication, QWidget
from shiboken6 import isValid

from wm.errors import BadInput
from wm.gui import wire
from wm.gui.desktop import Desktop
from wm.gui.file_dialogs import FileDialogFence
from wm.gui.mouse import DOUBLE_CLICK_MS, Mouse
from wm.gui.targets import click_targets
from wm.gui.tracing import LineTracer

# Turns of the event loop before a screenshot: deferred layouts and paints follow each other.
_SETTLE_TURNS = 3
# One animation's end can start the next, possibly for ever.
_ANIMATION_ROUNDS = 5


def preload() -> None:
    """Build the Qt classes that PySide6 would otherwise build on first use, in every episode."""
    for namespace in (QtCore, QtGui, QtWidgets, Qt):
        for name in dir(namespace):
            getattr(namespace, name, None)


def run(link: socket.socket, tracer: LineTracer, factory: str, size: list[int] | None) -> NoReturn:
    faulthandler.enable(2)
    random.seed(0)
    np.random.seed(0)
    fence = FileDialogFence()
    try:
        window = _build_window(factory)
    except BadInput as error:
        wire.send(link, {"error": str(error)})
        os._exit(0)
    if size:
        window.resize(size[1], size[0])
    window.move(0, 0)
    window.show()
    desktop = Desktop(window, QSize(size[1], size[0]) if size else window.size())
    _Driver(link, tracer, desktop, fence).run()


def _build_window(factory: str) -> QWidget:
    source, _, name = factory.rpartition(":")
    sys.argv = [source]
    try:
        create = operator.attrgetter(name)(_import(source))
    except (Exception, SystemExit) as error:
        raise BadInput(f"factory '{factory}' cannot be imported: {_summary(error)}") from None

    if QApplication.instance() is None:
        QApplication(sys.argv)
    if not QFontMetrics(QApplication.font()).inFontUcs4(ord("A")):
        advice = "On Debian or Ubuntu, run: apt-get install fonts-dejavu-core"
        raise BadInput(f"Qt finds no fonts, so text would show as boxes. {advice}")
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    QApplication.setCursorFlashTime(0)
    QApplication.setEffectEnabled(Qt.UIEffect.UI_General, False)
    QApplication.setDoubleClickInterval(DOUBLE_CLICK_MS)

    try:
        window = create()
    except (Exception, SystemExit) as error:
        raise BadInput(f"factory '{factory}' raised {_summary(error)}") from None
    if not isinstance(window, QWidget):
        raise BadInput(f"factory '{factory}' returned {type(window).__name__}, not a QWidget")
    return window.window()


def _import(source: str) -> Any:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source)
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _summary(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    frames = [frame for frame in _application_frames(error) if "importlib" not in frame.filename]
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text


def _application_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]


def _running_animations(windows: list[QWidget]) -> list[QAbstractAnimation]:
    every = (each for window in windows for each in window.findChildren(QAbstractAnimation))
    return [a for a in every if a.state() == QAbstractAnimation.State.Running and a.group() is None]


def _skip(animations: list[QAbstractAnimation]) -> None:
    """Jump to the end of each animation. Endless ones are held at their start."""
    for animation in filter(isValid, animations):
        duration = animation.totalDuration()
        if duration < 0:
            animation.pause()
        animation.setCurrentTime(max(0, duration))


class _Driver:
    def __init__(
        self, link: socket.socket, tracer: LineTracer, desktop: Desktop, fence: FileDialogFence
    ) -> None:
        self._link, self._tracer, self._desktop, self._fence = link, tracer, desktop, fence
        self._mouse = Mouse(desktop)
        self._shown = QImage()
        self._exception: wire.Message | None = None
        self._next_stage: Callable[[], None] | None = None
        self._turns_left = 0

    def run(self) -> NoReturn:
        atexit.register(self._quit)  # PySide6 answers sys.exit() in a slot by exiting Python
        self._catch_exceptions()
        QAbstractEventDispatcher.instance().aboutToBlock.connect(self._idle)
        self._when_idle(self._settle, _SETTLE_TURNS)
        self._guarded(QApplication.exec)
        self._quit()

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
            QTimer.singleShot(0, stage)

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
        """Answer the last click, then hold the application still until the next."""
        image = self._guarded(self._desktop.screenshot)
        if image is None or image == self._shown:
            self._report({})
        else:
            self._shown = image
            rgb = image.convertToFormat(QImage.Format.Format_RGB888)
            self._report({"size": [rgb.height(), rgb.width()]}, memoryview(rgb.constBits()))
        try:
            while "click" not in (request := wire.receive(self._link)[0]):
                targets = self._guarded(lambda: click_targets(self._desktop))
                wire.send(self._link, {"targets": targets or []})
        except ConnectionError:
            os._exit(0)
        self._catch_exceptions()
        self._when_idle(self._release, 1)
        self._guarded(lambda: self._mouse.press(QPoint(*request["click"])))

    def _release(self) -> None:
        self._when_idle(self._settle, _SETTLE_TURNS)
        self._guarded(self._mouse.release)

    def _report(self, message: wire.Message, pixels: bytes | memoryview = b"") -> None:
        message |= {"lines": self._tracer.new_lines(), "exception": self._exception}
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
        except SystemExit:
            self._quit()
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
        frames = _application_frames(error)
        report = traceback.TracebackException.from_exception(error)
        report.stack = traceback.StackSummary.from_list(frames)
        self._exception = {
            "type": kind.__name__,
            "traceback": "".join(report.format()),
            "frames": [[frame.filename, frame.lineno or 0, frame.name] for frame in frames],
        }
