"""The rough state of a widget: what an application's code is likely to branch on."""

from functools import partial
from typing import Any

from wm.gui.qt import QtWidgets as qt
from wm.gui.qt import QWidget
from wm.gui.screen import TYPED


def state(widget: QWidget) -> object:
    """None for a widget that has none."""
    read = partial(QWidget.property, widget)
    match widget:
        case qt.QAbstractButton() | qt.QGroupBox() if read("checkable"):
            return read("checked")
        case qt.QLineEdit():
            text = qt.QLineEdit.text(widget)
            nothing, number, other = TYPED
            is_number = text.lstrip("-").replace(".", "").isdecimal()
            return number if is_number else other if text else nothing
        case qt.QTextEdit() | qt.QPlainTextEdit():
            kind: Any = qt.QTextEdit if isinstance(widget, qt.QTextEdit) else qt.QPlainTextEdit
            document = kind.document(widget)
            return document.isEmpty(), document.isModified(), kind.textCursor(widget).hasSelection()
        case qt.QComboBox() | qt.QTabWidget():
            return min(read("currentIndex"), 8)
        case qt.QSlider() | qt.QDial() | qt.QSpinBox() | qt.QDoubleSpinBox():
            return read("value") == read("minimum"), read("value") == read("maximum")
        case qt.QAbstractItemView() if not isinstance(widget, qt.QHeaderView):
            selection = qt.QAbstractItemView.selectionModel(widget)
            chosen = selection is not None and selection.hasSelection()
            at = qt.QAbstractItemView.currentIndex(widget)
            return chosen, min(at.row(), 5), min(at.column(), 2), at.parent().isValid()
        case qt.QGraphicsView():
            shapes = qt.QGraphicsView.items(widget)
            return sorted({(type(s).__name__, qt.QGraphicsItem.isSelected(s)) for s in shapes})
    return None
