"""Isolation between episodes, and that nothing outlives the environment."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from qt_apps import PANEL_KWARGS, at, play

from wm.errors import RunFailed
from wm.gui.env import QtAppEnv


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder in which the environment makes its temporary one."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("PANEL_REPORT", str(tmp_path / "report.json"))
    return tmp_path / "tmp"


def reporting(scratch):
    """The panel's kwargs, with which it can write its report."""
    (report := scratch.with_name("report.json")).touch()
    return PANEL_KWARGS | {"allow_write": str(report)}


def report():
    return json.loads(Path(os.environ["PANEL_REPORT"]).read_text())


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_episodes_are_fresh_and_quiet_and_close_leaves_nothing(scratch, capfd):
    with QtAppEnv(**reporting(scratch)) as env:
        play(env, "greet", "tell")
        first = [psutil.Process(pid) for pid in report()["pids"]]
        play(env, "tell")
        second = [psutil.Process(pid) for pid in report()["pids"]]
        launcher = second[0].parent()
        assert all(map(gone, first))
        assert not report()["old"]
        assert all(Path(path).is_relative_to(scratch) for path in report()["litter"])
    assert all(map(gone, [*second, launcher]))
    assert not list(scratch.iterdir())
    assert capfd.readouterr() == ("", "")


def test_a_file_dialog_is_kept_in_the_temporary_home(scratch):
    with QtAppEnv(**reporting(scratch)) as env:
        play(env, "save", [5, 5])
    (chosen,) = map(Path, report())
    assert chosen.is_relative_to(scratch)
    assert chosen.name == "notes.txt"


def test_nothing_outlives_an_owner_killed_during_a_hang(scratch):
    script = (
        "from wm.gui.env import QtAppEnv\n"
        f"env = QtAppEnv(**{reporting(scratch)!r}, timeout=600)\n"
        f"env.reset(); env.step({at('tell')}); env.step({at('spin')})"
    )
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as owner:
        try:
            assert eventually(lambda: list(scratch.glob("*/episode/work/spinning")) or owner.poll())
            family = psutil.Process(owner.pid).children(recursive=True)
        finally:
            os.killpg(owner.pid, signal.SIGKILL)
    assert len(family) == 3
    assert eventually(lambda: all(map(gone, family)))
    assert not list(scratch.iterdir())


def test_a_killed_launcher_fails_the_run_and_takes_the_application_along(scratch):
    before = set(psutil.Process().children())
    with QtAppEnv(**PANEL_KWARGS) as env:
        env.reset()
        (launcher,) = set(psutil.Process().children()) - before
        (application,) = launcher.children()
        launcher.kill()
        assert eventually(lambda: gone(application))
        with pytest.raises(RunFailed, match="has ended"):
            env.step(at("greet"))
    assert not list(scratch.iterdir())
