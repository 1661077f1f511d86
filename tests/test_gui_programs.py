"""Programs as people write them: they start, are read without false crashes, or say why not."""

import numpy as np
import pytest
from qt_apps import FOLDER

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
        assert app.screenshot().startswith(b"\x89PNG")
        by_gesture = {action.gesture.split()[0]: action for action in first.actions}
        menu = next(action for action in first.actions if action.control.kind == "entry")
        close = by_gesture.pop("close")
        for action in (menu, *by_gesture.values(), close):
            outcome = app.perform(draw_step(action, first, set(), 0, rng))
            assert outcome.crash is None
        assert outcome.ended
