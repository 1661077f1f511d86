"""Real signals, at the moments that once went wrong."""

import signal
import subprocess
import sys

import pytest
from support import start

FAREWELL = "\nInterrupted. The same command goes on from the last checkpoint.\n"
SCRIPT = """
import atexit, contextlib, signal, sys, threading, time
from wm.cli import signals

def terminate(*_):
    signal.raise_signal(signal.SIGTERM)
    time.sleep(0.3)

class Finalised:
    __del__ = terminate

def replaced():
    with contextlib.suppress(KeyboardInterrupt):
        terminate()
    raise ValueError("a library's own error")

def swallowed():
    with contextlib.suppress(BaseException):
        terminate()
    work()

def in_a_finaliser():
    Finalised()
    work()

def twice():
    try:
        terminate()
    finally:
        terminate()
        print("closed")

def always_swallowed():
    signals.PATIENCE_SECONDS = 0.5
    with contextlib.suppress(BaseException):
        terminate()
    while True:
        with contextlib.suppress(BaseException):
            work()

def in_a_first_import():
    import slow

def in_a_later_import():
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    import slow
    work()

def at_exit():
    atexit.register(terminate)

def own_error():
    raise ValueError("a bug")

def work():
    for _ in range(3000):
        time.sleep(0.01)
    print("went on")

with signals.ending_cleanly():
    globals()[sys.argv[1]]()
"""


def ending(case, folder):
    (folder / "slow.py").write_text(
        "import __main__\n__main__.terminate()\nprint('imported', flush=True)"
    )
    command = [sys.executable, "-c", SCRIPT, case]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=100)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("case", "printed"),
    [
        ("replaced", ""),
        ("swallowed", ""),
        ("in_a_finaliser", ""),
        ("always_swallowed", ""),
        ("twice", "closed\n"),
        ("in_a_first_import", ""),
        ("in_a_later_import", "imported\n"),
    ],
)
def test_a_signal_ends_the_command_with_one_line(case, printed, tmp_path):
    assert ending(case, tmp_path) == (143, printed, FAREWELL)


def test_a_signal_after_the_work_is_silent_and_a_bug_is_not(tmp_path):
    assert ending("at_exit", tmp_path) == (-signal.SIGTERM, "", "")
    status, _, err = ending("own_error", tmp_path)
    assert status == 1 and "Traceback" in err


@pytest.mark.parametrize("script", [None, "train_vae.py"])
def test_ctrl_c_during_the_first_slow_import_is_clean(script, tmp_path):
    """Whichever of these is imported first presses it."""
    for name in ("numpy", "click", "tqdm", "gymnasium"):
        (tmp_path / f"{name}.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    process = start("--help", cwd=tmp_path, script=script, env={"PYTHONPATH": str(tmp_path)})
    assert (*process.communicate(timeout=60), process.returncode) == ("", FAREWELL, 130)


def test_ctrl_c_does_not_reach_a_worker_that_is_starting(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, signal\n"
        "from wm.pool.spawn import SpawnPool\n"
        "if __name__ == '__main__':\n"
        "    with SpawnPool(1, 60) as pool:\n"
        "        print(pool.result(pool.submit(abs, -7)))\n"
        "else:\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
    )
    process = start(cwd=tmp_path, script=tmp_path / "script.py")
    assert process.communicate(timeout=60) == ("7\n", "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_whole_process_group_gives_one_line(number, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, signal, time\n"
        "from wm.cli import signals\n"
        "from wm.pool.spawn import SpawnPool\n"
        "if __name__ == '__main__':\n"
        "    signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "    with signals.ending_cleanly(), SpawnPool(1, 60) as pool:\n"
        "        pool.result(pool.submit(abs, -7))\n"
        f"        os.killpg(os.getpid(), {number:d})\n"
        "        time.sleep(30)\n"
    )
    process = start(cwd=tmp_path, script=tmp_path / "script.py", start_new_session=True)
    assert (*process.communicate(timeout=60), process.returncode) == ("", FAREWELL, 128 + number)


@pytest.mark.parametrize("imports", ["wm, gymnasium", "gymnasium, wm"])
def test_the_environments_are_registered_whichever_is_imported_first(imports):
    code = f"import {imports}; print(gymnasium.spec('wm/Dodge-v0').max_episode_steps)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "300\n"
