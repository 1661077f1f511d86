"""What Windows does otherwise, staged on this system. Ray's part is in `test_ray.py`."""

import _thread
import os
import threading
import time
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

import wm
from wm import files
from wm.pool.scratch import Scratch
from wm.pool.spawn import SpawnPool
from wm.run.stage import StageFolder


def test_a_dead_worker_is_noticed_though_its_pipe_stays_open(monkeypatch):
    """Windows keeps a copy of the pipe in the parent until the worker has started."""
    kept, close = [], Connection.close

    def close_but_keep_a_copy(end):
        if end.writable:
            kept.append(os.dup(end.fileno()))
        close(end)

    resource_tracker.ensure_running()
    with SpawnPool(1, 60) as pool:
        monkeypatch.setattr(Connection, "close", close_but_keep_a_copy)
        monkeypatch.setenv("PYTHONHOME", "/nowhere")  # Python dies as it starts.
        failure = pool.submit(int).exception(timeout=60)
    for descriptor in kept:
        os.close(descriptor)
    assert kept and isinstance(failure, wm.RunFailed) and "as it started" in str(failure)


def test_ctrl_c_ends_the_wait_for_a_task_without_a_signal_to_wake_it():
    """As on Windows, `interrupt_main` only sets a flag."""
    with SpawnPool(1, 60) as pool:
        task = pool.submit(time.sleep, 30)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, _thread.interrupt_main).start()
            pool.result(task)
        assert not task.done()


def test_a_checkpoint_waits_for_a_reader_to_let_go(tmp_path, monkeypatch):
    stage, replace, refusals = StageFolder(tmp_path), Path.replace, {}

    def refuse_twice(source, target):
        refusals[target] = refusals.get(target, 0) + 1
        if refusals[target] % 3:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_twice)
    stage.begin({}, "")
    for step in (1, 2):
        stage.save(step, {}, step)
    assert stage.restore() == ({}, 2)
    assert files.read_arrays(stage / "previous.safetensors") == ({}, 1)

    monkeypatch.setattr(files, "_PAUSES", [0])
    with pytest.raises(wm.RunFailed, match="cannot be written: Access is denied"):
        stage.save(3, {}, 3)
    assert stage.restore() == ({}, 2)


def test_without_the_right_to_make_links_an_environment_finds_its_files(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("A required privilege is not held by the client")

    (tmp_path / "level.txt").write_text("found")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "symlink_to", refuse)
    scratch = Scratch()
    folder = scratch.folder()
    assert (folder / "level.txt").read_text() == "found"
    scratch.close()
    assert [path.name for path in tmp_path.iterdir()] == ["level.txt"]
