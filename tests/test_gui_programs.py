"""Programs as people write them: they start, are read without false crashes, or say why not."""

import json
import traceback

import numpy as np
import pytest
from qt_apps import FOLDER

from wm.errors import BadInput
from wm.gui import data_files, findings, shrinking
from wm.gui.crashes import Crash
from wm.gui.tester.arguments import draw_step
from wm.gui.tester.run import application


@pytest.mark.parametrize("binding", ["PySide6", "PyQt6"])
def test_attributes_may_hide_methods_and_hold_deleted_widgets(binding, tmp_path):
    script = tmp_path / "app.py"
    script.write_text((FOLDER / "scripts/namesakes.py").read_text().replace("PySide6", binding))
    with application(str(script)) as app:
        app.start()
        first, rng = app.screen, np.random.default_rng(0)
        assert dict(first.facts)["QSpinBox in QWidget"] == "(True, False)"
        names = {control.name.split(" of ")[0] for control in first.controls}
        assert {'entry "File"', 'tab "Tab"', "a QGraphicsRectItem", "F5 in QWidget"} <= names
        assert {"row 1, column 1", "Ctrl+S in QWidget"} <= names
        assert 'item "R&D" of QTableWidget table in QWidget' in {c.label for c in first.controls}
        assert app.screenshot().startswith(b"\x89PNG")
        by_gesture = {action.gesture.split()[0]: action for action in first.actions}
        menu = next(action for action in first.actions if action.control.kind == "entry")
        close = by_gesture.pop("close")
        for action in (menu, *by_gesture.values(), close):
            outcome = app.perform(draw_step(action, first, set(), 0, rng))
            assert outcome.crash is None
        assert outcome.ended


WINDOW = """
import resource
from PyQt6.QtWidgets import QPushButton, QWidget
def window():
    with open("data/words.txt", "r+") as file:
        button = QPushButton(resource.WORD + file.read())
        file.write(" and more")
    (window := QWidget()).button = button
    button.setParent(window)
    return window
"""
SCRIPT = "\nfrom PyQt6.QtWidgets import *\na = QApplication([]); w = window(); w.show(); a.exec()"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("entry", ["./tool", "calendar", "shop/views.py:window"])
def test_a_program_finds_its_modules_and_copies_of_its_files(entry, tmp_path, monkeypatch):
    files = {"resource.py": "WORD = 'own '", "data/words.txt": "words"}
    files |= {"tool": WINDOW + SCRIPT, "calendar.py": WINDOW + SCRIPT}
    files |= {"shop/__init__.py": "from .views import window", "shop/model.py": ""}
    write(tmp_path, files | {"shop/views.py": "from . import model" + WINDOW})
    monkeypatch.chdir(tmp_path)
    with application(entry) as app:
        assert str(tmp_path / "resource.py") in app.start().lines
        assert (tmp_path / "data/words.txt").read_text() == "words"
        assert app.screen.controls[0].label == 'QPushButton "own words" in QWidget'


def test_only_named_data_is_copied_and_not_too_much(tmp_path, monkeypatch):
    source = "'main.ui', f'./icons/x{n}.png', 'big/one', '../up', '.env', '/', '', 'a\\0', 'app.py'"
    names = ["main.ui", "icons/x1.png", "icons/code.py", "big/one", "big/two", "other", ".env"]
    names += ["icons/run/test-gui.json"]
    write(tmp_path, dict.fromkeys(names, "") | {"app.py": source})
    monkeypatch.setattr(data_files, "MAX_FILES", 3)
    found = data_files.named_in([str(tmp_path / "app.py")], tmp_path)
    assert found == ["big/one", "big/two", "main.ui"]
    monkeypatch.setattr(data_files, "MAX_BYTES", 1)
    (tmp_path / "big/two").write_text("too long")
    found = data_files.named_in([str(tmp_path / "app.py")], tmp_path)
    assert found == ["big/one", "icons/x1.png", "main.ui"]


def test_a_failed_start_names_its_cause(tmp_path):
    causes = {
        "raise SystemExit('no \\x1b config')": r"Its last output: no \\x1b config$",
        "print('no config'); raise SystemExit(1)": "Its last output: no config$",
        "raise OSError('no base\\nsee the manual')": r"OSError: no base \(.*app.py, line 1\)$",
    }
    (script := tmp_path / "app.py").write_text("import PyQt6")
    with application(str(script)) as app:
        for source, message in causes.items():
            script.write_text(source)
            with pytest.raises(BadInput, match=message):
                app.start()


@pytest.mark.parametrize(
    ("source", "summary"),
    [
        ("raise ValueError('one\\n  two\\nthree')", "ValueError: one"),
        ("e = KeyError(1); e.add_note('note'); raise e", "KeyError: 1"),
        ("try: 1 / 0\nexcept Exception as e: raise KeyError(1) from e", "KeyError: 1"),
        ("try: 1 / 0\nfinally: raise KeyError(1)", "KeyError: 1"),
        ("raise ExceptionGroup('all', [KeyError(1)])", "ExceptionGroup: all (1 sub-exception)"),
        ("1 +", "SyntaxError: invalid syntax"),
        ("raise OSError('x' * 999)", f"OSError: {'x' * 191}..."),
    ],
)
def test_a_summary_is_the_exception_and_its_first_line(source, summary):
    with pytest.raises(Exception) as caught:
        exec(source)
    assert (
        Crash("", "exception", "".join(traceback.format_exception(caught.value))).summary == summary
    )


LATE = """
from PyQt6.QtCore import QTimer
from PyQt6.QtWidgets import *
app, window = QApplication([]), QWidget()
box, start = QVBoxLayout(window), QPushButton("Start")
start.clicked.connect(lambda: QTimer.singleShot(150, lambda: 1 / 0))
box.addWidget(start); box.addWidget(QPushButton("Idle"))
window.show(); app.exec()
"""


def test_a_late_crash_is_put_down_to_its_step_and_replays_in_a_moved_checkout(
    tmp_path, monkeypatch
):
    write(tmp_path, {"old/app.py": LATE})
    monkeypatch.chdir(tmp_path / "old")
    with application("app.py") as app:
        app.start()
        start, idle = (draw_step(a, app.screen, set(), 0, None) for a in app.screen.actions[:2])
        app.perform(start)
        found = findings.describe(app.wait(5).crash, [start, idle], app.settings)
        finding, _ = shrinking.shrink(app, found, lambda: None)
    assert finding["steps"] == [start]
    write(tmp_path, {"old/tests/findings/late.json": json.dumps(finding)})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").rename(tmp_path / "new")
    assert findings.replay(tmp_path / "new/tests/findings/late.json")["name"] == found["name"]


def test_a_replay_takes_the_module_on_the_search_path_before_the_runs(tmp_path, monkeypatch):
    write(tmp_path, {"old/shop.py": "", "new/shop.py": ""})
    monkeypatch.chdir(tmp_path)
    finding = {"factory": "shop", "directory": str(tmp_path / "old")}
    assert findings._checkout(finding, tmp_path / "a.json") == tmp_path / "old"
    monkeypatch.syspath_prepend(tmp_path / "new")
    assert findings._checkout(finding, tmp_path / "a.json") == tmp_path
