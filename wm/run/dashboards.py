"""Start the trackers that a config asks for."""

import importlib.util

from wm.config.schema import Config, LoggingConfig
from wm.errors import missing_extra
from wm.run.folder import Run
from wm.run.lineage import LOOP_STAGES, world_model_identity
from wm.tracking import comet
from wm.tracking.base import Trackers, as_hyperparameters
from wm.tracking.jsonl import METRICS, JsonLines, replay
from wm.tracking.mlflow import Mlflow
from wm.tracking.tensorboard import TensorBoard
from wm.tracking.wandb import WeightsAndBiases


def check_extras(settings: LoggingConfig) -> None:
    for extra, wanted in {"mlflow": settings.mlflow, "wandb": settings.wandb != "off"}.items():
        if wanted and not importlib.util.find_spec(extra):
            error = missing_extra(extra, "this tracker")
            error.key = f"logging.{extra}"
            raise error


def open_trackers(run: Run, config: Config) -> Trackers:
    """Every dashboard is told the run's history first, so each shows the whole run."""
    settings, trackers = config.logging, Trackers()
    project, name = settings.project, run.path.name
    if settings.tensorboard:
        trackers.add("TensorBoard", lambda: TensorBoard(run / "tensorboard"))
    online = settings.comet == "auto"
    if settings.comet != "off":
        trackers.add("Comet", lambda: comet.start(project, name, run / "comet", online))
    if uri := settings.mlflow:
        trackers.add("MLflow", lambda: Mlflow(project, name, uri))
    if (mode := settings.wandb) != "off":
        trackers.add("Weights & Biases", lambda: WeightsAndBiases(project, name, run.path, mode))
    values = config.flat() | {"world_model": world_model_identity(config)}
    trackers.hyperparameters(as_hyperparameters(values))
    heads = [f"rnn/{path.parent.name}" for path in sorted(run.path.glob(f"rnn/*/{METRICS}"))]
    replay(run.path, [*LOOP_STAGES, *heads], trackers)
    trackers.add("JSON Lines", lambda: JsonLines(run.path))
    return trackers
