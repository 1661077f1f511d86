"""A session made durable: it is journaled, its crashes are saved and shrunk, and it is reported."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from wm import files
from wm.gui import findings, shrinking
from wm.gui.access import CLOSED, Access
from wm.gui.application import Application
from wm.gui.findings import Finding
from wm.gui.programs import is_script, own_code, searching, split
from wm.gui.settings import Settings
from wm.gui.sources import module_paths
from wm.gui.tester import exports, folder, report
from wm.gui.tester.journal import Entry, Journal
from wm.gui.tester.learner import Learner
from wm.gui.tester.monkey import Monkey
from wm.gui.tester.session import MakeStrategy, Session
from wm.progress import progress_bar

log = logging.getLogger(__name__)

STRATEGIES: dict[str, MakeStrategy] = {"learner": Learner, "monkey": Monkey}
SCREEN = (800, 1280)
HANG_SECONDS = 5.0

_SHRINKING_SHARE = 1 / 4
"""What shrinking may add to a time limit."""


@contextmanager
def application(
    entry: str, cover: tuple[str, ...] = (), access: Access = CLOSED
) -> Iterator[Application]:
    """A program, found as `python` would find it. By default its own code is measured."""
    with searching([Path.cwd()]):
        settings = Settings.checked(entry, cover or own_code(entry), SCREEN, HANG_SECONDS, True)
        app = Application(settings, Path.cwd(), access)
    with closing(app):
        yield app


class Run:
    """The caller holds the folder's lock."""

    def __init__(self, path: Path, session: Session, options: dict[str, Any]) -> None:
        folder.claim(path, options, session.app)
        self._path, self._session, self._options = path, session, options
        self._journal = Journal(path / folder.JOURNAL)
        self._seconds, self._replayed = 0.0, 0
        self._curve: list[tuple[int, float, int]] = []
        """Steps, seconds and covered statements, whenever those grew."""
        for entry in self._journal.read():
            session.absorb(entry.event)
            self._note(entry)
        self._earlier_steps = session.steps

    def test(self, steps: float, seconds: float) -> dict[str, Any]:
        """Go on until either total is reached. The outputs are written however it ends."""
        try:
            self._explore(steps, seconds)
            deadline = time.monotonic() + _SHRINKING_SHARE * seconds
            for name in self._names():
                self._shrink(name, deadline)
        finally:
            results = self._write() if self._curve else {}
        return results

    def _explore(self, steps: float, seconds: float) -> None:
        session, began = self._session, time.monotonic() - self._seconds

        def unfinished() -> bool:
            return session.steps < steps and self._seconds < seconds

        if session.steps and unfinished():
            log.info("Going on from step %d", session.steps)
        replayed = 0
        if unfinished():
            replayed = session.return_to_episode() if self._curve else self._recheck()
        total = None if steps == math.inf else steps
        with progress_bar(total=total, initial=session.steps, unit=" steps") as bar:
            while unfinished():
                entry = Entry(session.advance(), round(time.monotonic() - began, 3), replayed)
                self._journal.add(entry)
                self._note(entry)
                replayed = 0
                bar.set_postfix_str(self._state(), refresh=False)
                bar.update(entry.event.step is not None)

    def _recheck(self) -> int:
        """Keep the findings on earlier code that still crash. Returns the steps taken."""
        spent = 0
        for path in folder.earlier_findings(self._path):
            earlier = findings.read(path)
            finding, steps = findings.play(self._session.app, earlier)
            spent += steps
            if finding is None:
                log.info("%s crashes no more", path.stem)
            else:
                self._save(finding | {"wait": earlier.get("wait", findings.WAIT)})
        return spent

    def _save(self, finding: Finding) -> None:
        path, step = self._file(finding["name"]), self._session.steps
        files.write_json(path, finding | self._module_folders() | {"found_at": step})
        log.info("Found at step %d: %s (%s)", step, exports.summary(finding), path)

    def _names(self) -> list[str]:
        """Of the saved findings: those kept from earlier code, then this session's in order."""
        saved = sorted(path.stem for path in (self._path / folder.FINDINGS).glob("*.json"))
        met = [name for name in self._session.crashes if name in saved]
        return [*(name for name in saved if name not in met), *met]

    def _state(self) -> str:
        session = self._session
        covered, total = len(session.covered), len(session.statements)
        return f"{covered} of {total} statements, {len(self._names())} finding(s)"

    def _note(self, entry: Entry) -> None:
        session, crash = self._session, entry.event.crash
        self._seconds, self._replayed = entry.seconds, self._replayed + entry.replayed
        if not self._curve or len(session.covered) > self._curve[-1][2]:
            self._curve.append((session.steps, entry.seconds, len(session.covered)))
        if crash is not None and not self._file(crash.name).exists():
            app = session.app
            self._save(findings.describe(*session.crashes[crash.name], app.settings, app.access))

    def _module_folders(self) -> dict[str, list[str]]:
        """Where a module was found, for a replay that has another search path."""
        source = split(self._session.app.settings.factory)[0]
        with searching([Path.cwd()]):
            roots = [] if is_script(source) else module_paths(source.partition(".")[0])
        return {"module_folders": [str(root.parent) for root in roots]}

    def _shrink(self, name: str, deadline: float) -> None:
        app, finding = self._session.app, findings.read(path := self._file(name))
        if "reproduced" in finding:
            return
        log.info("Shrinking %s from %d step(s)", name, len(finding["steps"]))
        finding, spent = shrinking.shrink(app, finding, lambda: None, deadline)
        app.start()
        for step in finding["steps"][:-1]:
            if app.running:
                spent, _ = spent + 1, app.perform(step)
        if app.running and (png := app.screenshot()):
            files.write_bytes(path.with_suffix(".png"), png)
        files.write_json(path, finding | {"steps_to_shrink": spent})

    def _file(self, name: str) -> Path:
        return self._path / folder.FINDINGS / f"{name}.json"

    def _write(self) -> dict[str, Any]:
        session, path = self._session, self._path
        found = [findings.read(self._file(name)) for name in self._names()]
        results = self._options | {
            "options": session.app.access.options(),
            "repeated": 0 < self._earlier_steps == session.steps,
            "steps": session.steps,
            "earlier_steps": self._earlier_steps,
            "replayed_steps": self._replayed + sum(f.get("steps_to_shrink", 0) for f in found),
            "starts": session.starts,
            "seconds": self._seconds,
            "coverage": {
                "covered": len(session.covered),
                "statements": len(session.statements),
                "curve": self._curve,
            },
            "findings": [finding["name"] for finding in found],
        }
        files.write_json(path / folder.RESULTS, results)
        exports.write(path, session, found, results)
        report.write(path, session, found, results)
        return results
