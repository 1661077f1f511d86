"""Which changes to an application's folder make a stored run void."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from wm import files
from wm.gui.access import CLOSED
from wm.gui.own_folders import own_folders
from wm.gui.tester import evidence, folder

RUN = Path("runs/app-gui")


@pytest.fixture
def app(tmp_path, monkeypatch):
    for name in ("app/main.py", "app/.config/rates.json", "app/data/run.json", "common/big.bin"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("20")
    (tmp_path / "app/plugins").mkdir()
    (tmp_path / "app/linked").symlink_to(tmp_path / "common")
    (tmp_path / "app/again").symlink_to(tmp_path / "app")
    os.mkfifo(tmp_path / "app/pipe")
    monkeypatch.chdir(tmp_path / "app")
    script = str(tmp_path / "app/main.py")
    return SimpleNamespace(files={script}, inputs=own_folders(script, [script]), access=CLOSED)


def goes_on(app):
    """Whether the steps of the run before are kept."""
    RUN.mkdir(parents=True, exist_ok=True)
    folder.claim(RUN, {}, app)
    kept = (RUN / folder.JOURNAL).exists()
    (RUN / folder.JOURNAL).touch()
    return kept


def write(name, text="21"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (lambda: write(".config/rates.json"), True),
        (lambda: write("data/run.json"), True),
        (lambda: write("../common/big.bin"), True),
        (lambda: write("plugins/new.py", ""), True),
        (lambda: Path("data/run.json").unlink(), True),
        (lambda: Path("plugins").rmdir(), True),
        (lambda: write("data/run.json", "20"), False),
        (lambda: write("runs/app-gui/report.html"), False),
        (lambda: write("other/test-gui.json"), False),
        (lambda: write("__pycache__/main.pyc"), False),
        (lambda: write(".git/index"), False),
        (lambda: write("../unrelated.txt"), False),
    ],
)
def test_all_in_the_folder_counts_but_what_tools_write(app, change, counts):
    goes_on(app)
    change()
    assert goes_on(app) != counts
    assert goes_on(app)


def test_a_large_file_goes_by_its_times_and_a_huge_folder_is_never_trusted(app, monkeypatch):
    monkeypatch.setattr(evidence, "_HASHED_BYTES", 0)
    assert [goes_on(app), goes_on(app)] == [False, True]
    os.utime("data/run.json", (0, 0))
    assert not goes_on(app)
    monkeypatch.setattr(evidence, "MAX_FILES", 2)
    assert [goes_on(app), goes_on(app)] == [False, False]


def test_a_run_that_noted_no_files_goes_on_only_where_there_are_none(app):
    marker = {"format": 1, "code": files.digest([files.file_digest(Path("main.py"))])}
    goes_on(app)
    for inputs, expected in (([Path("main.py")], True), ([Path.cwd()], False)):
        files.write_json(RUN / folder.MARKER, marker)
        app.inputs = inputs
        assert goes_on(app) == expected
