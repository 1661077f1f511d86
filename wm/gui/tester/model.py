"""The world model: screens, their actions, where each leads and what it may newly cover."""

from collections import defaultdict, deque
from collections.abc import Hashable

import numpy as np

from wm.gui.screen import ACCEPT, ANYWHERE, ITEM, REJECT, Action, Screen
from wm.gui.tester.dream import OUTCOMES, STAY, World
from wm.gui.tester.frontier import Frontier
from wm.gui.tester.gains import Gains
from wm.gui.tester.session import Event

PRIORS = {
    "always": (-4.0, 1.5),
    "own": (1.5, 0.5),
    "own and untried": (1.5, 0.5),
    "item": (-0.7, 0.5),
    "accepts": (1.0, 0.5),
    "failures": (-1.2, 0.2),
    "failures, if it varies": (0.4, 0.2),
    "runs no code": (-1.0, 0.5),
    "frontier": (0.5, 0.3),
    "its siblings' frontier": (0.5, 0.3),
    "new facts at its frontier": (0.5, 0.3),
    "prepares a frontier": (0.7, 0.3),
    "new screen": (0.3, 0.3),
}
"""What is measured of an action, and the prior mean and deviation of its weight in `Gains`."""

_NEW_CONTROLS, _NEW_FACT, _PREPARED = 0.5, 0.2, 0.4
"""What else counts as a find, where new coverage counts 1."""
_PREPARING_STEPS = 3

_END = 0
"""The screen of an application that has ended."""
_BACK = -2
"""An outcome: the screen from which the action's window was opened."""
_CLOSES = (ACCEPT, REJECT, "window", "choice", "entry")
_VARIES = ("type", "edit", "key", "drag")

_ACTION = np.dtype(
    [
        *((flag, bool) for flag in ("own", "item", "accepts", "varies", "sets", "runs_code")),
        *((number, int) for number in ("window", "tries", "failures", "visit")),
        ("groups", int, 4),
        ("outcomes", int, OUTCOMES),
    ]
)
"""`sets` a widget's state; `failures` count since it last covered; `visit` is of its last try."""


class WorldModel:
    def __init__(self, statements: int) -> None:
        self._gains, self._frontier = Gains(list(PRIORS.values())), Frontier(statements)
        self._actions = np.zeros(0, _ACTION)
        self._action_numbers: dict[Hashable, int] = {}
        self._screen_numbers: dict[frozenset[str], int] = {frozenset(): _END}
        self._window_numbers: dict[str, int] = {}
        self._offers = {_END: np.zeros(0, int)}
        """The actions of each screen, when it was last seen."""
        self._origins: dict[int, int] = {}
        """The screen from which each window was last opened."""
        self._tried_with: dict[int, set[str]] = defaultdict(set)
        """The facts that held at any try of each action."""
        self._tried_on: dict[int, set[int]] = defaultdict(set)
        """The actions that were tried on each screen."""
        self._known_facts: set[str] = set()
        self._screen, self._facts, self._visit = _END, set[str](), 1
        self._recent: deque[tuple[np.ndarray, np.ndarray] | None] = deque(maxlen=_PREPARING_STEPS)
        self._measures = np.zeros((0, len(PRIORS)))

    def number(self, action: Action) -> int:
        return self._action_numbers[_key(action)]

    def learn(self, event: Event) -> None:
        before, facts, known, visit = self._screen, self._facts, len(self._actions), self._visit
        opened = self._see(event.screen)
        if event.action is None:
            self._frontier.add([], event.executed)
        else:
            number, offered = self.number(event.action), self._offers[self._screen]
            # The code that has opened a dialog goes on when that is answered.
            fresh = self._actions[offered]
            answers = offered[fresh["accepts"] & np.isin(fresh["window"], opened)]
            covered = self._frontier.add([number, *answers.tolist()], event.executed)
            self._learn_gain(number, covered > 0, self._actions[known:])
            self._learn_outcome(number, before)
            action = self._actions[number]
            action["tries"] += 1
            action["failures"] = 0 if covered else action["failures"] + 1
            action["runs_code"] |= bool(event.executed)
            action["visit"] = visit
            self._tried_with[number] |= facts
            self._tried_on[before].add(number)
        self._known_facts |= self._facts
        self._measures = self._measure()

    def world(self, allowed: np.ndarray) -> World:
        """The model as arrays, where the present screen offers these actions."""
        actions = self._actions
        origins = np.array([self._origins[window] for window in range(len(self._origins))])
        outcomes = actions["outcomes"]
        outcomes = np.where(outcomes == _BACK, origins[actions["window"], None], outcomes)
        others = np.setdiff1d(outcomes, [STAY, self._screen])
        leads = np.where(outcomes == self._screen, 0, 1 + np.searchsorted(others, outcomes))
        offers = [allowed, *(self._offers[screen] for screen in others.tolist())]
        gain = self._gains.predict(self._measures, actions["groups"])
        second = self._gains.predict(self._after_a_failure(), actions["groups"])
        return World.of(offers, np.where(outcomes == STAY, STAY, leads), gain, second, actions["tries"])

    def _see(self, screen: Screen | None) -> list[int]:
        """Move to a screen. Returns the windows that it has and the last one had not."""
        before = self._screen
        if screen is None:
            self._screen, self._facts = _END, set()
            return []
        self._add([action for action in screen.actions if _key(action) not in self._action_numbers])
        windows_before = self._actions["window"][self._offers[before]]
        self._screen = self._screen_numbers.setdefault(screen.identity, len(self._screen_numbers))
        self._offers[self._screen] = np.unique([self.number(action) for action in screen.actions])
        self._facts = set(screen.facts)
        windows = {self._window_numbers[control.window] for control in screen.controls}
        opened = sorted(windows - set(windows_before.tolist()))
        self._visit += bool(opened)
        for window in opened:
            if window not in self._origins or not self._is_below(window, before):
                self._origins[window] = before
        return opened

    def _is_below(self, window: int, screen: int) -> bool:
        """Whether this screen was opened from that window, so that going there is going back."""
        origins = (self._origins[w] for w in set(self._actions["window"][self._offers[screen]]))
        return any(window in self._actions["window"][self._offers[each]] for each in origins)

    def _add(self, actions: list[Action]) -> None:
        rows = np.zeros(len(actions), _ACTION)
        count = 0
        for action in actions:
            control, gesture, key = action.control, action.gesture.partition(" ")[0], _key(action)
            window = self._window_numbers.setdefault(control.window, len(self._window_numbers))
            if key in self._action_numbers:
                continue
            self._action_numbers[key] = len(self._action_numbers)
            row, count = rows[count], count + 1
            row["own"], row["window"] = control.own, window
            row["item"], row["accepts"] = control.kind == ITEM, control.kind == ACCEPT
            row["varies"] = action.gesture in _VARIES or control.kind in ("canvas", ANYWHERE)
            row["sets"] = gesture == "type" or control.kind in ("check box", ITEM)
            row["outcomes"] = _BACK if control.kind in _CLOSES else STAY
            row["groups"] = [
                self._gains.group(("widget", control.widget, gesture), 1.0),
                self._gains.group(("kind", control.kind, gesture, control.own), 0.8),
                self._gains.group(("window", control.window), 0.7),
                self._gains.group(("action", key), 0.5),
            ]
        self._actions = np.concatenate([self._actions, rows[:count]])

    def _learn_gain(self, number: int, covered: bool, new_actions: np.ndarray) -> None:
        opened = (new_actions["own"] & ~new_actions["item"]).any()
        changed = not self._facts <= self._known_facts
        inputs = self._measures[number], self._actions["groups"][number]
        self._gains.update(*inputs, max(covered, _NEW_CONTROLS * opened, _NEW_FACT * changed))
        if covered:
            for earlier in filter(None, self._recent):
                self._gains.update(*earlier, _PREPARED)
            self._recent.clear()
        else:
            self._recent.append(inputs if self._actions["sets"][number] else None)

    def _learn_outcome(self, number: int, before: int) -> None:
        action, outcome = self._actions[number], self._screen
        if outcome == before:
            outcome = STAY
        elif outcome == self._origins[action["window"]]:
            outcome = _BACK
        action["outcomes"] = [outcome, *action["outcomes"][:-1]] if action["tries"] else outcome

    def _measure(self) -> np.ndarray:
        """`[A, F]`, in the order of PRIORS."""
        actions, here = self._actions, self._offers[self._screen]
        untried, failures = actions["tries"] == 0, np.log1p(actions["failures"])
        frontier, widgets = self._frontier.sizes(len(actions)), actions["groups"][:, 0]
        new_facts, new_screen, prepares = np.zeros((3, len(actions)))
        for number in np.flatnonzero((frontier > 0.1) & ~untried).tolist():
            new_facts[number] = len(self._facts - self._tried_with[number])
        new_screen[here] = actions["runs_code"][here]
        new_screen[list(self._tried_on[self._screen])] = 0
        waiting = frontier[here][~actions["sets"][here]].max(initial=0)
        ready = actions["sets"] & (actions["visit"] < self._visit) & (actions["own"] | actions["varies"])
        prepares[here] = waiting * (ready & ~actions["item"])[here]
        measures = {
            "always": np.ones(len(actions)),
            "own": actions["own"],
            "own and untried": actions["own"] & untried,
            "item": actions["item"],
            "accepts": actions["accepts"],
            "failures": failures,
            "failures, if it varies": failures * actions["varies"],
            "runs no code": ~untried & ~actions["runs_code"],
            "frontier": np.log1p(frontier),
            "its siblings' frontier": untried * np.log1p(np.bincount(widgets, frontier)[widgets]),
            "new facts at its frontier": np.log1p(new_facts),
            "prepares a frontier": np.log1p(prepares),
            "new screen": new_screen,
        }
        return np.stack([measures[name] for name in PRIORS], -1)

    def _after_a_failure(self) -> np.ndarray:
        measures, column = self._measures.copy(), list(PRIORS).index
        failures = np.log(2 + self._actions["failures"])
        measures[:, column("failures")] = failures
        measures[:, column("failures, if it varies")] = failures * self._actions["varies"]
        measures[:, column("own and untried")] = 0
        measures[:, column("its siblings' frontier") :] = 0
        return measures


def _key(action: Action) -> Hashable:
    """To the model, the ways to one command are one action."""
    return action.control.command or action.key
