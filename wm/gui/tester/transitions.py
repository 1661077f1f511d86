"""Which actions each screen offers, and where each action leads."""

from collections.abc import Hashable

import numpy as np

from wm.gui.tester.dream import OUTCOMES, STAY

END = 0
"""The screen of an application that has ended."""
_BACK = -2
"""An outcome: the screen from which the action's window was last opened, whichever that was."""


class Transitions:
    """Screens, windows and actions go by numbers. An action's latest outcomes predict its next."""

    def __init__(self) -> None:
        self.screen = END
        self.offers = {END: np.zeros(0, int)}
        """The actions of each screen, when it was last seen."""
        self._numbers: dict[Hashable, int] = {None: END}
        self._windows = np.zeros(0, int)
        self._outcomes = np.zeros((0, OUTCOMES), int)
        self._tried: set[int] = set()
        self._origins: dict[int, int] = {}
        self._open: list[int] = []
        """The windows that led to the present one, and that one."""

    def add_actions(self, windows: list[int], close: list[bool]) -> None:
        """Until it is tried, an action is taken to stay, unless its kind closes a window."""
        self._windows = np.append(self._windows, windows)
        guesses = np.where(close, _BACK, STAY)[:, None].repeat(OUTCOMES, 1)
        self._outcomes = np.concatenate([self._outcomes, guesses])

    def move(
        self, action: int | None, identity: Hashable, offered: np.ndarray, windows: set[int]
    ) -> list[int]:
        """Note where an action, or a start, has led. Returns the windows that it opened."""
        before = END if action is None else self.screen
        self.screen = self._numbers.setdefault(identity, len(self._numbers))
        self.offers[self.screen] = offered
        if action is None:
            self._open = []
        else:
            back = self.screen == self._origins.get(self._windows[action])
            outcome = STAY if self.screen == before else _BACK if back else self.screen
            row = self._outcomes[action]
            row[:] = [outcome, *row[:-1]] if action in self._tried else outcome
            self._tried.add(action)
        opened = sorted(windows - set(self._open))
        self._origins |= dict.fromkeys(opened, before)
        while not opened and self._open and self._open[-1] not in windows:
            self._open.pop()
        self._open += opened
        return opened

    def graph(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The offers of the screens that actions lead to, the present one first; `World.leads`."""
        origins = np.array([self._origins.get(n, END) for n in range(self._windows.max() + 1)])
        outcomes = np.where(self._outcomes == _BACK, origins[self._windows, None], self._outcomes)
        others = np.setdiff1d(outcomes, [STAY, self.screen])
        leads = np.where(outcomes == self.screen, 0, 1 + np.searchsorted(others, outcomes))
        offers = [self.offers[screen] for screen in [self.screen, *others.tolist()]]
        return offers, np.where(outcomes == STAY, STAY, leads)
