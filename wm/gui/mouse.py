"""A left click on the picture, delivered to a window as a window system would deliver it."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QWindow
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication
from shiboken6 import isValid

from wm.gui.desktop import Desktop

# Item views and combo boxes change their behaviour one double-click interval after a click.
# With an interval this long, the pace of the clicks makes no difference.
DOUBLE_CLICK_MS = 600_000

_LEFT = Qt.MouseButton.LeftButton
_NO_KEYS = Qt.KeyboardModifier.NoModifier
_APPROACH = 20


class Mouse:
    def __init__(self, desktop: Desktop) -> None:
        self._desktop = desktop
        self._pressed: tuple[QWindow, QPoint] | None = None

    def press(self, point: QPoint) -> None:
        layers = self._desktop.clickable_layers()
        layer = next((layer for layer in reversed(layers) if layer.area.contains(point)), None)
        if layer is None:
            for popup in reversed(layers):
                if popup.is_popup and isValid(popup.window):
                    popup.window.close()
            return
        window = layer.window.windowHandle()
        position = layer.to_window(point)
        if position.isNull():  # QTest takes (0, 0) to mean the centre
            position = QPoint(1, 0)
        if layer.is_popup:
            # Popups ignore a click until the pointer has travelled.
            for step in (-_APPROACH, _APPROACH):
                x = max(1, min(position.x() + step, window.width() - 1))
                QTest.mouseMove(window, QPoint(x, position.y()))
        elif not window.isActive():
            window.requestActivate()
            QApplication.processEvents()
        QTest.mouseMove(window, position)
        if isValid(window):
            self._pressed = window, position
            # The delay moves the event's timestamp and takes no time: never a double click.
            QTest.mousePress(window, _LEFT, _NO_KEYS, position, DOUBLE_CLICK_MS + 1)

    def release(self) -> None:
        pressed, self._pressed = self._pressed, None
        if pressed is not None and isValid(pressed[0]):
            QTest.mouseRelease(pressed[0], _LEFT, _NO_KEYS, pressed[1])
