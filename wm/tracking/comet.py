"""Comet, through its own API."""

from pathlib import Path

import numpy as np
from PIL import Image

from wm.tracking.base import Hyperparameters
from wm.tracking.quiet_import import quiet_import

_NOT_SENT = ["log_env_details", "auto_log_co2", "log_code", "auto_output_logging"]
_NOT_SENT += ["log_git_metadata", "log_git_patch", "parse_args"]


class Comet:
    def __init__(self, project: str, name: str, offline_folder: Path, online: bool) -> None:
        comet = quiet_import("comet_ml")
        off = dict.fromkeys(_NOT_SENT, False) | {"display_summary_level": 0}
        settings = comet.ExperimentConfig(name=name, offline_directory=str(offline_folder), **off)
        options = {"project_name": project, "experiment_config": settings}
        self._experiment = comet.start(online=online, mode="create", **options)

    def hyperparameters(self, values: Hyperparameters) -> None:
        self._experiment.log_parameters(values)

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._experiment.log_metric(f"{stage}/{name}", value, step=step)

    def image(self, stage: str, name: str, step: int, pixels: np.ndarray) -> None:
        # Comet stretches the contrast of an array; it stores a PIL image as it is.
        self._experiment.log_image(Image.fromarray(pixels), name=f"{stage}/{name}", step=step)

    def close(self) -> None:
        self._experiment.end()


def start(project: str, name: str, offline_folder: Path, online: bool) -> Comet | None:
    """None when it should be online and the user has set up no key."""
    if online and not quiet_import("comet_ml").get_config("comet.api_key"):
        return None
    return Comet(project, name, offline_folder, online)
