"""Weights & Biases."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wm.tracking.base import Hyperparameters

_NOT_SENT = ["x_disable_meta", "x_disable_stats", "x_disable_machine_info"]


class WeightsAndBiases:
    def __init__(self, project: str, name: str, folder: Path, mode: str) -> None:
        # Otherwise it reports errors to its makers, offline too.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        on: Any = dict.fromkeys(["silent", "disable_git", *_NOT_SENT], True)
        settings = wandb.Settings(console="off", save_code=False, x_save_requirements=False, **on)
        options: Any = {"project": project, "name": name, "dir": folder, "mode": mode}
        self._run = wandb.init(**options, reinit="create_new", settings=settings)
        self._picture = wandb.Image
        self._defined: set[str] = set()

    def _log(self, stage: str, step: int, values: dict[str, object]) -> None:
        """Its own step may only rise, so each stage gets an axis of its own."""
        named = {f"{stage}/{name}": value for name, value in values.items()}
        for name in named.keys() - self._defined:  # A pattern would catch a stage's parts too.
            self._defined.add(name)
            self._run.define_metric(name, step_metric=f"{stage}/step")
        self._run.log(named | {f"{stage}/step": step})

    def hyperparameters(self, values: Hyperparameters) -> None:
        self._run.config.update(values)

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        self._log(stage, step, dict(values))

    def image(self, stage: str, name: str, step: int, pixels: np.ndarray) -> None:
        self._log(stage, step, {name: self._picture(Image.fromarray(pixels))})

    def close(self) -> None:
        self._run.finish()
