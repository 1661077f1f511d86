"""The run's own record: `metrics.jsonl` and PNG images in each stage's folder."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wm.tracking.base import Hyperparameters, Tracker

METRICS = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows of one stage. A line that a crash cut short is skipped."""
    rows = []
    with suppress(FileNotFoundError):
        for line in (folder / METRICS).read_bytes().splitlines():
            with suppress(ValueError):
                row = json.loads(line)
                if isinstance(row, dict) and isinstance(row.get("step"), int):
                    rows.append(row)
    return rows


def metrics_until(folder: Path, step: int) -> bytes:
    """The file as it stood at a checkpoint, so that resumed work logs no step twice."""
    kept = (row for row in read_metrics(folder) if row["step"] <= step)
    return "".join(json.dumps(row) + "\n" for row in kept).encode()


def replay(run: Path, stages: Iterable[str], tracker: Tracker) -> None:
    """Tell another tracker all that a run has logged so far."""
    for stage in stages:
        for row in read_metrics(run / stage):
            numbers = {k: v for k, v in row.items() if k != "step" and isinstance(v, int | float)}
            tracker.scalars(stage, row["step"], numbers)
        for path in sorted((run / stage / "images").glob("*-*.png")):
            name, _, step = path.stem.rpartition("-")
            with suppress(OSError, ValueError), Image.open(path) as image:
                tracker.image(stage, name, int(step), np.asarray(image))


class JsonLines:
    def __init__(self, run: Path) -> None:
        self._run = run

    def hyperparameters(self, values: Hyperparameters) -> None:
        """They stand in `config.yaml`."""

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        numbers = {key: value if math.isfinite(value) else None for key, value in values.items()}
        with (self._run / stage / METRICS).open("a") as file:
            file.write(json.dumps({"stage": stage, "step": step, **numbers}) + "\n")

    def image(self, stage: str, name: str, step: int, pixels: np.ndarray) -> None:
        folder = self._run / stage / "images"
        folder.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{name}-{step:08d}.png")

    def close(self) -> None:
        """Nothing stays open between rows."""
