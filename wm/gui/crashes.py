"""Describes a crash, and names it so that the same crash always gets the same name."""

import hashlib
import linecache
import re
import signal
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wm.gui.wire import Message

_DUMP_START = "Fatal Python error"
_DUMP_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_CHAINING = re.compile(r"\n\n(?:The above exception was|During handling of the above) .*:\n\n")
# The heading and the frames before an exception's own line. A group's are drawn in a box.
_STACK = re.compile(r"\A(?:(?:Traceback \(most|  \+ |  \|  |  [^|]).*\n)*")
_PLACE = re.compile(r'^  File "(.*)", line (\d+)', re.MULTILINE)
_LONGEST_SUMMARY = 200
_OWN_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Crash:
    name: str
    kind: str  # "exception", "crash" or "hang"
    traceback: str

    @property
    def summary(self) -> str:
        """One short line. For an exception, its type and the start of its message."""
        text = self.traceback
        if self.kind == "exception":
            text = _STACK.sub("", _CHAINING.split(text)[-1]).removeprefix("  | ")
        line = text.strip().partition("\n")[0]
        return line if len(line) <= _LONGEST_SUMMARY else f"{line[:_LONGEST_SUMMARY]}..."


class _Frame(NamedTuple):
    file: str
    line: int
    function: str


def from_exception(report: Message, files: Container[str]) -> Crash:
    frames = _measured([_Frame(*frame) for frame in report["frames"]], files)
    name = _name("exception", report["type"], frames[-1] if frames else None, by_line=True)
    return Crash(name, "exception", report["traceback"])


def from_death(status: int, log: str, files: Container[str]) -> Crash:
    """A process that ended by a signal (negative status) or with a failure status."""
    cause = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
    before, dump = _split(log)
    frames = _measured(_click_frames(dump), files)
    name = _name("crash", str(status), frames[-1] if frames else None, by_line=True)
    text = f"The application ended with {cause}.\n{dump}"
    if last_words := before.strip().splitlines()[-5:]:
        text += "\nIts last output:\n" + "\n".join(last_words) + "\n"
    return Crash(name, "crash", text)


def from_hang(timeout: float, log: str, files: Container[str]) -> Crash:
    """A hang is named after the slot, because the line where a loop is caught varies."""
    dump = _split(log)[1].partition("\n")[2]
    frames = _measured(_click_frames(dump), files)
    slot = frames[0] if frames else None
    name = _name("hang", "", slot, by_line=slot is not None and slot.function == "<lambda>")
    return Crash(name, "hang", f"The application did not answer within {timeout:g} s.\n{dump}")


def why_no_start(crash: Crash | None, log: str) -> str:
    if crash is not None and crash.kind == "exception":
        places = [f" ({file}, line {line})" for file, line in _PLACE.findall(crash.traceback)]
        return crash.summary + "".join(places[-1:])
    reason = crash.summary if crash else "It quit or showed no window."
    last = " ".join(_split(log)[0].strip().splitlines()[-3:])[-2 * _LONGEST_SUMMARY :]
    return f"{reason} Its last output: {last}" if last else reason


def _split(log: str) -> tuple[str, str]:
    """What the application wrote to stderr, and faulthandler's dump after it."""
    before, start, dump = log.rpartition(_DUMP_START)
    if not start:
        return log, ""
    return before, start + dump.partition("\nExtension modules:")[0]


def _click_frames(dump: str) -> list[_Frame]:
    """The current thread's frames inside the latest click, outermost first."""
    frames: list[_Frame] = []
    for line in dump.partition("Current thread")[2].splitlines()[1:]:
        match = _DUMP_FRAME.fullmatch(line)
        if match is None:
            break
        # faulthandler writes characters outside ASCII as escapes.
        file = _ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)), match[1])
        if Path(file).parent == _OWN_FOLDER:
            break
        frames.insert(0, _Frame(file, int(match[2]), match[3]))
    return frames


def _measured(frames: Sequence[_Frame], files: Container[str]) -> Sequence[_Frame]:
    """The frames in the application's own files, or all of them if there are none."""
    return [frame for frame in frames if str(Path(frame.file).resolve()) in files] or frames


def _name(kind: str, cause: str, site: _Frame | None, by_line: bool) -> str:
    """Hashes the line's text and the file's base name, which survive edits and moves."""
    parts = [kind, cause]
    function = ""
    if site is not None:
        function = re.sub(r"[^A-Za-z0-9_]", "", site.function).strip("_")[:40]
        parts += [Path(site.file).name, site.function]
        if by_line:
            linecache.checkcache(site.file)
            parts.append(linecache.getline(site.file, site.line).strip())
    digest = hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
    return f"{kind}-{function or 'unknown'}-{digest}"
