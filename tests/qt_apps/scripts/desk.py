"""A script with one control for each gesture. Its first button says what has reached it."""

import sys

from PySide6 import QtWidgets as qt
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence


class Canvas(qt.QWidget):
    def __init__(self, say):
        super().__init__()
        self.say = say
        self.setMinimumSize(120, 60)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    def mouseDoubleClickEvent(self, event):
        self.say("double click")

    def mouseMoveEvent(self, event):
        self.say(f"drag with {event.buttons().name}")

    def wheelEvent(self, event):
        self.say(f"wheel {event.angleDelta().y()}")

    def keyPressEvent(self, event):
        self.say(f"key {QKeySequence(event.keyCombination()).toString()}")

    def contextMenuEvent(self, event):
        menu = qt.QMenu(self)
        menu.addAction("Wipe").triggered.connect(lambda: self.say("wiped"))
        menu.exec(event.globalPos())


class Desk(qt.QMainWindow):
    def __init__(self):
        super().__init__()
        self.said = qt.QPushButton("nothing")
        self.field, self.canvas = qt.QLineEdit(), Canvas(self.say)
        self.field.textChanged.connect(lambda text: self.say(f"{len(text)}: {text[:12]}"))
        self.table = qt.QTableWidget(2, 2)
        self.table.itemChanged.connect(lambda item: self.say(f"{item.row()} is {item.text()}"))
        tabs = qt.QTabWidget()
        tabs.addTab(self.table, "Table")
        tabs.addTab(qt.QLabel(), "Other")
        tabs.currentChanged.connect(lambda index: self.say(f"tab {index}"))
        ask = qt.QPushButton("Ask")
        ask.clicked.connect(self.ask)
        self.setCentralWidget(qt.QWidget())
        layout = qt.QVBoxLayout(self.centralWidget())
        for widget in (self.said, self.field, self.canvas, tabs, ask):
            layout.addWidget(widget)
        save = QAction("&Save", self)
        save.setShortcut(QKeySequence("Ctrl+S"))
        save.triggered.connect(lambda: self.say("saved"))
        self.menuBar().addMenu("&File").addAction(save)

    def say(self, text):
        self.said.setText(f"said {text}")

    def ask(self):
        self.say(qt.QInputDialog.getText(self, "Name", "Who?")[0])


def main():
    app = qt.QApplication(sys.argv)
    window = Desk()
    window.show()
    status = app.exec()
    print("after the loop")
    sys.exit(status)


if __name__ == "__main__":
    main()
