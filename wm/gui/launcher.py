"""The process that forks a fresh application for each episode and cleans up after it.

It has loaded Qt and coverage.py but none of the application, so a fork is both quick and
fresh. It runs no application code, so it notices the owner's death even during a hang.
"""

import contextlib
import ctypes
import gc
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import psutil

from wm.errors import BadInput
from wm.gui import bytecode, wire
from wm.gui.access import Access
from wm.gui.confinement import Confinement, copies
from wm.gui.programs import is_script, split

APT_GET = (
    "apt-get install libegl1 libgl1 libx11-6 libxkbcommon0 libdbus-1-3 libfontconfig1 "
    "libfreetype6 libglib2.0-0 libseccomp2 fonts-dejavu-core"
)
_FOLDERS = {
    "HOME": "home",
    "XDG_CONFIG_HOME": "home/.config",
    "XDG_CACHE_HOME": "home/.cache",
    "XDG_DATA_HOME": "home/.local/share",
    "XDG_STATE_HOME": "home/.local/state",
    "XDG_RUNTIME_DIR": "run",
    "TMPDIR": "tmp",
    "PWD": "work",
}
_DESKTOP_SETTINGS = ["QT_QPA_PLATFORMTHEME", "QT_FONT_DPI"]
_DESKTOP_SETTINGS += ["QT_SCALE_FACTOR", "QT_SCREEN_SCALE_FACTORS"]
_DESKTOP_SETTINGS += ["DBUS_SESSION_BUS_ADDRESS"]
_EPISODE = "episode"
_FIRST_SCREEN = (1080, 1920)  # height and width until the window's own size is known
_LOG_TAIL = 64_000
_EXIT_WAIT = 2.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def main(descriptor: int, owner: int) -> None:
    """Serve the owner on the inherited socket until it closes the socket or dies."""
    control = socket.socket(fileno=descriptor)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    root = Path(tempfile.mkdtemp(prefix="wm-qt-")).resolve()
    try:
        with contextlib.suppress(ConnectionError):
            wire.send(
                control, {"folder": str(root), "copies": str(root / _EPISODE / copies.FOLDER)}
            )
            _serve(control, owner, root)
    finally:
        _kill_descendants()
        _remove(root)


def _serve(control: socket.socket, owner: int, root: Path) -> None:
    setup, _ = wire.receive(control)
    os.environ["WM_QT_BINDING"] = setup["binding"]
    access = Access(**setup["access"])
    try:
        confinement = Confinement(access, list(map(Path, setup["own_folders"])), root)
    except BadInput as error:
        wire.send(control, {"error": str(error)})
        return
    try:
        from wm.gui import driver, qt, tracing
    except ImportError as error:
        problem = f"Qt cannot be loaded ({error}). On Debian or Ubuntu, run: {APT_GET}"
        wire.send(control, {"error": problem})
        return
    qt.preload()
    folder = root / _EPISODE
    copied = [f"{folder / copies.FOLDER}{file}" for file in setup["files"]]
    tracer = tracing.LineTracer([*setup["files"], *copied])
    (root / "bytecode").mkdir()
    (root / "CACHEDIR.TAG").touch()  # It is no part of an application that lies beside it.
    gc.freeze()  # or a collection in the application would copy the inherited memory
    wire.send(control, {})

    while True:
        request = _next_request(control, owner)
        _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
        if not descriptors:
            return
        with socket.socket(fileno=descriptors[0]) as link:
            link.set_inheritable(False)

            def run(size: list[int] | None = request["size"]) -> None:
                control.close()
                _isolate(folder, size)
                locate = confinement.enter(folder)
                bytecode.cache_in(root / "bytecode")
                entry, program = _relocate(setup, locate)
                driver.run(link, tracer, entry, size, program, access)

            pid = _fork(run)
        wire.send(control, _stop(pid, _next_request(control, owner)["how"], folder))


def _next_request(control: socket.socket, owner: int) -> wire.Message:
    # A fork of the owner can hold the socket open after the owner's death.
    while not select.select([control], [], [], 1.0)[0]:
        if os.getppid() != owner:
            raise ConnectionError("the owner is gone")
    return wire.receive(control)[0]


def _fork(run: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        run()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _isolate(folder: Path, size: list[int] | None) -> None:
    """Give this process empty folders, a log for stderr and a screen of the window's size."""
    for variable, name in _FOLDERS.items():
        (folder / name).mkdir(mode=0o700, parents=True)
        os.environ[variable] = str(folder / name)
    tempfile.tempdir = None
    os.chdir(os.environ["PWD"])
    with (folder / "stderr").open("ab") as log:
        os.dup2(log.fileno(), 2)

    height, width = size or _FIRST_SCREEN
    screen = {"name": "wm", "width": width, "height": height, "logicalDpi": 96, "dpr": 1}
    config = folder / "screen.json"
    config.write_text(json.dumps({"windowFrameMargins": False, "screens": [screen]}))
    os.environ["QT_QPA_PLATFORM"] = f"offscreen:configfile={config}"
    # A link opens no browser, and the print dialog finds no printer.
    os.environ |= {"BROWSER": "true", "CUPS_SERVER": str(folder / "no-printers")}
    for variable in _DESKTOP_SETTINGS:
        os.environ.pop(variable, None)


def _relocate(setup: wire.Message, locate: Callable[[str], str]) -> tuple[str, wire.Message | None]:
    """Set the search path, and return the entry and the program, as this process finds them."""
    places = (place for path in setup["search_path"] for place in (locate(path), path))
    sys.path[:] = dict.fromkeys(places)
    entry = setup["factory"]
    source = split(entry)[0]
    if is_script(source):
        entry = locate(source) + entry.removeprefix(source)
    program = setup["program"]
    return entry, program and program | {"modules": locate(program["directory"])}


def _stop(pid: int, how: str, folder: Path) -> wire.Message:
    """End the application: 'kill' it, 'abort' it for a traceback, or 'wait' for its exit."""
    status = _exit_status(pid, _EXIT_WAIT if how == "wait" else 0)
    log = ""
    if status is None and how != "kill":
        os.kill(pid, signal.SIGABRT)
        ended = _exit_status(pid, _EXIT_WAIT) is not None
    else:
        ended = status is not None
    if not ended:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    _kill_descendants()
    with contextlib.suppress(OSError), (folder / "stderr").open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL))
        log = file.read().decode(errors="replace")
    _remove(folder)
    return {"status": status, "log": log}


def _exit_status(pid: int, patience: float) -> int | None:
    deadline = time.monotonic() + patience
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.002)


def _kill_descendants() -> None:
    """Kill whatever the application started. Orphans, detached ones too, come to a subreaper."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            os.wait()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the application left a read-only folder
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
