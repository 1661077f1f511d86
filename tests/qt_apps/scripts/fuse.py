"""A script with a way out, and a crash whose texts would be markup, code or terminal control."""

import sys

from PySide6.QtWidgets import QApplication, QCheckBox, QPushButton, QVBoxLayout, QWidget

TEXT = '<script>"""]]>\x1b[2J'


def fire():
    if armed.isChecked():
        raise ValueError(TEXT + "\x00\ud800")


def never():
    return "<unreached>"


app = QApplication(sys.argv)
window, armed = QWidget(), QCheckBox("Arm")
layout = QVBoxLayout(window)
widgets = [armed, QPushButton(TEXT, clicked=fire), QPushButton("Quit", clicked=app.quit)]
widgets += [QPushButton(f"Idle {number}") for number in range(3)]
for widget in widgets:
    layout.addWidget(widget)
window.show()
sys.exit(app.exec())
