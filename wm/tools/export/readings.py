"""The range of the readings in a run's data, by which an exported agent knows a broken sensor."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from wm.errors import DamagedFile
from wm.real.policy import Snapshot
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.run.world import World

log = logging.getLogger(__name__)

_MARGIN = 2
"""A reading may pass the data's range by so many times that range."""


def snapshot_with_readings(source: str | Path) -> Snapshot:
    """From a run they cover all its episodes, the held-out ones too. A file keeps its own."""
    snapshot = read_snapshot(source)
    if not snapshot.interface.observation.vector_size:
        return snapshot
    cause = f"{source} does not hold the range of its data; export the run instead"
    if Path(source).expanduser().is_dir():
        try:
            return replace(snapshot, readings=_extremes(Run.open(source)))
        except DamagedFile as error:
            cause = str(error)
    if snapshot.readings is None:
        log.warning("The export cannot notice readings far outside the data: %s", cause)
    return snapshot


def _extremes(run: Run) -> np.ndarray:
    """What follows a termination is often blank, and does not count."""
    store, extremes = World.latest(run).store, []
    for episode in map(store.read, store.entries):
        seen = episode.observations["vector"][: -1 if episode.terminated else None]
        extremes += [seen.min(0), seen.max(0)]
    return np.stack([np.min(extremes, 0), np.max(extremes, 0)])


def plausible(snapshot: Snapshot) -> np.ndarray:
    """`[2, V]`: the least and the greatest vector that is not far outside the data.

    A number that never changed has no range, and gets its own size. An angle may turn for ever.
    """
    codec = snapshot.interface.observation
    if snapshot.readings is None:
        return np.outer([-np.inf, np.inf], np.ones(codec.vector_size))
    low, high = snapshot.readings.astype(np.float64)
    margins = np.where(high > low, _MARGIN * (high - low), np.abs(low).clip(min=1))
    margins[list(codec.angles)] = np.inf
    return np.stack([low - margins, high + margins])
