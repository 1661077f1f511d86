"""The tester that learns: its dreams, and what it makes of a real window."""

import numpy as np
import pytest

from wm.gui.tester.dream import OUTCOMES, STAY, World, dream
from wm.gui.tester.learner import MONKEY, Learner
from wm.gui.tester.run import application
from wm.gui.tester.session import Session

SIZES = """
from PySide6.QtGui import QIntValidator
from PySide6.QtWidgets import QApplication, QComboBox, QHBoxLayout, QPushButton, QWidget

app, window = QApplication([]), QWidget()
size, apply = QComboBox(editable=True), QPushButton("Apply")
size.addItem("12")
size.setValidator(QIntValidator(2, 64))
apply.clicked.connect(lambda: int(size.currentText()))
row = QHBoxLayout(window)
row.addWidget(size)
row.addWidget(apply)
window.show()
app.exec()
"""


def test_a_dream_pays_a_policy_for_going_where_the_gain_is():
    """Of ten actions on the first screen, one opens the screen that holds all the gain."""
    leads = np.full((11, OUTCOMES), STAY)
    leads[0] = 1
    gain = np.eye(11)[10] / 2
    world = World.of([np.arange(10), np.array([10])], leads, gain, gain / 2, np.zeros(11))
    policies = np.array([MONKEY, [0, 5, 0]])
    aimless, aimed = dream(world, policies, 50, 3, np.random.default_rng(0))
    assert aimed == pytest.approx(0.5 + 0.25)
    assert aimless < aimed / 3


def test_it_evolves_its_policy_and_tries_covered_code_on_an_emptied_field(tmp_path):
    (script := tmp_path / "sizes.py").write_text(SIZES)
    with application(str(script)) as app:
        session = Session(app, Learner, 0)
        while not session.crashes and session.steps < 200:
            session.advance()
        ((crash, steps),) = session.crashes.values()
    assert "ValueError" in crash.traceback
    assert "Apply" in steps[-1]["widget"]
    assert session.strategy.weights[:2].sum() > 0
    assert "nothing typed" in {state for _, state in session.strategy.model._facts._ever}
