"""The world model: screens, their actions, where each leads and what it may newly cover."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from wm.gui.screen import ACCEPT, ANYWHERE, ITEM, REJECT, Action, Screen
from wm.gui.tester.dream import World
from wm.gui.tester.facts import Facts
from wm.gui.tester.frontier import Frontier
from wm.gui.tester.gains import Gains
from wm.gui.tester.session import Event
from wm.gui.tester.transitions import Transitions

PRIORS = {
    "always": (-6.0, 0.7),
    "own": (3.0, 0.3),
    "own and untried": (2.0, 0.4),
    "item": (-0.7, 0.3),
    "accepts": (0.7, 0.3),
    "failures": (-1.5, 0.1),
    "failures, if it varies": (0.7, 0.1),
    "spent": (-1.0, 0.3),
    "ends": (-3.0, 0.1),
    "frontier": (0.8, 0.2),
    "its siblings' frontier": (1.0, 0.2),
    "new screen": (0.3, 0.2),
    "new facts": (1.2, 0.3),
    "new text": (2.5, 0.05),
}
"""What is measured of an action, and the prior mean and deviation of its weight in `Gains`."""

_NEW_CONTROLS, _NEW_FACT = 0.5, 0.1
"""What else counts as a find, where new coverage counts 1."""
_TRIGGERS = 16
_PREPARES = 0.7
"""The share of a trigger's gain that goes to an action which brings it new facts."""
_SOME_FRONTIER = 0.05

_CLOSES = (ACCEPT, REJECT, "window", "choice", "entry")
_VARIES = ("type", "edit", "key", "drag")
_FLAGS = [(flag, bool) for flag in ("own", "item", "accepts", "varies", "runs_code")]
_ACTION = np.dtype(
    [*_FLAGS, ("window", int), ("tries", int), ("failures", int), ("ends", int), ("groups", int, 4)]
)
"""One `varies` if its text, key or place is drawn anew. `failures` count since it last covered."""


class WorldModel:
    def __init__(self, statements: int) -> None:
        self._gains, self._frontier = Gains(list(PRIORS.values())), Frontier(statements)
        self._transitions, self._facts = Transitions(), Facts()
        self._actions = np.zeros(0, _ACTION)
        self._numbers: dict[Hashable, int] = {}
        self._windows: dict[str, int] = {}
        self._tried_on: dict[int, set[int]] = defaultdict(set)
        """The actions that were tried on each screen."""
        self._measures: dict[str, np.ndarray] = {}

    def number(self, action: Action) -> int:
        return self._numbers[_key(action)]

    def learn(self, event: Event) -> None:
        screen, known = event.screen or Screen(), len(self._actions)
        self._add(screen.actions)
        number = None if event.action is None else self.number(event.action)
        if number is not None:
            self._tried_on[self._transitions.screen].add(number)
        offered = np.unique(np.array([self.number(action) for action in screen.actions], int))
        windows = {self._window(control.window) for control in screen.controls}
        opened = self._transitions.move(number, screen.identity or None, offered, windows)
        new_fact = self._facts.move(number, set(screen.facts))
        # The code that has opened a dialog goes on when that is answered.
        here = self._actions[offered]
        answers = offered[here["accepts"] & np.isin(here["window"], opened)].tolist()
        covered = self._frontier.add([] if number is None else [number, *answers], event.executed)
        if number is not None:
            action, new = self._actions[number], self._actions[known:]
            new_controls = (new["own"] & ~new["item"]).any()
            found = max(covered > 0, _NEW_CONTROLS * new_controls, _NEW_FACT * new_fact)
            measures = np.array([self._measures[name][number] for name in PRIORS], float)
            self._gains.update(measures, action["groups"], found)
            action["tries"] += 1
            action["failures"] = 0 if covered else action["failures"] + 1
            action["ends"] += event.screen is None
            action["runs_code"] |= bool(event.executed)
        self._measures = self._measure()

    def world(self, allowed: list[int]) -> World:
        """The model as arrays, where the present screen offers these actions."""
        offers, leads = self._transitions.graph()
        failures = np.log(2 + self._actions["failures"])
        after_a_failure = {
            "failures": failures,
            "failures, if it varies": failures * self._actions["varies"],
            **dict.fromkeys(["own and untried", "its siblings' frontier"], 0 * failures),
            **dict.fromkeys(["new screen", "new facts", "new text"], 0 * failures),
        }
        gain = np.maximum(self._gain({}), self._preparations())
        by_action = gain, self._gain(after_a_failure), self._actions["tries"]
        return World.of([np.unique(allowed), *offers[1:]], leads, *by_action)

    def _window(self, name: str) -> int:
        return self._windows.setdefault(name, len(self._windows))

    def _gain(self, supposed: dict[str, np.ndarray]) -> np.ndarray:
        """`[A]`, if some measures were different."""
        measures = self._measures | supposed
        table = np.stack([measures[name] for name in PRIORS], -1)
        return self._gains.predict(table, self._actions["groups"])

    def _preparations(self) -> np.ndarray:
        """`[A]`: ticking a box covers nothing, but then the OK button may."""
        actions, worth = self._actions, np.zeros(len(self._actions))
        promise = self._gain({"new facts": np.ones(len(actions))}) * self._measures["triggers"]
        best = np.argsort(-promise, kind="stable")[:_TRIGGERS]
        for action, trigger in self._facts.preparations(best[promise[best] > 0].tolist()):
            worth[action] = _PREPARES * promise[trigger]
        return worth * actions["own"] / (1 + actions["failures"]) ** 1.5

    def _add(self, offered: list[Action]) -> None:
        new = {_key(action): action for action in offered if _key(action) not in self._numbers}
        if not new:
            return
        rows = np.zeros(len(new), _ACTION)
        for row, (key, (control, gesture)) in zip(rows, new.items(), strict=True):
            self._numbers[key] = len(self._numbers)
            row["window"] = self._window(control.window)
            row["own"], row["item"] = control.own, control.kind == ITEM
            row["accepts"] = control.kind == ACCEPT
            row["varies"] = gesture in _VARIES or control.kind in ("canvas", ANYWHERE)
            manner = gesture.partition(" ")[0]
            row["groups"] = [
                self._gains.group(("widget", control.widget, manner), 0.8),
                self._gains.group(("kind", control.kind, manner, control.own), 0.7),
                self._gains.group(("window", control.window), 0.5),
                self._gains.group(("action", key), 0.3),
            ]
        self._actions = np.concatenate([self._actions, rows])
        close = [action.control.kind in _CLOSES for action in new.values()]
        self._transitions.add_actions(rows["window"].tolist(), close)

    def _measure(self) -> dict[str, np.ndarray]:
        """Those of PRIORS; and which actions are triggers, whose effect depends on the facts."""
        actions, screen = self._actions, self._transitions.screen
        untried, failures = actions["tries"] == 0, np.log1p(actions["failures"])
        frontier, widgets = self._frontier.sizes(len(actions)), actions["groups"][:, 0]
        triggers = (frontier > _SOME_FRONTIER) | actions["accepts"]
        new_facts, new_screen, new_text = np.zeros((3, len(actions)))
        for number in np.flatnonzero(triggers & ~untried).tolist():
            new_facts[number] = self._facts.are_new(self._facts.now, number)
        here = self._transitions.offers[screen]
        new_screen[here] = actions["runs_code"][here]
        new_screen[list(self._tried_on[screen])] = 0
        # Code that is covered already may still crash on an empty field, or on words for a number.
        new_text[self._facts.new_to_the_text(here[actions["runs_code"][here]].tolist())] = 1
        return {
            "always": np.ones(len(actions)),
            "own": actions["own"],
            "own and untried": actions["own"] & untried,
            "item": actions["item"],
            "accepts": actions["accepts"],
            "failures": failures,
            "failures, if it varies": failures * actions["varies"],
            "spent": ~(untried | triggers | actions["varies"]),
            "ends": np.log2(1 + actions["ends"]),
            "frontier": np.log1p(frontier),
            "its siblings' frontier": untried * np.log1p(np.bincount(widgets, frontier)[widgets]),
            "new screen": new_screen,
            "new facts": new_facts,
            "new text": new_text,
            "triggers": triggers,
        }


def _key(action: Action) -> Hashable:
    """To the model, the ways to one command are one action."""
    return action.control.command or action.key
