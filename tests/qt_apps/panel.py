"""A column of buttons, one for each thing that an application can do to its tester."""

import ctypes
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from panel_words import GREETING
from PySide6.QtCore import QPoint, QPropertyAnimation, Qt
from PySide6.QtWidgets import (
    QApplication,
    QComboBox,
    QDialog,
    QFileDialog,
    QMenu,
    QPushButton,
    QWidget,
)

BUTTONS = [
    "greet",
    "fail",
    "fail_elsewhere",
    "fail_in_thread",
    "fail_in_paint",
    "segfault",
    "exit_badly",
    "spin",
    "close",
    "quit",
    "exit",
    "dialog",
    "big_dialog",
    "menu",
    "slide",
    "arm",
    "fire",
    "tell",
    "save",
]
ROW = 20


class Panel(QWidget):
    def __init__(self):
        super().__init__()
        self.armed = False
        self.broken = False
        for row, name in enumerate(BUTTONS):
            button = QPushButton(name, self)
            button.setGeometry(0, row * ROW, 100, ROW)
            button.clicked.connect(getattr(self, f"on_{name}"))
        self.combo = QComboBox(self)
        self.combo.addItems(["one", "two", "three"])
        self.combo.setGeometry(150, 0, 100, ROW)
        self.combo.activated.connect(self.on_activated)
        self.disabled = QPushButton("disabled", self, enabled=False)
        self.disabled.setGeometry(150, 300, 100, 60)
        self.resize(301, 400)
        sys.excepthook = lambda *_: None

    def paintEvent(self, event):
        if self.broken:
            raise OverflowError("in paint")

    def on_greet(self):
        print(
            GREETING,
            flush=True,
        )
        os.write(2, b"noise\n")

    def on_fail(self):
        raise ValueError(f"process {os.getpid()}")

    def on_fail_elsewhere(self):
        raise ValueError("elsewhere")

    def on_fail_in_thread(self):
        thread = threading.Thread(target=lambda: {}["key"])
        thread.start()
        thread.join()

    def on_fail_in_paint(self):
        self.broken = True
        self.update()

    def on_segfault(self):
        ctypes.string_at(0)

    def on_exit_badly(self):
        os._exit(3)

    def on_spin(self):
        Path("spinning").touch()
        while True:
            self.on_arm()

    def on_close(self):
        self.close()

    def on_quit(self):
        QApplication.quit()

    def on_exit(self):
        sys.exit()

    def on_dialog(self):
        self.ask(150, 100, 100, 100)

    def on_big_dialog(self):
        self.ask(0, 0, 602, 800)

    def ask(self, x, y, width, height):
        """A blocking red dialog whose bottom right quarter is its OK button."""
        dialog = QDialog(self)
        dialog.setStyleSheet("QDialog { background: red }")
        dialog.setGeometry(x, y, width, height)
        button = QPushButton("OK", dialog)
        button.setGeometry(width // 2, height // 2, width // 2, height // 2)
        button.clicked.connect(dialog.accept)
        dialog.exec()
        self.setWindowTitle("answered")

    def on_menu(self):
        menu = QMenu(self)
        menu.addMenu("more").addAction("fail", self.on_fail)
        menu.exec(self.mapToGlobal(QPoint(110, 100)))

    def on_slide(self):
        slide = QPropertyAnimation(self.disabled, b"pos", self, duration=60_000)
        slide.setEndValue(QPoint(150, 200))
        slide.finished.connect(self.on_arm)
        slide.start()

    def on_arm(self):
        self.armed = True

    def on_fire(self):
        if self.armed:
            raise RuntimeError("armed")

    def on_activated(self):
        self.setWindowTitle("chosen")

    def on_save(self):
        """Offer to save beside the report, with a button that accepts in the top left corner."""
        report = Path(os.environ["PANEL_REPORT"])
        dialog = QFileDialog(self, directory=str(report.with_name("notes.txt")))
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setFixedSize(self.size())
        button = QPushButton(dialog)
        button.setGeometry(0, 0, 10, 10)
        button.clicked.connect(dialog.accept)
        dialog.exec()
        report.write_text(json.dumps(dialog.selectedFiles()))

    def on_tell(self):
        """Leave litter and a detached process, and report on the surroundings."""
        folders = [Path.home(), Path.cwd(), Path(os.environ["XDG_CONFIG_HOME"])]
        litter = [folder / "litter" for folder in folders]
        found = any(path.exists() for path in litter)
        for path in litter:
            path.touch()
        child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        report = {"pids": [os.getpid(), child.pid], "litter": list(map(str, litter)), "old": found}
        Path(os.environ["PANEL_REPORT"]).write_text(json.dumps(report))


def raising():
    raise KeyError("no database")


def no_widget():
    return Qt.GlobalColor.red


def crashing():
    ctypes.string_at(0)
