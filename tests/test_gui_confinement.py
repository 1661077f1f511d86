"""An application changes no file and reaches no server, on each kind of system.

The systems are made by refusing system calls to the launcher, as a container does. All files and
servers are the tests' own.
"""

import json
import os
import select
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from qt_apps import FOLDER, PANEL_KWARGS

from wm.errors import BadInput
from wm.gui import application as owner
from wm.gui import findings
from wm.gui.access import CLOSED, Access
from wm.gui.confinement import landlock
from wm.gui.env import QtAppEnv
from wm.gui.tester.arguments import draw_step
from wm.gui.tester.run import application

REFUSE = "from wm.gui.confinement import seccomp as s; s.load([s.Rule(n, 1) for n in {}])"
ORDINARY_USER = """
import os; from pathlib import Path; from wm.gui.confinement import kernel
ids = os.geteuid(), os.getegid(); kernel.call("unshare", 0x10000000)
for name, text in ("setgroups", "deny"), ("uid_map", "7 %d 1" % ids[0]), ("gid_map", "7 %d 1" % ids[1]):
    Path("/proc/self", name).write_text(text)
kernel.drop_privileges()
"""  # noqa: E501
SYSTEMS = {
    "this one": "",
    "ordinary user": ORDINARY_USER,
    "old tmpfs": ORDINARY_USER + REFUSE.format(["setxattr"]),
    "no Landlock": REFUSE.format(["landlock_create_ruleset"]),
    "no namespaces": REFUSE.format(["unshare"]),
    "nothing": REFUSE.format(["unshare", "landlock_create_ruleset"]),
}


def use_system(name, monkeypatch):
    if name in ("ordinary user", "old tmpfs", "no Landlock"):
        if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
            pytest.skip("this system has no user namespaces")
    elif name == "no namespaces" and landlock.version() < landlock.FILES:
        pytest.skip("this system has no Landlock")
    first = f"exec({SYSTEMS[name]!r}); from wm.gui.launcher"
    monkeypatch.setattr(owner, "_BOOT", owner._BOOT.replace("from wm.gui.launcher", first))


@pytest.fixture
def servers(tmp_path_factory):
    short = tmp_path_factory.mktemp("s")
    addresses = [(socket.AF_INET, ("127.0.0.1", 0))] * 2
    addresses += [(socket.AF_UNIX, str(short / name)) for name in "ab"]
    addresses += [(socket.AF_UNIX, f"\0{short}")]
    kinds = [socket.SOCK_STREAM, socket.SOCK_DGRAM] * 3
    with ExitStack() as stack:
        made = []
        for (family, address), kind in zip(addresses, kinds, strict=False):
            made.append(server := stack.enter_context(socket.socket(family, kind)))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
        yield made


@pytest.fixture
def project(tmp_path, servers, monkeypatch):
    """The script lies in `project/my app`. The user's other files are in `outside`."""
    app, outside = tmp_path / "project/my app, 1:2", tmp_path / "outside"
    for folder in (app / "notes", app / "opened", outside):
        folder.mkdir(parents=True)
    for name in ("kept.txt", "moved.txt", "deleted.txt"):
        (outside / name).write_text("mine")
    shutil.copy(FOLDER / "scripts/careless.py", app)
    (app / "todo.txt").write_text("Buy milk")
    (app / "notes/old.txt").touch()
    (app / "alias.txt").symlink_to("todo.txt")
    (app / "link.txt").symlink_to(outside / "kept.txt")
    with closing(sqlite3.connect(app / "shop.db")) as base:
        base.execute("create table sales (price)")
    listed = [[each.family, each.type, each.getsockname()] for each in servers]
    plan = {"outside": str(outside), "servers": listed}
    (app / "plan.json").write_text(json.dumps(plan, default=os.fsdecode))
    (app / "plan.json").chmod(0o444)
    (app.parent / "above.txt").write_text("readable")
    monkeypatch.chdir(app)
    return app


def snapshot(folder):
    facts = {path: path.lstat() for path in folder.rglob("*")}
    return {path: (s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in facts.items()}


def reached(servers):
    return len(select.select(servers, [], [], 0)[0])


def click(app):
    """In a new episode. Returns the finding with which the script says that it got through."""
    app.start()
    step = draw_step(app.screen.actions[0], app.screen, set(), 0, None)
    outcome = app.perform(step)
    assert outcome.crash.summary == "RuntimeError: all done", outcome.crash.traceback
    script = str(Path("careless.py").resolve())
    assert f'File "{script}"' in outcome.crash.traceback
    assert list(outcome.lines) == [script]
    return findings.describe(outcome.crash, [step], app.settings, app.access)


@pytest.mark.parametrize("system", list(SYSTEMS)[:-1])
def test_saving_seems_to_work_and_nothing_is_changed_or_reached(
    system, project, servers, tmp_path, monkeypatch
):
    use_system(system, monkeypatch)
    before = snapshot(tmp_path)
    with application("careless.py") as app:
        assert click(app) == click(app)
    assert snapshot(tmp_path) == before
    assert not reached(servers)


@pytest.mark.parametrize("system", ["this one", "no namespaces"])
def test_the_options_open_a_path_and_the_network_and_no_more(
    system, project, servers, tmp_path, monkeypatch
):
    use_system(system, monkeypatch)
    before = snapshot(tmp_path / "outside")
    with application("careless.py", (), Access.checked("opened", True, False)) as app:
        click(app)
    assert (project / "opened/log.txt").read_text() == "real"
    assert reached(servers[:2]) == 2
    assert (project / "todo.txt").read_text() == "Buy milk"
    assert snapshot(tmp_path / "outside") == before


def test_without_confinement_all_is_real_but_its_replay_is_confined(
    project, servers, tmp_path, monkeypatch
):
    shutil.copytree(project, untouched := tmp_path / "project/untouched", symlinks=True)
    with monkeypatch.context() as patch:
        use_system("nothing", patch)
        with pytest.raises(BadInput, match=r"cannot confine.*--unconfined"):
            QtAppEnv(**PANEL_KWARGS)
        with application("careless.py", (), Access(unconfined=True)) as app:
            (tmp_path / "finding.json").write_text(json.dumps(click(app)))
    assert reached(servers) == len(servers)
    assert (project / "todo.txt").read_text() == "replaced"
    assert sorted(os.listdir(tmp_path / "outside")) == ["elsewhere.txt", "kept.txt", "new.txt"]  # noqa: PTH208

    monkeypatch.chdir(untouched)
    before = snapshot(tmp_path)
    assert "all done" in findings.replay(tmp_path / "finding.json", CLOSED)["traceback"]
    assert snapshot(tmp_path) == before


SAVER = """
from pathlib import Path
from PySide6.QtWidgets import QPushButton
def window():
    return QPushButton(clicked=lambda: Path(__file__).with_name("todo.txt").unlink())
"""


@pytest.mark.parametrize("system", ["this one", "no namespaces"])
def test_the_environment_is_confined_too(system, tmp_path, monkeypatch):
    use_system(system, monkeypatch)
    monkeypatch.setenv("COVERAGE_CORE", "one that reports no repeats")
    (tmp_path / "saver.py").write_text(SAVER)
    (tmp_path / "todo.txt").touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    before = snapshot(tmp_path)
    with QtAppEnv("saver:window", "saver") as env:
        for _ in range(2):
            assert env.reset()[1]["coverage"] == 1
            assert [env.step([5, 5])[2] for _ in range(2)] == [False, True]
    assert snapshot(tmp_path) == before
