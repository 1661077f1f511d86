"""A step as the motions of mouse and keyboard. The event loop turns between two motions."""

from collections.abc import Callable
from functools import partial

from wm.gui import keyboard
from wm.gui.desktop import Desktop
from wm.gui.mouse import Mouse
from wm.gui.qt import QApplication, QPoint, Qt, QtWidgets, QWidget
from wm.gui.steps import Step

Motion = Callable[[], object]

_DRAG_MOVES = 3


def motions(step: Step, desktop: Desktop) -> list[Motion]:
    point, gesture = QPoint(*step["position"]), step["gesture"]
    right = gesture == "right_click"
    mouse = Mouse(desktop, Qt.MouseButton.RightButton if right else Qt.MouseButton.LeftButton)
    click: list[Motion] = [partial(mouse.press, point), mouse.release]
    press = partial(keyboard.press, desktop)
    match gesture:
        case "double_click":
            return [*click, mouse.press_again, mouse.release]
        case "drag":
            move = partial(mouse.move, QPoint(*step["by"]) / _DRAG_MOVES)
            return [click[0], *[move] * _DRAG_MOVES, mouse.release]
        case "wheel":
            return [partial(mouse.turn_wheel, point, step["notches"])]
        case "type":
            write = partial(keyboard.write, desktop, step["text"])
            return [*click, _select_text, write]
        case "edit":
            write = partial(keyboard.write, desktop, step["text"])
            return [*click, partial(press, "F2"), _select_text, write, partial(press, "Return")]
        case "key" | "shortcut":
            focus = partial(keyboard.focus, desktop, point, on_widget=gesture == "key")
            return [focus, partial(press, step["keys"])]
        case "close":
            return [partial(_close, desktop, point)]
        case "wait":
            return [lambda: None]
    return click


def _select_text() -> None:
    """Ctrl+A would do, but an application may have taken that for something else."""
    widget = QApplication.focusWidget()
    if isinstance(widget, QtWidgets.QComboBox):
        widget = QtWidgets.QComboBox.lineEdit(widget)
    fields = QtWidgets.QLineEdit | QtWidgets.QAbstractSpinBox
    if isinstance(widget, fields | QtWidgets.QTextEdit | QtWidgets.QPlainTextEdit):
        widget.selectAll()


def _close(desktop: Desktop, point: QPoint) -> None:
    if layer := desktop.layer_at(point):
        QWidget.close(layer.window)
