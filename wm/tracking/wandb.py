"""Weights & Biases."""

import os
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from wm.tracking.base import Hyperparameters


class WeightsAndBiases:
    def __init__(
        self, project: str, name: str, folder: Path, mode: Literal["online", "offline"]
    ) -> None:
        # Otherwise it reports errors to its makers, offline too.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        settings = wandb.Settings(
            console="off",
            silent=True,
            save_code=False,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self._picture = wandb.Image
        self._run = wandb.init(
            project=project,
            name=name,
            dir=folder,
            mode=mode,
            reinit="create_new",
            settings=settings,
        )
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
