"""What `wm test-gui` reads: a program's imports, a journal, and the steps of a finding."""

import contextlib
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wm.errors import BadInput
from wm.gui import findings, steps
from wm.gui.crashes import Crash
from wm.gui.programs import binding_of, own_code
from wm.gui.screen import Control, Screen
from wm.gui.settings import Settings
from wm.gui.tester.exports import junit
from wm.gui.tester.journal import Entry, Journal
from wm.gui.tester.session import Event

BUTTON = Control("name", "label", "button", "name", "window", True, "", (1, 2, 30, 9), ("click",))
SCREEN = Screen((BUTTON,), (("name", "ticked"),))
STEP = {"gesture": "click", "widget": "name", "label": "label", "within": [0.5, 0.5]}
STEP |= {"position": [3, 4], "by": [1, 1], "notches": 1, "text": "a", "keys": "Left"}
CRASH = Crash("exception-f-0", "exception", "Traceback")
FINDING = findings.describe(CRASH, [STEP], Settings("app.py", ("app.py",), (10, 20), 5.0))
ENTRIES = [
    Entry(Event(None, None, [0, 1], SCREEN), 0.5, 0),
    Entry(Event(SCREEN.actions[0], STEP, [], SCREEN), 0.75, 3),
    Entry(Event(SCREEN.actions[0], STEP, [2], None, CRASH), 1.0, 0),
]

any_text = st.text(st.characters(), max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | any_text


def test_own_code_is_what_a_program_imports_of_its_project(tmp_path, monkeypatch):
    sources = {
        "bin/app.py": "import json, numpy, helper\nfrom shop.views import window",
        "bin/helper.py": "def late():\n    import deeper",
        "bin/deeper.py": "import PyQt6",
        "bin/unrelated.py": "import PySide6",
        "src/shop/__init__.py": "",
        "src/shop/views.py": "",
    }
    for name, source in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "src")
    assert own_code("bin/app.py") == ["bin/app.py", "bin/helper.py", "src/shop", "bin/deeper.py"]
    assert own_code("shop.views:window") == own_code("src/shop/views.py") == ["src/shop"]
    assert binding_of("bin/app.py", []) == "PyQt6"
    assert binding_of("bin/unrelated.py", []) == "PySide6"


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    path = tmp_path_factory.mktemp("journal") / "steps.log"
    writer = Journal(path)
    for entry in ENTRIES:
        writer.add(entry)
    return path, path.read_bytes()


@given(data=st.data())
def test_a_journal_cut_anywhere_goes_on_to_the_same_bytes(journal, data):
    path, whole = journal
    path.write_bytes(cut := whole[: data.draw(st.integers(0, len(whole)))])
    again, kept = Journal(path), cut.count(b"\n")
    assert list(again.read()) == ENTRIES[:kept]
    for entry in ENTRIES[kept:]:
        again.add(entry)
    assert path.read_bytes() == whole


@given(data=st.data())
def test_a_changed_byte_in_a_journal_is_noticed(journal, data):
    path, whole = journal
    changed = bytearray(whole)
    changed[data.draw(st.integers(0, len(whole) - 2))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(changed)
    with pytest.raises(BadInput, match="damaged in line"):
        list(Journal(path).read())
    assert path.read_bytes() == changed


@given(
    gesture=st.sampled_from(sorted(steps.ARGUMENTS)),
    key=st.sampled_from(sorted(STEP)),
    value=scalars | st.lists(scalars, max_size=3),
    drop=st.booleans(),
)
def test_a_changed_step_is_refused_or_usable(tmp_path_factory, gesture, key, value, drop):
    step = STEP | {"gesture": gesture, key: value}
    if drop:
        del step[key]
    path = tmp_path_factory.getbasetemp() / "steps.json"
    path.write_text(json.dumps(FINDING | {"steps": [step]}))
    with contextlib.suppress(BadInput):
        (step,) = findings.read(path)["steps"]
        assert BUTTON.contains(*steps.locate(step, SCREEN))
        assert all(abs(x) <= steps.MAX_PIXELS for x in step["position"])
        assert steps.in_words(step)


@pytest.mark.parametrize("change", [{"steps": []}, {"steps": [[1, 2]]}, {"factory": ""}])
def test_a_finding_with_steps_is_read_unless_it_is_damaged(tmp_path, change):
    path = tmp_path / "finding.json"
    path.write_text(json.dumps(FINDING))
    assert findings.read(path) == FINDING
    path.write_text(json.dumps(FINDING | change))
    with pytest.raises(BadInput, match="is damaged"):
        findings.read(path)


@given(text=any_text)
def test_any_text_makes_well_formed_junit(text):
    finding = FINDING | {"traceback": f"Error: {text}.", "steps": [STEP | {"label": text}]}
    results = {"app": text, "seconds": 1, "steps": 1, "coverage": {"covered": 1, "statements": 2}}
    (failure,) = ElementTree.fromstring(junit([finding], results)).iter("failure")
    assert failure.text.endswith(f"Error: {steps.printable(text)}.")
