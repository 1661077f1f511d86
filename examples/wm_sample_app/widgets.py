"""Small building blocks for the pages and dialogs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from PySide6.QtWidgets import QHBoxLayout, QMessageBox, QPushButton, QWidget

from wm_sample_app.library import Refused


def button(text: str, slot: Callable[[], object]) -> QPushButton:
    widget = QPushButton(text)
    widget.clicked.connect(lambda: slot())
    return widget


def row(*widgets: QWidget | None) -> QHBoxLayout:
    """The widgets side by side, with stretch in place of None."""
    layout = QHBoxLayout()
    for widget in widgets:
        if widget is None:
            layout.addStretch()
        else:
            layout.addWidget(widget)
    return layout


@contextmanager
def explaining_refusals(parent: QWidget) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        QMessageBox.warning(parent, "Shelf", str(refusal))
