"""The files of networks and agents. One that is made again must have the same bytes."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from wm import files
from wm.agent.anchor import AnchorShape
from wm.agent.arx import ArxShape
from wm.agent.critic import CriticShape
from wm.agent.ensemble import EnsembleShape
from wm.agent.model import FeedForwardShape
from wm.data.facts import facts_of
from wm.envs import Interface
from wm.errors import BadInput
from wm.models import ControllerShape, RnnShape, VaeShape, Weights
from wm.models.pictures import PictureShape
from wm.models.standardiser import StandardiserShape
from wm.paper.forecasts import ActionScoring
from wm.paper.forecasts.model import ForecastRnnShape
from wm.paper.pointer import MapWeighing
from wm.paper.pointer.model import PointerRnnShape
from wm.plant.bootstrap import BootstrapShape
from wm.real.policy import Snapshot
from wm.run.folder import Run
from wm.run.history import best_so_far, round_folder
from wm.run.migrations.looking_ahead import LookingAhead
from wm.run.migrations.networks import migrated_snapshot, migrated_weights

log = logging.getLogger(__name__)

BEST = "best.safetensors"
AGENT = "agent.safetensors"

_SHAPES: list[Any] = [VaeShape, StandardiserShape, PictureShape, CriticShape, EnsembleShape]
_SHAPES += [FeedForwardShape, RnnShape, ForecastRnnShape, PointerRnnShape]
_SHAPES += [ControllerShape, LookingAhead, ActionScoring, MapWeighing]
_SHAPES += [ArxShape, AnchorShape, BootstrapShape]
_KINDS = {shape.kind: shape for shape in _SHAPES}
_NETWORKS = ("encoder", "model", "critic", "ensemble", "anchor", "validators")
_adapter = cache(TypeAdapter)


def _facts(shape: Any) -> dict[str, Any]:
    return {"kind": shape.kind} | facts_of(shape)


def _shape(facts: dict[str, Any]) -> Any:
    if facts["kind"] not in _KINDS:
        raise BadInput(f"this wm knows no network of the kind '{facts['kind']}'; upgrade wm")
    return _adapter(_KINDS[facts["kind"]]).validate_python(facts)


def write_weights(path: Path, weights: Weights[Any]) -> None:
    files.write_arrays(path, weights.arrays, _facts(weights.shape))


def read_weights(path: Path) -> Weights[Any]:
    arrays, facts = migrated_weights(*files.read_arrays(path))
    return Weights(_shape(facts), arrays)


def controller_digest(parameters: np.ndarray) -> str:
    return files.digest(parameters.astype("<f4").tobytes())


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    arrays = {"controller": snapshot.parameters}
    if snapshot.readings is not None:
        arrays["readings"] = snapshot.readings
    facts = {"interface": facts_of(snapshot.interface), "controller": _facts(snapshot.controller)}
    for name in _NETWORKS:
        if weights := getattr(snapshot, name):
            arrays |= files.prefixed(name, weights.arrays)
            facts[name] = _facts(weights.shape)
    files.write_arrays(path, arrays, facts)


def round_snapshot(run: Run, row: dict[str, Any]) -> Snapshot:
    """That of a row of the loop's `rounds`."""
    return read_snapshot(round_folder(run, row["round"]) / row["snapshot"])


def read_snapshot(source: str | Path) -> Snapshot:
    """From an exported file or a run folder. A loop that has not finished gives its best so far."""
    path = Path(source).expanduser()
    reader = {".onnx": "onnxruntime", ".c": "a C compiler"}.get(path.suffix.lower())
    if reader and path.is_file():
        raise BadInput(f"{path} is for {reader}; wm reads the run, or a .safetensors export")
    if not path.is_file():
        run = Run.open(source)
        if not run.summary("selection") and (row := best_so_far(run)):
            log.warning("%s has not finished, so this is its round %d", source, row["round"])
            return round_snapshot(run, row)
        path = run.output("selection", AGENT)
    try:
        arrays, facts = migrated_snapshot(*files.read_arrays(path))
        names = (name for name in _NETWORKS if name in facts)
        networks: Any = {
            name: Weights(_shape(facts[name]), files.under(name, arrays)) for name in names
        }
        interface = _adapter(Interface).validate_python(facts["interface"])
        controller = {"controller": _shape(facts["controller"]), "parameters": arrays["controller"]}
        return Snapshot(interface, **networks, **controller, readings=arrays.get("readings"))
    except (ValueError, LookupError, TypeError):
        raise BadInput(f"{path} is not an agent; `wm export RUN FILE` writes one") from None
