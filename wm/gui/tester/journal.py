"""A session's events, one on each line of a file, so that an interrupted one can go on."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from wm import files
from wm.errors import BadInput
from wm.gui.crashes import Crash
from wm.gui.screen import Action, Control, Fact, Screen
from wm.gui.tester.session import Event


class Entry(NamedTuple):
    event: Event
    seconds: float
    """Since the run began, without its pauses."""
    replayed: int
    """Steps taken just before it, to return to where an interrupted run was."""


class Journal:
    """A control or a fact is written out once, and then goes by its number. Read before adding."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._numbers: dict[Control | Fact, int] = {}
        self._checksum = 0
        """Of all lines so far. Each line begins with it."""

    def read(self) -> Iterator[Entry]:
        """A last line that was cut short is dropped."""
        if not self._path.exists():
            return
        known: list[Any] = []
        checksum = whole = 0
        with files.writing(self._path), self._path.open("r+b") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    os.ftruncate(file.fileno(), whole)
                    break
                stated, _, text = line.partition(b" ")
                checksum, whole = zlib.crc32(text, checksum), whole + len(line)
                if stated != b"%08x" % checksum:
                    advice = "choose another folder with -o"
                    raise BadInput(f"{self._path} is damaged in line {number}; {advice}")
                yield _entry(json.loads(text), known)
        self._numbers = {each: number for number, each in enumerate(known)}
        self._checksum = checksum

    def add(self, entry: Entry) -> None:
        (action, step, executed, screen, crash) = vars(entry.event).values()
        new: list[Control | Fact] = []

        def number(value: Control | Fact) -> int:
            if value not in self._numbers:
                self._numbers[value] = len(self._numbers)
                new.append(value)
            return self._numbers[value]

        row = {
            "seconds": entry.seconds,
            "replayed": entry.replayed,
            "step": step,
            "action": action and [number(action.control), action.gesture],
            "executed": executed,
            "screen": screen
            and [list(map(number, screen.controls)), list(map(number, screen.facts))],
            "crash": crash and vars(crash),
            "new": new,
        }
        text = json.dumps(row, separators=(",", ":")).encode() + b"\n"
        self._checksum = zlib.crc32(text, self._checksum)
        with files.writing(self._path), self._path.open("ab") as file:
            file.write(b"%08x %s" % (self._checksum, text))


def _entry(row: dict[str, Any], known: list[Any]) -> Entry:
    known += [tuple(each) if len(each) == 2 else Control.of(each) for each in row["new"]]
    action = row["action"] and Action(known[row["action"][0]], row["action"][1])
    screen = row["screen"] and Screen(*(tuple(known[n] for n in part) for part in row["screen"]))
    crash = row["crash"] and Crash(**row["crash"])
    event = Event(action, row["step"], row["executed"], screen, crash)
    return Entry(event, row["seconds"], row["replayed"])
