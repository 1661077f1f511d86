"""The baseline: a monkey that prefers what it has tried least."""

from collections import Counter, defaultdict

import numpy as np

from wm.gui.screen import ANYWHERE, Action
from wm.gui.tester.session import Event

ANYWHERE_SHARE = 1 / 8


class Monkey:
    """It weighs an action by `1 / ((1 + n) * (1 + m)) ** 2`: n tries in all, m on this screen."""

    def __init__(self, seed: int, statements: int) -> None:
        self._tries = Counter[tuple[str, str]]()
        self._by_screen: dict[frozenset[str], Counter[tuple[str, str]]] = defaultdict(Counter)
        self._here = Counter[tuple[str, str]]()

    def choose(self, actions: list[Action], rng: np.random.Generator) -> Action:
        aimed = [action for action in actions if action.control.kind != ANYWHERE]
        if not aimed or rng.random() < ANYWHERE_SHARE:
            return next(action for action in actions if action.control.kind == ANYWHERE)
        keys = (action.key for action in aimed)
        weights = np.array([(1 + self._tries[key]) * (1 + self._here[key]) for key in keys]) ** -2.0
        return aimed[rng.choice(len(aimed), p=weights / weights.sum())]

    def learn(self, event: Event) -> None:
        if event.action is not None:
            self._tries[event.action.key] += 1
            self._here[event.action.key] += 1
        if event.screen is not None:
            self._here = self._by_screen[event.screen.identity]
