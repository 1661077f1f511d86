"""Cuts the clicks or steps of a finding down to a short reproduction, by delta debugging."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from wm.gui.application import Application, Outcome
from wm.gui.findings import route_key
from wm.gui.steps import locate

Clicks = list[Any]
"""Pixels `[x, y]`, or steps."""

# The budget counts work, not time, so the result does not depend on the machine.
MAX_TRIALS = 400
MAX_CLICKS = 10_000
MAX_HANGS = 8  # each costs a whole timeout


def shrink(
    app: Application, finding: Any, on_click: Callable[[], None], deadline: float = math.inf
) -> tuple[Any, int]:
    """The shrunk finding and the number of clicks spent. `deadline` is of `time.monotonic`."""
    search = _Search(app, finding, on_click, deadline)
    reproduced = search.attempt(search.best)
    if reproduced:
        search.attempt(search.effective)
        previous = None
        while previous != search.best and not search.exhausted:
            previous = search.best
            for length in _cut_lengths(len(search.best)):
                search.cut(length)
    shrunk = {
        route_key(finding): search.best,
        "traceback": search.traceback,
        "reproduced": reproduced,
    }
    return finding | shrunk, search.clicks_spent


def _cut_lengths(count: int) -> Iterator[int]:
    """Halves, quarters and so on, then each short length: a detour takes a few clicks."""
    length = count // 2
    while length > 0:
        yield length
        length = max(length // 2, 5) if length > 5 else length - 1


class _Search:
    def __init__(
        self, app: Application, finding: Any, on_click: Callable[[], None], deadline: float
    ) -> None:
        self._app, self._on_click, self._deadline = app, on_click, deadline
        self._name = finding["name"]
        self._tried: set[str] = set()
        self._hangs = 0
        self.clicks_spent = 0
        self.traceback: str = finding["traceback"]
        self.best: Clicks = list(finding[route_key(finding)])
        self.effective: Clicks = []  # the clicks of `best` that had a visible effect

    @property
    def exhausted(self) -> bool:
        enough = len(self._tried) >= MAX_TRIALS or self.clicks_spent >= MAX_CLICKS
        return enough or self._hangs >= MAX_HANGS or time.monotonic() > self._deadline

    def cut(self, length: int) -> None:
        """Try leaving out runs of this length, keeping the last click, which sets off the crash."""
        start = 0
        while start + length < len(self.best) and not self.exhausted:
            if not self.attempt(self.best[:start] + self.best[start + length :]):
                start += max(1, length // 3)

    def attempt(self, clicks: Clicks) -> bool:
        """Play the clicks on a fresh application, and keep them if the same crash follows."""
        if str(clicks) in self._tried:
            return False
        self._tried.add(str(clicks))
        self._app.start()
        played, effective = [], []
        for click in clicks:
            if (outcome := self._play(click)) is None:
                continue
            played.append(click)
            self.clicks_spent += 1
            self._on_click()
            if outcome.repainted or outcome.lines or outcome.ended:
                effective.append(click)
            if crash := outcome.crash:
                self._hangs += crash.kind == "hang"
                if crash.name == self._name:
                    self.best, self.effective = played, effective
                    self.traceback = crash.traceback
                    return True
            if outcome.ended:
                break
        return False

    def _play(self, click: Any) -> Outcome | None:
        """A step whose control is gone is left out: its position now means something else."""
        if not isinstance(click, dict):
            return self._app.click(*click)
        if "widget" in click and locate(click, self._app.screen) is None:
            return None
        return self._app.perform(click)
