"""The mouse on the picture, delivered to a window as a window system would deliver it."""

from typing import Any

from wm.gui.desktop import Desktop
from wm.gui.qt import QApplication, QPoint, Qt, QtCore, QTest, QtGui, QWidget, is_valid

# Item views and combo boxes change their behaviour one double-click interval after a click.
# With an interval this long, the pace of the clicks makes no difference.
DOUBLE_CLICK_MS = 600_000

_NO_KEYS = Qt.KeyboardModifier.NoModifier
_APPROACH = 20
_NOTCH = 120


class Mouse:
    """One gesture with one button. It stays with the window where it began."""

    def __init__(
        self, desktop: Desktop, button: Qt.MouseButton = Qt.MouseButton.LeftButton
    ) -> None:
        self._desktop, self._button = desktop, button
        self._window: QtGui.QWindow | None = None
        self._position = QPoint()

    def press(self, point: QPoint) -> None:
        self._approach(point)
        if window := self._held():
            # The delay moves the event's timestamp and takes no time: never a double click.
            QTest.mousePress(window, self._button, _NO_KEYS, self._position, DOUBLE_CLICK_MS + 1)

    def press_again(self) -> None:
        """The second half of a double click, unless the first has closed or blocked the window."""
        window = self._held()
        if window and any(
            QWidget.windowHandle(w.window) is window for w in self._desktop.clickable_layers()
        ):
            QTest.mousePress(window, self._button, _NO_KEYS, self._position, 1)
        else:
            self._window = None

    def move(self, offset: QPoint) -> None:
        if window := self._held():
            self._position = _not_null(self._position + offset)
            QTest.mouseMove(window, self._position)

    def release(self) -> None:
        if window := self._held():
            QTest.mouseRelease(window, self._button, _NO_KEYS, self._position)

    def turn_wheel(self, point: QPoint, notches: int) -> None:
        self._approach(point)
        if window := self._held():
            place = QtCore.QPointF(self._position)
            places = (place, window.mapToGlobal(place))
            turn = (QPoint(), QPoint(0, _NOTCH * notches))
            rest = (Qt.MouseButton.NoButton, _NO_KEYS, Qt.ScrollPhase.NoScrollPhase, False)
            arguments: tuple[Any, ...] = (*places, *turn, *rest)
            QApplication.sendEvent(window, QtGui.QWheelEvent(*arguments))

    def _held(self) -> QtGui.QWindow | None:
        return self._window if self._window is not None and is_valid(self._window) else None

    def _approach(self, point: QPoint) -> None:
        """Move to a point. Outside the open popups, that closes them instead."""
        layer = self._desktop.layer_at(point)
        if layer is None:
            for popup in reversed(self._desktop.clickable_layers()):
                if is_valid(popup.window) and popup.is_popup:
                    QWidget.close(popup.window)
            return
        window = self._window = QWidget.windowHandle(layer.window)
        position = self._position = _not_null(layer.to_window(point))
        if layer.is_popup:
            # Popups ignore a click until the pointer has travelled.
            for step in (-_APPROACH, _APPROACH):
                x = max(1, min(position.x() + step, window.width() - 1))
                QTest.mouseMove(window, QPoint(x, position.y()))
        else:
            activate(window)
        if is_valid(window):
            QTest.mouseMove(window, position)


def activate(window: QtGui.QWindow) -> None:
    if not window.isActive():
        window.requestActivate()
        QApplication.processEvents()


def _not_null(position: QPoint) -> QPoint:
    """QTest takes (0, 0) to mean the centre."""
    return QPoint(1, 0) if position.isNull() else position
