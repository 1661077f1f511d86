"""When an environment's faults are too frequent to go on."""

from collections.abc import Iterable, Sequence
from typing import Any

from wm.errors import RunFailed

_FEWEST = 10
_STEPS_FOR_ONE = 50


def counted(faults: Sequence[str]) -> dict[str, Any]:
    """What a stage's summary says of them."""
    return {"faults": len(faults), "first_fault": brief(faults[0])} if faults else {}


def faults_of(summaries: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The same for several stages together."""
    found = [summary for summary in summaries if "faults" in summary]
    total = sum(summary["faults"] for summary in found)
    return {"faults": total, "first_fault": found[0]["first_fault"]} if found else {}


def brief(fault: str) -> str:
    """One line: of a traceback, only the last."""
    first, *others = fault.splitlines()
    return " ".join([first, *others[-1:]])


def check_faults(faults: int, steps: int, sound_episodes: int, example: str) -> None:
    """`sound_episodes` are those that ended without a fault, and without our cutting them."""
    if faults >= _FEWEST and (faults > steps / _STEPS_FOR_ONE or not sound_episodes):
        often = f"the environment fails too often to go on: {faults:,} times in {steps:,} steps"
        raise RunFailed(f"{often}. For example, {example}")
