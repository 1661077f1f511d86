"""Each gesture reaches a real script, in both bindings."""

import pytest
from qt_apps import FOLDER

from wm.errors import BadInput
from wm.gui.steps import locate
from wm.gui.tester.run import application

DESK = FOLDER / "scripts/desk.py"


@pytest.fixture(scope="module", params=["PySide6", "PyQt6"])
def app(request, tmp_path_factory):
    script = tmp_path_factory.mktemp("desk") / "desk.py"
    script.write_text(DESK.read_text().replace("PySide6", request.param))
    with application(str(script)) as app:
        yield app


def do(app, gesture, name, **argument):
    """Make a gesture that the screen offers, and return what the application then says."""
    control = next(
        action.control
        for action in app.screen.actions
        if name in action.control.name and action.gesture.split()[0] == gesture
    )
    step = {"gesture": gesture, "widget": control.name, "label": control.label}
    outcome = app.perform(step | {"within": [0.5, 0.5], "position": [0, 0], **argument})
    assert outcome.crash is None
    labels = (each.label for each in app.screen.controls if "Desk.said" in each.name)
    return next((label.split('"')[1].removeprefix("said ") for label in labels), None)


def test_the_mouse(app):
    app.start()
    assert do(app, "double_click", "Canvas") == "double click"
    assert do(app, "drag", "Canvas", by=[30, 9]) == "drag with LeftButton"
    assert do(app, "wheel", "Canvas", notches=-2) == "wheel -240"
    do(app, "right_click", "Canvas")
    assert do(app, "click", 'entry "Wipe"') == "wiped"
    assert do(app, "click", 'tab "Other"') == "tab 1"


def test_the_keyboard(app):
    app.start()
    assert do(app, "type", "Desk.field", text="Grüße 世界") == "8: Grüße 世界"
    assert do(app, "type", "Desk.field", text="x" * 1000) == "1000: xxxxxxxxxxxx"
    assert do(app, "type", "Desk.field", text="") == "0:"
    assert do(app, "key", "Canvas", keys="Shift+Left") == "key Shift+Left"
    assert do(app, "edit", "row 2, column 1", text="-1") == "1 is -1"
    assert do(app, "shortcut", "Ctrl+S", keys="Ctrl+S") == "saved"


def test_menus_and_blocking_dialogs(app):
    app.start()
    do(app, "click", 'entry "File"')
    assert do(app, "click", 'entry "Save"') == "saved"
    assert do(app, "click", '"Ask"') is None
    do(app, "type", "QLineEdit", text="Kim")
    assert do(app, "click", '"OK"') == "Kim"


def test_closing_ends_the_script_which_runs_to_its_end(app):
    app.start()
    window = next(control for control in app.screen.controls if control.kind == "window")
    outcome = app.perform({"gesture": "close", "position": list(window.area[:2])})
    assert outcome.ended
    assert outcome.crash is None
    after = DESK.read_text().splitlines().index('    print("after the loop")') + 1
    assert after in outcome.lines[app.settings.factory]


def test_a_step_finds_its_control_by_name_or_by_label_or_not_at_all(app):
    app.start()
    ask = next(control for control in app.screen.controls if '"Ask"' in control.name)
    step = {"widget": ask.name, "label": ask.label, "within": [1, 0]}
    x, y, width, _ = ask.area
    for changed in ({}, {"widget": "renamed"}, {"label": "relabelled"}):
        assert locate(step | changed, app.screen) == [x + width - 1, y]
    gone = step | {"widget": "renamed", "label": "relabelled"}
    assert locate(gone, app.screen) is None
    app.perform(gone | {"gesture": "click", "position": [x + 5, y + 5]})
    assert any("QInputDialog" in control.window for control in app.screen.controls)


def test_a_screenshot_is_a_png(app):
    app.start()
    assert app.screenshot().startswith(b"\x89PNG")


@pytest.mark.parametrize("entry", ["desk", "desk.py:main", "desk:Desk"])
def test_a_module_a_main_and_a_factory_start(entry, monkeypatch):
    monkeypatch.chdir(DESK.parent)
    with application(entry, ("desk.py",)) as app:
        app.start()
        assert do(app, "shortcut", "Ctrl+S", keys="Ctrl+S") == "saved"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import PySide6\n{}['settings']", "failed to start: KeyError: 'settings'"),
        ("import PySide6", "It quit or showed no window"),
        ("from PySide6.QtGui import QGuiApplication as A\nA([])", "Only Qt Widgets"),
        ("import PyQt5", "Only PySide6 and PyQt6"),
        ("print 'hello'", "failed to start: SyntaxError"),
    ],
)
def test_a_script_that_cannot_be_tested(source, message, tmp_path):
    (tmp_path / "app.py").write_text(source)
    with pytest.raises(BadInput, match=message), application(str(tmp_path / "app.py")) as app:
        app.start()
