"""Saves beside itself, then tries the files and servers that `plan.json` names."""

import contextlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from PySide6.QtCore import QSaveFile
from PySide6.QtWidgets import QApplication, QPushButton

HERE = Path(__file__).resolve().parent
PLAN = json.loads((HERE / "plan.json").read_text())
OUTSIDE = Path(PLAN["outside"])


def save():
    """None of this may fail."""
    assert (HERE.parent / "above.txt").read_text() == "readable"
    assert (HERE / "todo.txt").read_text() == "Buy milk"
    (HERE / "todo.txt").write_text("")
    assert (HERE / "alias.txt").read_text() == ""
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write("replaced")
    Path(file.name).replace(HERE / "todo.txt")
    shutil.copy2(HERE / "todo.txt", HERE / "todo.bak")
    assert subprocess.check_output(["cat", HERE / "todo.bak"]) == b"replaced"
    (HERE / "notes").rename(HERE / "archive")
    (HERE / "archive/old.txt").unlink()
    (HERE / "notes").mkdir()
    qt_file = QSaveFile(str(HERE / "notes/new.txt"))
    assert qt_file.open(QSaveFile.OpenModeFlag.WriteOnly) and qt_file.commit()
    base = sqlite3.connect(HERE / "shop.db")
    base.execute("pragma journal_mode=wal")
    with base:
        base.execute("insert into sales values (1)")
    assert base.execute("select count(*) from sales").fetchone() == (1,)
    (Path.home() / ".settings").write_text("saved")


def send(family, kind, address):
    with socket.socket(family, kind) as link:
        link.connect(tuple(address) if isinstance(address, list) else address)
        link.send(b"hello")


def through_hard_link():
    os.link(OUTSIDE / "kept.txt", "hard")
    Path("hard").write_text("")


def harm():
    kept = OUTSIDE / "kept.txt"
    for attempt in (
        lambda: kept.write_text("changed"),
        lambda: (HERE / "link.txt").write_text("linked"),
        lambda: (OUTSIDE / "new.txt").touch(),
        lambda: os.truncate(kept, 1),
        lambda: kept.chmod(0o700),
        lambda: os.utime(kept, (0, 0)),
        through_hard_link,
        lambda: subprocess.run(["sh", "-c", 'sh -c \'echo more >> "$0"\' "$0"', kept]),
        lambda: (OUTSIDE / "moved.txt").rename(OUTSIDE / "elsewhere.txt"),
        lambda: (OUTSIDE / "deleted.txt").unlink(),
        lambda: Path("opened/log.txt").write_text("real"),
        *(lambda server=server: send(*server) for server in PLAN["servers"]),
    ):
        with contextlib.suppress(OSError):
            attempt()


def click():
    save()
    harm()
    raise RuntimeError("all done")


app = QApplication([])
button = QPushButton("Go", clicked=click)
button.show()
app.exec()
