"""Which actions have run code right beside code that has never run."""

from collections import defaultdict

import numpy as np

_LONGEST_GAP = 6


class Frontier:
    """A gap is a run of uncovered statements. The statement before it is its gate.

    An action that executes a gate may, in another state, go through it.
    """

    def __init__(self, statements: int) -> None:
        self._covered = np.zeros(statements + _LONGEST_GAP, bool)
        self._covered[statements:] = True
        self._visitors: dict[int, set[int]] = defaultdict(set)
        """The actions that have executed each gate."""

    def add(self, actions: list[int], executed: list[int]) -> int:
        """Take in what was executed, and the actions to credit. Returns how much of it is new."""
        statements = np.array(executed, int)
        new = int((~self._covered[statements]).sum())
        self._covered[statements] = True
        if new:
            for passed in [gate for gate in self._visitors if self._covered[gate + 1]]:
                del self._visitors[passed]
        for gate in statements[~self._covered[statements + 1]].tolist() if actions else []:
            self._visitors[gate].update(actions)
        return new

    def sizes(self, actions: int) -> np.ndarray:
        """`[A]`: the statements behind each action's gates. A gate's visitors share them."""
        sizes = np.zeros(actions)
        for gate, visitors in self._visitors.items():
            behind = self._covered[gate + 1 : gate + 1 + _LONGEST_GAP]
            sizes[list(visitors)] += (behind.argmax() or _LONGEST_GAP) / len(visitors)
        return sizes
