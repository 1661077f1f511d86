"""Cuts the clicks or steps of a finding down to a short reproduction, by delta debugging."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from wm.gui.application import Application, Outcome
from wm.gui.findings import WAIT, route_key
from wm.gui.steps import locate

Clicks = list[Any]
"""Pixels `[x, y]`, or steps."""

# The budget counts work, not time, so the result does not depend on the machine.
MAX_TRIALS = 400
MAX_CLICKS = 10_000
MAX_HANGS = 8  # each costs a whole timeout
MAX_WAITS = 25  # for a late crash that does not come


def shrink(
    app: Application, finding: Any, on_click: Callable[[], None], deadline: float = math.inf
) -> tuple[Any, int]:
    """The shrunk finding and the number of clicks spent. `deadline` is of `time.monotonic`."""
    search = _Search(app, finding, on_click, deadline)
    reproduced = search.attempt(search.best)
    if reproduced:
        search.notice_delay()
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
    if search.wait:
        shrunk["wait"] = round(search.wait, 2)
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
        self._hangs = self._waits = 0
        self._seconds = 0.0
        """From the first step of the best attempt to its crash."""
        self._late = False
        """Whether that came only after its last step."""
        self.wait: float = finding.get("wait", WAIT) if finding["version"] > 1 else 0.0
        self.clicks_spent = 0
        self.traceback: str = finding["traceback"]
        self.best: Clicks = list(finding[route_key(finding)])
        self.effective: Clicks = []  # the clicks of `best` that had a visible effect

    @property
    def exhausted(self) -> bool:
        enough = len(self._tried) >= MAX_TRIALS or self.clicks_spent >= MAX_CLICKS
        slow = self._hangs >= MAX_HANGS or self._waits >= MAX_WAITS
        return enough or slow or time.monotonic() > self._deadline

    def notice_delay(self) -> None:
        """Go on waiting after each attempt only if a timer or a thread brings the crash."""
        if self.wait and not self._late and len(self.best) > 1:
            self._late = self.attempt(self.best[:-1])
        self.wait = self._seconds + WAIT if self._late else 0.0

    def cut(self, length: int) -> None:
        """Try leaving out runs of this length, keeping the last click if it sets off the crash."""
        start = 0
        while length < len(self.best) and not self.exhausted:
            if start + length >= len(self.best) + bool(self.wait):
                break
            if not self.attempt(self.best[:start] + self.best[start + length :]):
                start += max(1, length // 3)

    def attempt(self, clicks: Clicks) -> bool:
        """Play the clicks on a fresh application, and keep them if the same crash follows."""
        if str(clicks) in self._tried:
            return False
        self._tried.add(str(clicks))
        self._app.start()
        played, effective, began = [], [], time.monotonic()
        for click in clicks:
            if (outcome := self._play(click)) is None:
                continue
            played.append(click)
            self.clicks_spent += 1
            self._on_click()
            if outcome.repainted or outcome.lines or outcome.ended:
                effective.append(click)
            if outcome.ended:
                crash, late = outcome.crash, False
                break
        else:
            crash, late = self._app.wait(self.wait).crash, True
        self._hangs += crash is not None and crash.kind == "hang"
        if crash is None or crash.name != self._name or not played:
            self._waits += late and bool(self.wait)
            return False
        self.best, self.effective, self.traceback = played, effective, crash.traceback
        self._seconds, self._late = time.monotonic() - began, late
        return True

    def _play(self, click: Any) -> Outcome | None:
        """A step whose control is gone is left out: its position now means something else."""
        if not isinstance(click, dict):
            return self._app.click(*click)
        if "widget" in click and locate(click, self._app.screen) is None:
            return None
        return self._app.perform(click)
