"""The interface of a tracker, and the hub that keeps a failing one from stopping training."""

import json
import logging
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

log = logging.getLogger(__name__)

_FAILED = "%s failed and is switched off: %s: %s"

Hyperparameters = dict[str, str | bool | int | float]


class Tracker(Protocol):
    def hyperparameters(self, values: Hyperparameters) -> None: ...

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None: ...

    def image(self, stage: str, name: str, step: int, pixels: np.ndarray) -> None:
        """`pixels` is uint8 `[height, width, 3]`."""

    def close(self) -> None: ...


def as_hyperparameters(values: dict[str, Any]) -> Hyperparameters:
    """Dashboards drop null and lists and round huge integers, so these become JSON text."""

    def kept(value: Any) -> bool:
        return isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**53)

    return {key: value if kept(value) else json.dumps(value) for key, value in values.items()}


class Trackers:
    """Passes each call to every tracker. One that fails warns once and is dropped."""

    def __init__(self) -> None:
        self._trackers: dict[str, Tracker] = {}

    def add(self, name: str, start: Callable[[], Tracker | None]) -> None:
        try:
            if tracker := start():
                self._trackers[name] = tracker
        except Exception as error:
            log.warning(_FAILED, name, type(error).__name__, error)

    def _each(self, call: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._trackers.items()):
            try:
                call(tracker)
            except Exception as error:
                log.warning(_FAILED, name, type(error).__name__, error)
                del self._trackers[name]
                try:
                    tracker.close()
                except Exception:
                    log.debug("%s did not close either", name)

    def hyperparameters(self, values: Hyperparameters) -> None:
        self._each(lambda tracker: tracker.hyperparameters(values))

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        self._each(lambda tracker: tracker.scalars(stage, step, values))

    def image(self, stage: str, name: str, step: int, pixels: np.ndarray) -> None:
        self._each(lambda tracker: tracker.image(stage, name, step, pixels))

    def close(self) -> None:
        self._each(lambda tracker: tracker.close())
        self._trackers.clear()
