"""Count an environment's faults and broken limits, and end work whose faults are too frequent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from wm.errors import RunFailed

_TOO_MANY = 10
_STEPS_THAT_MAKE_UP = 500


def faults_in(scores: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """What a stage's summary says of those in its scored episodes."""
    faults = [fault for score in scores for fault in score.get("faults", ())]
    return {"faults": len(faults), "first_fault": brief(faults[0])} if faults else {}


def faults_of(summaries: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The same for several stages together."""
    found = [summary for summary in summaries if "faults" in summary]
    total = sum(summary["faults"] for summary in found)
    return {"faults": total, "first_fault": found[0]["first_fault"]} if found else {}


def breaches_of(pieces: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """What a summary says of the limits that its scores, or its own pieces, have broken."""
    total = sum((Counter(piece.get("breaches", {})) for piece in pieces), Counter[str]())
    return {"breaches": dict(total)} if total else {}


def brief(fault: str) -> str:
    """One line: of a traceback, only the last."""
    first, *others = fault.splitlines()
    return " ".join([first, *others[-1:]])


class FaultWatch:
    """Ends work whose faults outnumber its whole episodes, and come every few hundred steps.

    A fault counts one. Each whole episode and each 500 steps take one off, down to 0, so a sound
    past hides nothing. Only what is played now counts: once an outage is over, a run goes on.
    """

    def __init__(self) -> None:
        self._level = 0.0
        self._faults = 0
        self._steps = 0

    def see(self, faults: Sequence[str], steps: int, whole: bool) -> None:
        """One episode. It is `whole` if neither a fault nor the end of a round has cut it."""
        if not self._level:
            self._faults = self._steps = 0
        self._faults += len(faults)
        self._steps += steps
        self._level = max(0, self._level + len(faults) - whole - steps / _STEPS_THAT_MAKE_UP)
        if faults and self._level >= _TOO_MANY:
            often = f"{self._faults:,} times in {self._steps:,} steps"
            raise RunFailed(
                f"the environment fails too often to go on: {often}. Nothing is lost: run the same "
                "command again once it works. Until then, `wm export` gives a run's best "
                f"controller so far, if it has one. One fault came {faults[-1]}"
            )

    def see_score(self, score: dict[str, Any]) -> None:
        self.see(score["faults"], score["steps"], not score["failed"])
