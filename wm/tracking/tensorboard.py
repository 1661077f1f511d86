"""TensorBoard events, arranged so that a run is always exactly one row of the HParams tab."""

import math
import uuid
from pathlib import Path

import numpy as np

from wm.tracking.base import Hyperparameters
from wm.tracking.quiet_import import quiet_import


class TensorBoard:
    """Replaces the folder's earlier events; the caller replays the run's own record into it.

    TensorBoard keeps the first hyperparameters that it finds and the last value of every scalar,
    so events of earlier settings would misreport a run that has changed.
    """

    def __init__(self, folder: Path) -> None:
        writer = quiet_import("tensorboardX").SummaryWriter
        for old in folder.glob("events.out.tfevents.*.wm"):
            old.unlink()
        suffix = f".{uuid.uuid4().hex[:8]}.wm"
        self._writer = writer(str(folder), flush_secs=1, max_queue=10**6, filename_suffix=suffix)

    def hyperparameters(self, values: Hyperparameters) -> None:
        # Only the session's start: an experiment summary would fix the columns of all other runs.
        _, start, _ = quiet_import("tensorboardX.summary").hparams(dict(values), {})
        self._writer.file_writer.add_summary(start)

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            if math.isfinite(value):  # It would print a warning that names nothing.
                self._writer.add_scalar(f"{stage}/{name}", value, step)

    def image(self, stage: str, name: str, step: int, pixels: np.ndarray) -> None:
        self._writer.add_image(f"{stage}/{name}", pixels, step, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()
