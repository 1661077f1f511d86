"""The files of models and agents. One that is made again must have the same bytes."""

from pathlib import Path
from typing import Any

import numpy as np

from wm import files
from wm.assembly import stored_shape
from wm.data.facts import facts_of
from wm.envs import Interface
from wm.errors import BadInput
from wm.real.policy import Snapshot
from wm.models import ControllerShape, RnnShape, VaeShape
from wm.models.weights import Shape, Weights
from wm.run.folder import Run

BEST = "best.safetensors"
AGENT = "agent.safetensors"
_PARTS = {"interface": Interface, "vae": VaeShape, "rnn": RnnShape, "controller": ControllerShape}


def _facts(shape: Any) -> dict[str, Any]:
    facts = facts_of(shape)
    if isinstance(shape, RnnShape | ControllerShape):
        facts["action"].setdefault("grid", None)  # Format 1 has this entry for every action.
    return facts


def write_weights(path: Path, weights: Weights[Any]) -> None:
    files.write_arrays(path, weights.arrays, _facts(weights.shape))


def read_weights(path: Path, shape: type[Shape]) -> Weights[Shape]:
    arrays, facts = files.read_arrays(path)
    return Weights(stored_shape(shape, facts), arrays)


def controller_digest(parameters: np.ndarray) -> str:
    return files.digest(parameters.astype("<f4").tobytes())


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    vae, rnn = snapshot.vae, snapshot.rnn
    arrays = files.prefixed("vae", vae.arrays) | files.prefixed("rnn", rnn.arrays)
    shapes = map(_facts, (snapshot.interface, vae.shape, rnn.shape, snapshot.controller))
    facts = dict(zip(_PARTS, shapes, strict=True))
    files.write_arrays(path, arrays | {"controller": snapshot.parameters}, facts)


def read_snapshot(source: str | Path) -> Snapshot:
    """From a run folder or an exported file."""
    path = Path(source).expanduser()
    if path.suffix.lower() == ".onnx" and path.is_file():
        raise BadInput(f"{path} is for onnxruntime; wm reads the run, or a .safetensors export")
    if not path.is_file():
        path = Run.open(source).output("selection", AGENT)
    arrays, facts = files.read_arrays(path)
    try:
        interface, vae, rnn, controller = (stored_shape(_PARTS[n], facts[n]) for n in _PARTS)
    except (ValueError, LookupError, TypeError):
        raise BadInput(f"{path} is not an agent; `wm export RUN FILE` writes one") from None
    vae, rnn = Weights(vae, files.under("vae", arrays)), Weights(rnn, files.under("rnn", arrays))
    return Snapshot(interface, vae, rnn, controller, arrays["controller"])
