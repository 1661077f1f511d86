"""Dataclasses as they are stored. A file that is made again must have the same bytes."""

from dataclasses import asdict
from typing import Any

_LATER = {"centres", "widths", "left_out", "mask", "masked", "faults", "angles"}
_LATER |= {"observation_columns", "action_columns", "words"}
"""Fields that the first release lacked. They are stored only where they are used."""


def facts_of(value: Any) -> dict[str, Any]:
    return asdict(
        value, dict_factory=lambda pairs: {k: v for k, v in pairs if v or k not in _LATER}
    )
