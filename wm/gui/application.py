"""The owner's handle on an application that runs in another process."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wm.errors import BadInput, RunFailed
from wm.gui import crashes, data_files, wire
from wm.gui.access import CLOSED, Access
from wm.gui.crashes import Crash
from wm.gui.own_folders import own_folders
from wm.gui.programs import binding_of, is_script, own_files, split
from wm.gui.screen import Screen
from wm.gui.settings import Settings, require
from wm.gui.sources import absolute, source_files
from wm.gui.steps import Step, locate, printable

_START_TIMEOUT = 60.0
_WAIT_PAUSE = 0.02
_LAUNCHER_GONE = "The process that starts the Qt application has ended."
_BOOT = (
    "import sys; descriptor, owner, *sys.path[:] = sys.argv[1:]; "
    "from wm.gui.launcher import main; main(int(descriptor), int(owner))"
)


@dataclass(frozen=True)
class Outcome:
    """What starting or clicking led to."""

    lines: dict[str, list[int]] = field(default_factory=dict)  # executed for the first time
    repainted: bool = False
    ended: bool = False
    crash: Crash | None = None
    executed: dict[str, list[int]] = field(default_factory=dict)  # for the first time or not


class Application:
    """Starts the application any number of times, one instance at a time.

    A factory's window is fitted to `size`, and `frame` shows it after each click. A program
    starts as it likes on a screen of that size, and `screen` lists its controls after each step.
    `program_in` is the directory in which its user would start it. Either is confined, apart from
    what `access` opens.
    """

    def __init__(
        self, settings: Settings, program_in: Path | None = None, access: Access = CLOSED
    ) -> None:
        if sys.platform == "win32":
            raise BadInput("Testing a Qt application needs Linux. On Windows, run wm in WSL.")
        require("coverage")
        self.settings = settings
        self.access = access
        self.size = settings.size
        self.frame: NDArray[np.uint8] = np.zeros((0, 0, 3), np.uint8)
        self.screen = Screen()
        self._title = f"{'application' if program_in else 'factory'} '{settings.factory}'"
        factory = _absolute_factory(settings.factory, self._title)
        self.files = frozenset(source_files(settings.cover))
        binding = binding_of(factory, self.files) if program_in else "PySide6"
        require(binding)
        self._executed: dict[str, set[int]] = {}
        self._link: socket.socket | None = None
        self._output = ""
        self._copies = ""
        """Where the application's folders are copied to, if they are. No message shows it."""
        sources = {*self.files, *(own_files(factory) if program_in else [])}
        own = own_folders(factory, sources)
        self.inputs = list(own)
        """The folders and files that make up the application."""
        program = None
        if program_in:
            data = data_files.named_in(sources, program_in)
            program = {"directory": str(program_in), "data": data}
            self.inputs += [program_in / name for name in data]
        search_path = [str(Path(entry).absolute()) for entry in sys.path]
        # The user's modules must not hide those that the launcher needs, unless wm is among them.
        projects = {str(Path.cwd()), str(program_in)} - {str(Path(__file__).parents[2])}
        paths = sorted(search_path, key=projects.__contains__)

        self._control, theirs = socket.socketpair()
        with theirs:
            launcher = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *paths],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={"PYTHONHASHSEED": "0", "QT_HASH_SEED": "0", **os.environ},
                start_new_session=True,  # it must survive a signal to our group, to clean up
            )
        folders: list[str] = []
        ours = (os.getpid(), launcher, self._control, folders)
        self._shut_down = weakref.finalize(self, _shut_down, *ours)
        try:
            greeting = self._ask_launcher(None)
            folders.append(greeting["folder"])
            self._copies = greeting["copies"]
            setup: wire.Message = {
                "factory": factory,
                "files": sorted(self.files),
                "binding": binding,
            }
            setup |= {"access": vars(access), "own_folders": list(map(str, own))}
            reply = self._ask_launcher(setup | {"program": program, "search_path": search_path})
            if "error" in reply:
                raise BadInput(reply["error"])
            if self.size is None:
                self.start()
                self.stop()
        except BaseException:
            self.close()
            raise

    @property
    def running(self) -> bool:
        return self._link is not None

    def start(self) -> Outcome:
        """Start a fresh instance. Raises BadInput if it does not get as far as a window."""
        self.stop()
        link, theirs = socket.socketpair()
        with theirs:
            try:
                wire.send(self._control, {"size": self.size})
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            except OSError:
                link.close()
                raise RunFailed(_LAUNCHER_GONE) from None
        self._link, self._executed = link, {}
        outcome = self._exchange(None, max(_START_TIMEOUT, self.settings.timeout))
        if outcome.ended:
            reason = crashes.why_no_start(outcome.crash, self._output)
            raise BadInput(f"{self._title} failed to start: {printable(reason)}")
        self.size = self.size or (self.frame.shape[0], self.frame.shape[1])
        return outcome

    def click(self, x: int, y: int) -> Outcome:
        return self.perform({"gesture": "click", "position": [x, y]})

    def perform(self, step: Step) -> Outcome:
        """Make a step's gesture on the control that it names, or else at its position."""
        request = step | {"position": locate(step, self.screen) or step["position"]}
        return self._exchange(request, self.settings.timeout)

    def wait(self, seconds: float) -> Outcome:
        """Let timers and threads run for this long, or until the application ends."""
        deadline, outcome = time.monotonic() + seconds, Outcome()
        while not outcome.ended and time.monotonic() < deadline:
            time.sleep(_WAIT_PAUSE)
            outcome = self.perform({"gesture": "wait", "position": [0, 0]})
        return outcome

    def screenshot(self) -> bytes:
        """The windows as a PNG file, or nothing if the application does not answer."""
        return bytes(self._ask("screenshot")[1])

    def targets(self) -> list[list[int]]:
        """[x, y, width, height] of each control that takes clicks now."""
        return self._ask("targets")[0].get("targets", [])

    def _ask(self, question: str) -> tuple[wire.Message, bytearray]:
        assert self._link is not None
        try:
            wire.send(self._link, {"question": question})
            return wire.receive(self._link)
        except OSError:
            # Whatever happened, the next click finds the link closed and reports it.
            with contextlib.suppress(OSError):
                self._link.shutdown(socket.SHUT_WR)
            return {}, bytearray()

    def stop(self, how: str = "kill") -> wire.Message:
        """End the running instance, if any. Returns its exit status and its stderr."""
        if self._link is None:
            return {}
        link, self._link = self._link, None
        with link:
            end = self._ask_launcher({"how": how})
        self._output = end["log"]
        return end

    def close(self) -> None:
        self._shut_down()
        if self._link is not None:
            self._link.close()
            self._link = None

    def _exchange(self, request: wire.Message | None, timeout: float) -> Outcome:
        assert self._link is not None
        self._link.settimeout(timeout)
        try:
            if request is not None:
                wire.send(self._link, request)
            reply, pixels = wire.receive(self._link, self._copies)
        except TimeoutError:
            return self._lost("abort", timeout)
        except ConnectionError:
            return self._lost("wait", timeout)
        if "error" in reply:
            self.stop()
            raise BadInput(printable(reply["error"]))
        if pixels:
            height, width = reply["size"]
            rows = np.frombuffer(pixels, np.uint8).reshape(height, -1)  # Qt pads the rows
            self.frame = rows[:, : width * 3].reshape(height, width, 3)
        report = reply["exception"]
        crash = crashes.from_exception(report, self.files) if report else None
        ended = crash is not None or "quit" in reply
        if ended:
            self.stop()
        before = self.screen
        if "screen" in reply:
            self.screen = Screen.of(reply["screen"])
        changed = bool(pixels) or self.screen != before
        return Outcome(self._first_time(reply["lines"]), changed, ended, crash, reply["lines"])

    def _first_time(self, executed: dict[str, list[int]]) -> dict[str, list[int]]:
        new = {}
        for file, lines in executed.items():
            known = self._executed.setdefault(file, set())
            if fresh := set(lines) - known:
                new[file] = sorted(fresh)
                known |= fresh
        return new

    def _lost(self, how: str, timeout: float) -> Outcome:
        end = self.stop(how)
        crash = None
        if end["status"] is None:
            crash = crashes.from_hang(timeout, end["log"], self.files)
        elif end["status"] != 0:
            crash = crashes.from_death(end["status"], end["log"], self.files)
        return Outcome(ended=True, crash=crash)

    def _ask_launcher(self, request: wire.Message | None) -> wire.Message:
        try:
            if request is not None:
                wire.send(self._control, request)
            return wire.receive(self._control, self._copies)[0]
        except OSError:
            raise RunFailed(_LAUNCHER_GONE) from None


def _absolute_factory(factory: str, title: str) -> str:
    source, name = split(factory)
    if not is_script(source):
        return factory
    path = absolute(source)
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        raise BadInput(f"{title} cannot be imported: there is no file {path}")
    return f"{path}:{name}" if name else str(path)


def _shut_down(owner: int, launcher: Any, control: socket.socket, folders: list[str]) -> None:
    if os.getpid() != owner:
        return
    with control, contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    try:
        launcher.wait(timeout=20)
    except subprocess.TimeoutExpired:
        launcher.kill()
        launcher.wait()
    for folder in folders:  # still there only if the launcher was killed
        shutil.rmtree(folder, ignore_errors=True)
