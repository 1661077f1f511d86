"""How the real returns of `wm learn` stand to random play, in training and in the test."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from wm import files
from wm.real.intervals import describe
from wm.run.results import Results
from wm.run.stages.evaluation import EPISODES
from wm.run.verdict import ENOUGH_TO_TELL, verdict
from wm.tools.report.evidence import Evidence

Returns = dict[str, Any]
"""As `describe` gives them, with None for what too few episodes cannot tell."""

_STRETCHES = 4
_AHEAD = 2
_FAR_AHEAD = 3
"""Standard errors. The best of several stretches is lucky, so it must lead by more."""
_OF_THE_LEAD = 0.5


def _described(returns: list[float]) -> Returns:
    return dict(files.finite(describe(returns)))


def _leads(one: Returns, other: Returns, errors: float, least_std: float = 0) -> bool:
    """A lone episode is taken to vary as much as those of the other side."""
    if one["mean"] is None or other["mean"] is None:
        return False
    known = one["std"] or other["std"] or 0
    variance = 0.0
    for side in (one, other):
        std = known if side["std"] is None else side["std"]
        variance += max(std, least_std) ** 2 / side["episodes"]
    return bool(one["mean"] - other["mean"] > errors * math.sqrt(variance))


class Progress:
    def __init__(self, evidence: Evidence, results: Results) -> None:
        self._evidence, self._results = evidence, results
        self._store = evidence.world.store
        self.test: Returns = results.get("real") or _described([])

    @cached_property
    def _played(self) -> list[tuple[int, float]]:
        """The round and the return of the run's own episodes, cut where the test cuts them.

        One that a round's end has cut sooner is left out.
        """
        store = self._store
        cut_after = self._results.get("cut_after") or store.interface.time_limit
        decisions = math.ceil(cut_after / store.interface.action_repeat)
        decisions = min(decisions, store.episode_decisions(self._evidence.config.collect.patience))
        played = []
        for entry in store.entries:
            round = store.rounds[entry.file]
            if entry.faults or (not round and "/data" in entry.file):
                continue
            if entry.length > decisions:
                played.append((round, float(store.read(entry).rewards[:decisions].sum())))
            elif entry.terminated or entry.length == decisions:
                played.append((round, entry.reward))
        return played

    def _of_rounds(self, after: float, until: float) -> Returns:
        return _described([value for round, value in self._played if after < round <= until])

    @cached_property
    def _last_round(self) -> int:
        return max(self._store.rounds.values())

    @cached_property
    def prefill(self) -> Returns:
        return self._of_rounds(-1, 0)

    @cached_property
    def later_training(self) -> Returns:
        return self._of_rounds(self._last_round / 2, self._last_round)

    @property
    def random(self) -> Returns:
        """What the test is compared with."""
        return self._results.get("random") or self.prefill

    def has_gained(self) -> bool:
        """Where the verdict is unclear, a lead in the test or in training will do."""
        if (word := verdict(self._results).word) != "unclear":
            return word == "better"
        in_the_test = _leads(self.test, self.random, _AHEAD) or self._beats_each_of_a_few()
        return in_the_test or _leads(self.later_training, self.prefill, _AHEAD)

    def _beats_each_of_a_few(self) -> bool:
        """A few random episodes may vary so much that even the best play has no clear lead."""
        few = 1 < self.random["episodes"] < ENOUGH_TO_TELL
        return bool(few and self.test["episodes"] and self.test["mean"] > self.random["max"])

    def lost_stretch(self) -> Returns | None:
        """The best stretch of training, if the test has lost most of its lead over random play."""
        edges = np.linspace(0, self._last_round, _STRETCHES + 1)
        stretches = map(self._of_rounds, edges[:-1], edges[1:])
        good = [each for each in stretches if _leads(each, self.prefill, _FAR_AHEAD)]
        if not good or self.test["episodes"] < 2 or self._test_outlasts_training():
            return None
        best = max(good, key=lambda each: each["mean"])
        chance = self.prefill["mean"]
        lost = self.test["mean"] - chance < _OF_THE_LEAD * (best["mean"] - chance)
        # A few test episodes can all fail by chance, and then show no spread of their own.
        clear = _leads(best, self.test, _FAR_AHEAD, best["std"] or 0)
        return best if lost and clear and best["episodes"] > 1 else None

    def _test_outlasts_training(self) -> bool:
        scores = files.read_json(self._evidence.run.stage("evaluation") / EPISODES)["real"]
        return any(score["steps"] > self._store.interface.time_limit for score in scores)
