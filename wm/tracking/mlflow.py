"""MLflow, at the tracking URI that the user gave."""

import os
import re
import time
from pathlib import Path

import numpy as np

from wm.tracking.base import Hyperparameters

_LONGEST_VALUE = 6000


class Mlflow:
    def __init__(self, project: str, name: str, uri: str) -> None:
        # Otherwise it sends usage data to its makers, and retries a dead server for minutes.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
        import mlflow

        uri = re.sub(r"^(sqlite:///)?~(?=/)", lambda start: f"{start[1] or ''}{Path.home()}", uri)
        self._entities, self._client = mlflow.entities, mlflow.MlflowClient(uri)
        if existing := self._client.get_experiment_by_name(project):
            experiment = existing.experiment_id
        else:
            # Beside a local database, rather than in whatever the working directory is.
            database = Path(uri.removeprefix("sqlite:///")).absolute()
            is_local = uri.startswith("sqlite")
            beside = database.with_suffix(".artifacts").as_uri() if is_local else None
            experiment = self._client.create_experiment(project, beside)
        self._run = self._client.create_run(experiment, run_name=name).info.run_id

    def hyperparameters(self, values: Hyperparameters) -> None:
        params = [self._entities.Param(k, str(v)[:_LONGEST_VALUE]) for k, v in values.items()]
        self._client.log_batch(self._run, params=params)

    def scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        now = int(1000 * time.time())
        metrics = [self._entities.Metric(f"{stage}/{k}", v, now, step) for k, v in values.items()]
        self._client.log_batch(self._run, metrics=metrics)

    def image(self, stage: str, name: str, step: int, pixels: np.ndarray) -> None:
        self._client.log_image(self._run, pixels, f"{stage}/{name}-{step:08d}.png")

    def close(self) -> None:
        self._client.set_terminated(self._run)
