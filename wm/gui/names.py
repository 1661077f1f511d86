"""Names for widgets that do not depend on where they are placed."""

import re
import sys

from wm.gui.qt import QtWidgets as qt
from wm.gui.qt import QWidget, created_by_python, is_valid

_LONGEST = 60


def short(text: str) -> str:
    return " ".join(text[: 4 * _LONGEST].split())[:_LONGEST]


def caption(text: str) -> str:
    """The text of a button, a label, a tab or an entry, without the mark of its mnemonic."""
    return short(re.sub("&(.)", r"\1", text[: 4 * _LONGEST]))


def window_name(window: QWidget) -> str:
    """An application's own class says enough, and its title may follow the document."""
    kind, parent = type(window).__name__, QWidget.parentWidget(window)
    if isinstance(window, qt.QMenu):
        if qt.QMenu.title(window) or parent is None:
            return f'menu "{caption(qt.QMenu.title(window))}"'
        return f"the menu of {type(parent).__name__} {shown_text(parent)}".strip()
    if isinstance(parent, qt.QComboBox):
        owner = QWidget.window(parent)
        boxes = owner.findChildren(qt.QComboBox)
        number = next((n for n, box in enumerate(boxes, 1) if box is parent), 0)
        known = given_names([owner, *owner.findChildren(QWidget)]).get(id(parent))
        return "the list of " + (known or QWidget.objectName(parent) or f"combo box {number}")
    if isinstance(window, qt.QDialog) and type(window).__module__.startswith(("PySide6", "PyQt6")):
        return f'{kind} "{short(QWidget.windowTitle(window))}"'
    return kind


def given_names(widgets: list[QWidget]) -> dict[int, str]:
    """By `id`: the attributes under which the application keeps widgets, or else their labels.

    One with neither, and with no text or object name, goes by its first variable in the script.
    """
    names = {}
    for variable, value in reversed(list(vars(sys.modules["__main__"]).items())):
        is_widget = isinstance(value, QWidget) and is_valid(value)
        if is_widget and not (QWidget.objectName(value) or shown_text(value)):
            names[id(value)] = variable
    for widget in widgets:
        if isinstance(widget, qt.QLabel) and (buddy := qt.QLabel.buddy(widget)) is not None:
            names[id(buddy)] = f'"{caption(qt.QLabel.text(widget))}"'
    for owner in filter(created_by_python, widgets):
        for attribute, value in vars(owner).items():
            if isinstance(value, QWidget) and is_valid(value) and not QWidget.isWindow(value):
                names[id(value)] = f"{type(owner).__name__}.{attribute}"
    return names


def shown_text(widget: QWidget) -> str:
    """What is written on a widget, in quotes, or ''."""
    text = ""
    if isinstance(widget, qt.QAbstractButton):
        text = caption(qt.QAbstractButton.text(widget)) or QWidget.toolTip(widget)
    elif isinstance(widget, qt.QGroupBox):
        text = caption(qt.QGroupBox.title(widget))
    elif isinstance(widget, qt.QLineEdit):
        text = qt.QLineEdit.placeholderText(widget)
    text = text or QWidget.accessibleName(widget)
    return f'"{short(text)}"' if text else ""
