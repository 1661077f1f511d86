"""The world model: screens, their actions, where each leads and what it may newly cover."""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from wm.gui.screen import ITEM, Action, Screen
from wm.gui.tester.dream import OUTCOMES, STAY, World
from wm.gui.tester.frontier import Frontier
from wm.gui.tester.gains import Gains
from wm.gui.tester.session import Event

PRIORS = {
    "always": (-3.0, 1.5),
    "own": (1.0, 0.7),
    "own and untried": (1.5, 0.7),
    "item": (-0.7, 0.7),
    "failures": (-1.2, 0.3),
    "frontier": (0.5, 0.4),
    "new facts": (0.5, 0.4),
    "new screen": (0.3, 0.5),
    "runs no code": (-1.0, 0.7),
}
"""What is measured of an action, and the prior mean and deviation of its weight in `Gains`."""

_NEW_CONTROLS, _NEW_FACT = 0.5, 0.25
"""What these discoveries count, where new coverage counts 1."""

_END = 0
"""The screen of an application that has ended."""


@dataclass
class _Record:
    """All that is known of one action."""

    number: int
    groups: list[int]
    own: bool
    item: bool
    tries: int = 0
    failures: int = 0
    """Tries since it last found something."""
    runs_code: bool = False
    facts: set[str] = field(default_factory=set)
    """Those that held at any of its tries."""
    screens: set[int] = field(default_factory=set)
    """Where it was tried."""
    outcomes: deque[int] = field(default_factory=lambda: deque(maxlen=OUTCOMES))
    """The screens that it led to lately, or STAY."""


class WorldModel:
    def __init__(self, statements: int) -> None:
        self._gains, self._frontier = Gains(list(PRIORS.values())), Frontier(statements)
        self._records: list[_Record] = []
        self._by_key: dict[Hashable, _Record] = {}
        self._numbers: dict[frozenset[str], int] = {frozenset(): _END}
        self._offers: list[np.ndarray] = [np.zeros(0, int)]
        """The actions that each screen offered when it was last seen."""
        self._known_facts: set[str] = set()
        self._screen, self._facts = _END, set[str]()
        self._rows = np.zeros((0, len(PRIORS)))
        self._groups = np.zeros((0, 4), int)
        self._outcomes = np.zeros((0, OUTCOMES), int)
        self._tries = np.zeros(0)
        self._here: dict[int, Counter[int]] = {}
        self._measures = self._rows

    def number(self, action: Action) -> int:
        return self._by_key[_key(action)].number

    def learn(self, event: Event) -> None:
        before, facts, known = self._screen, self._facts, len(self._records)
        self._see(event.screen)
        record = None if event.action is None else self._by_key[_key(event.action)]
        covered = self._frontier.add(record and record.number, event.executed)
        if record is not None:
            opened = any(new.own and not new.item for new in self._records[known:])
            changed = not self._facts <= self._known_facts
            found = max(covered > 0, _NEW_CONTROLS * opened, _NEW_FACT * changed)
            self._gains.update(self._measures[record.number], np.array(record.groups), found)
            record.tries += 1
            record.failures = 0 if covered else record.failures + 1
            record.runs_code |= bool(event.executed)
            record.facts |= facts
            record.screens.add(before)
            record.outcomes.append(STAY if self._screen == before else self._screen)
            self._store(record)
        self._known_facts |= self._facts
        self._measure()

    def world(self, allowed: list[int]) -> World:
        """The model as arrays. The present screen is the first, and offers `allowed`."""
        screens = np.unique(self._outcomes[self._outcomes != STAY]).tolist()
        offers = [np.array(allowed), *(self._offers[screen] for screen in screens)]
        table = np.full((len(offers), max(map(len, offers))), len(self._records))
        for row, screen, actions in zip(table, [None, *screens], offers, strict=True):
            actions = allowed if screen == self._screen else actions
            row[: len(actions)] = actions
        leads = np.where(self._outcomes == STAY, STAY, 1 + np.searchsorted(screens, self._outcomes))
        again = self._measures.copy()
        again[:, [2, 6, 7]] = 0
        again[:, 4] = np.log(np.exp(again[:, 4]) + 1)
        gain, second = (self._gains.predict(m, self._groups) for m in (self._measures, again))
        return World.padded(table, leads, gain, second, self._tries)

    def _see(self, screen: Screen | None) -> None:
        if screen is None:
            self._screen, self._facts = _END, set()
            return
        known = len(self._records)
        offered = np.unique([self._record(action).number for action in screen.actions])
        if new := self._records[known:]:
            self._rows = np.concatenate([self._rows, np.zeros((len(new), len(PRIORS)))])
            self._groups = np.concatenate([self._groups, [record.groups for record in new]])
            self._outcomes = np.concatenate([self._outcomes, np.zeros((len(new), OUTCOMES), int)])
            self._tries = np.concatenate([self._tries, np.zeros(len(new))])
            for record in new:
                self._store(record)
        self._screen = self._numbers.setdefault(screen.identity, len(self._numbers))
        self._offers[self._screen : self._screen + 1] = [offered]
        self._facts = set(screen.facts)

    def _record(self, action: Action) -> _Record:
        if (key := _key(action)) not in self._by_key:
            control, gesture = action.control, action.gesture.partition(" ")[0]
            groups = [
                self._gains.group(("kind", control.kind, gesture, control.own), 1.0),
                self._gains.group(("window", control.window), 0.7),
                self._gains.group(("widget", control.widget, gesture), 1.0),
                self._gains.group(("action", key), 0.7),
            ]
            record = _Record(len(self._records), groups, control.own, control.kind == ITEM)
            self._records.append(self._by_key.setdefault(key, record))
        return self._by_key[key]

    def _store(self, r: _Record) -> None:
        idle = r.tries > 0 and not r.runs_code
        self._rows[r.number] = [
            1,
            r.own,
            r.own and not r.tries,
            r.item,
            np.log1p(r.failures),
            0,
            0,
            0,
            idle,
        ]
        self._outcomes[r.number] = np.resize(list(r.outcomes)[::-1] or [STAY], OUTCOMES)
        self._tries[r.number] = r.tries

    def _measure(self) -> None:
        measures = self._rows.copy()
        sizes = self._frontier.sizes(len(self._records))
        measures[:, 5] = np.log1p(sizes)
        for number in np.flatnonzero(sizes > 0.1):
            record = self._records[number]
            measures[number, 6] = np.log1p(len(self._facts - record.facts))
        for number in self._offers[self._screen].tolist():
            record = self._records[number]
            measures[number, 7] = record.runs_code and self._screen not in record.screens
        self._measures = measures


def _key(action: Action) -> Hashable:
    """To the model, the ways to one command are one action."""
    return action.control.command or action.key
