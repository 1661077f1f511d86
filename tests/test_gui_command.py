"""`wm test-gui` from the command to its files."""

import json
import math
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from qt_apps import FOLDER
from support import ROOT, command

from wm.cli.gui import COMMANDS
from wm.errors import BadInput
from wm.gui import findings
from wm.gui.steps import in_words
from wm.gui.tester.journal import Journal

STEPS = 60
FUSE = FOLDER / "scripts/fuse.py"


def invoke(*arguments):
    """In this process, which is quicker. Returns the status."""
    arguments = list(map(str, arguments))
    return CliRunner().invoke(COMMANDS[0], arguments, catch_exceptions=False).exit_code


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("fuse")
    shutil.copy(FUSE, home)
    return home, *command("test-gui", "fuse.py", "--steps", STEPS, cwd=home, status=1)


@pytest.fixture
def run(finished, tmp_path, monkeypatch):
    """A copy of the finished run, beside a copy of its script."""
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "runs/fuse-gui"


def results(run):
    return json.loads((run / "results.json").read_text())


def events(run):
    """A crash goes by its name, since its traceback holds the folder's."""
    read = (entry.event for entry in Journal(run / "steps.log").read())
    return [replace(event, crash=event.crash and event.crash.name) for event in read]


def rewrite(old, new):
    with open("fuse.py", "w") as file:  # noqa: PTH123
        file.write(FUSE.read_text().replace(old, new))


def test_it_shows_what_it_finds(finished):
    _, out, err = finished
    assert "it can change none of your files" in err
    assert "Found at step" in err
    assert f"100% {STEPS}/{STEPS}" in err
    assert "coverage: 16 of 17 statements" in out
    assert "\x1b" not in out + err


def test_results_and_cobertura_agree(run):
    assert results(run)["steps"] == STEPS
    coverage, root = results(run)["coverage"], ElementTree.parse(run / "coverage.xml").getroot()
    assert (coverage["covered"], coverage["statements"]) == (16, 17)
    assert (root.get("lines-covered"), root.get("lines-valid")) == ("16", "17")
    (missed,) = (line for line in root.iter("line") if line.get("hits") == "0")
    assert "<unreached>" in FUSE.read_text().splitlines()[int(missed.get("number")) - 1]


def test_the_finding_is_short_and_its_texts_stay_text(run):
    (path,) = run.glob("findings/*.json")
    finding = findings.read(path)
    assert finding["reproduced"] is True
    assert len(finding["steps"]) == 2
    assert in_words(finding["steps"][0]) == 'Click QCheckBox "Arm" in QWidget'
    (failure,) = ElementTree.parse(run / "junit.xml").iter("failure")
    assert failure.get("message") == 'ValueError: <script>"""]]>\\x1b[2J\\x00\\ud800'
    assert '2. Click QPushButton "<script>' in failure.text
    page = (run / "report.html").read_text()
    for text in ("against steps", "against time", "image/png", "&lt;script", "&lt;unreached"):
        assert text in page
    assert "<script" not in page
    assert "\x1b" not in page


def test_each_way_out_is_taken_once(run):
    ways = [e.step["widget"] for e in events(run) if e.screen is None and e.crash is None]
    assert sorted(ways) == ['QPushButton "Quit" in QWidget', "the window QWidget"]


def test_the_written_test_fails_until_the_crash_is_fixed_however_the_window_is_arranged(run):
    def pytest_says():
        line = [sys.executable, "-m", "pytest", "-q", run / "test_findings.py"]
        variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}
        return subprocess.run(line, capture_output=True, text=True, env=variables).stdout

    rewrite("in widgets:", "in reversed(widgets):")
    failed = pytest_says()
    assert "1 failed" in failed
    assert "Reproduced: exception-fire" in failed
    rewrite("armed.isChecked()", "False")
    assert "1 passed" in pytest_says()


def test_a_run_cut_off_in_a_line_resumes_to_the_same_result(run):
    before, whole = results(run), events(run)
    middle = next(n for n in range(25, 60) if all(e.step and e.screen for e in whole[n - 2 : n]))
    lines = (run / "steps.log").read_bytes().splitlines(keepends=True)
    (run / "steps.log").write_bytes(b"".join(lines[:middle]) + lines[middle][:20])
    shutil.rmtree(run / "findings")
    assert invoke("fuse.py", "--steps", STEPS) == 1
    assert events(run) == whole
    assert results(run)["findings"] == before["findings"]
    assert results(run)["replayed_steps"] > before["replayed_steps"]


def test_changed_code_is_tested_anew_and_the_last_run_is_kept(run):
    rewrite("armed.isChecked()", "False")
    assert invoke("fuse.py", "--minutes", 0.01) == 0
    assert results(run)["seconds"] >= 0.6
    assert not list(run.glob("findings/*"))
    assert not list(ElementTree.parse(run / "junit.xml").iter("failure"))
    assert len(list(run.glob("set-aside/0000/findings/*.json"))) == 1


def test_a_crash_that_remains_in_changed_code_stays_a_finding(run):
    before = results(run)["findings"]
    rewrite("Idle", "Lazy")
    assert invoke("fuse.py", "--steps", 1) == 1
    assert results(run)["findings"] == before == [path.stem for path in run.glob("findings/*.json")]
    assert len(list(ElementTree.parse(run / "junit.xml").iter("failure"))) == 1


def test_a_repeated_result_says_so_until_a_file_beside_the_script_changes(run):
    def says_repeated():
        texts = [(run / name).read_text() for name in ("report.html", "junit.xml")]
        return {results(run)["repeated"], *("is repeated" in text for text in texts)}

    assert says_repeated() == {False}
    again = CliRunner().invoke(COMMANDS[0], ["fuse.py", "--steps", str(STEPS)])
    assert (again.exit_code, says_repeated()) == (1, {True})
    assert "is repeated" in again.stdout
    (run.parent.parent / "settings.ini").touch()
    assert invoke("fuse.py", "--steps", 1) == 1
    assert (results(run)["steps"], says_repeated()) == (1, {False})


def test_an_application_that_starts_no_more_keeps_its_steps_but_no_verdict(run):
    before = events(run)
    rewrite("sys.exit(app.exec())", "open('absent')")
    with pytest.raises(BadInput, match="failed to start"):
        invoke("fuse.py")
    assert not (run / "junit.xml").exists()
    assert events(run) == before


def test_what_was_opened_is_part_of_the_run_and_of_its_findings(run):
    folder = run.parent.parent / 'it\'s {"open"}'
    folder.mkdir()
    assert invoke("fuse.py", "--steps", 1, "--allow-write", folder) == 1
    assert results(run)["steps"] == 1
    (finding,) = run.glob("findings/*.json")
    with pytest.raises(BadInput, match="was found with '--allow-write="):
        findings.replay(finding)
    options = runpy.run_path(str(run / "test_findings.py"))["OPTIONS"]
    assert "Reproduced" in CliRunner().invoke(COMMANDS[1], [*options, str(finding)]).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "There is no file"),
        (["absent"], "There is no module"),
        ([""], "There is no module"),
        (["fuse.py", "--cover", "absent", "-o", "new"], "matches no Python file"),
        (["fuse.py:absent", "-o", "new"], "application '.*absent' "),
        (["fuse.py", "--steps", 5, "--minutes", 1], "not both"),
        (["fuse.py", "--minutes", math.nan], "above 0"),
        (["fuse.py", "--seed", 1], "holds a run with --seed 0, not 1"),
        (["fuse.py", "-o", "runs"], "is not a run of wm test-gui"),
        (["fuse.py", "-o", "fuse.py"], "cannot be a run folder"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(run, arguments, message):
    if arguments[0] == "fuse.py:absent":
        rewrite("sys.exit(app.exec())", "")
    before = sorted(run.parent.parent.rglob("*.[jlx]*"))
    with pytest.raises(BadInput, match=message):
        invoke(*arguments)
    assert sorted(run.parent.parent.rglob("*.[jlx]*")) == before
