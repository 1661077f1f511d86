"""Keys and text, delivered to the window that has the keyboard."""

from wm.gui.desktop import Desktop
from wm.gui.mouse import activate
from wm.gui.qt import QApplication, QPoint, Qt, QtCore, QTest, QtGui, QWidget, is_valid

_NO_KEYS = Qt.KeyboardModifier.NoModifier
# Longer text arrives in one event, as from an input method: a slot may run for each.
_LONGEST_BY_KEYS = 40


def focus(desktop: Desktop, point: QPoint, on_widget: bool) -> None:
    """Give the keyboard to the window at a point, and perhaps to the widget there."""
    layer = desktop.layer_at(point)
    if layer is None or layer.is_popup:
        return
    activate(QWidget.windowHandle(layer.window))
    if on_widget and is_valid(layer.window):
        widget = layer.window.childAt(layer.to_window(point))
        while widget is not None and QWidget.focusPolicy(widget) == Qt.FocusPolicy.NoFocus:
            widget = None if QWidget.isWindow(widget) else QWidget.parentWidget(widget)
        (layer.window if widget is None else widget).setFocus()


def press(desktop: Desktop, keys: str) -> None:
    """Press keys such as 'Ctrl+S' or 'Left'."""
    sequence = QtGui.QKeySequence(keys)
    for number in range(sequence.count()):
        combination = sequence[number]  # type: ignore[index]
        key, modifiers = combination.key(), combination.keyboardModifiers()
        for send in (QTest.keyPress, QTest.keyRelease):
            if key != Qt.Key.Key_unknown and (window := _window(desktop)):
                send(window, key, modifiers)


def write(desktop: Desktop, text: str) -> None:
    """Type over the selection. It stops where the application moves the keyboard elsewhere."""
    if not text:
        press(desktop, "Backspace")
    window = _window(desktop)
    for piece in text if len(text) <= _LONGEST_BY_KEYS else [text]:
        key = ord(piece.upper()) if len(piece) == 1 and " " <= piece <= "~" else 0
        for kind in (QtCore.QEvent.Type.KeyPress, QtCore.QEvent.Type.KeyRelease):
            if window is not None and is_valid(window) and window.isVisible():
                QApplication.sendEvent(window, QtGui.QKeyEvent(kind, key, _NO_KEYS, piece))


def _window(desktop: Desktop) -> QtGui.QWindow | None:
    layers = desktop.clickable_layers()
    active = [layer for layer in layers if layer.is_popup or QWidget.isActiveWindow(layer.window)]
    return QWidget.windowHandle((active or layers)[-1].window) if layers else None
