"""A VAE, an RNN and a controller that belong together, and the files that hold them."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from wm.envs.interface import Interface
from wm.errors import BadInput
from wm.models.controller import ControllerShape
from wm.models.rnn import RnnShape
from wm.models.vae import VaeShape
from wm.models.weights import Shape, Weights
from wm.run import files
from wm.run.folder import Run

BEST = "best.safetensors"
AGENT = "agent.safetensors"
_STORED_ONLY_IF_SET = ("forecasts", "each_action")
"""Files of format 1 may lack these, and one that is made again must have the same checksum."""


def _facts(shape: Any) -> dict[str, Any]:
    def kept(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in fields if value or name not in _STORED_ONLY_IF_SET}

    return asdict(shape, dict_factory=kept)


def write_weights(path: Path, weights: Weights[Any]) -> None:
    files.write_arrays(path, weights.arrays, _facts(weights.shape))


def read_weights(path: Path, shape: type[Shape]) -> Weights[Shape]:
    arrays, facts = files.read_arrays(path)
    return Weights(TypeAdapter(shape).validate_python(facts), arrays)


def vae_of(run: Run) -> Weights[VaeShape]:
    return read_weights(run.output("vae", BEST), VaeShape)


def rnn_of(run: Run) -> Weights[RnnShape]:
    return read_weights(run.output("rnn", BEST), RnnShape)


def controller_digest(parameters: np.ndarray) -> str:
    return files.digest(parameters.astype("<f4").tobytes())


@dataclass(frozen=True)
class _Shapes:
    interface: Interface
    vae: VaeShape
    rnn: RnnShape
    controller: ControllerShape


@dataclass(frozen=True)
class Snapshot:
    interface: Interface
    vae: Weights[VaeShape]
    rnn: Weights[RnnShape]
    controller: ControllerShape
    parameters: np.ndarray

    def write(self, path: Path) -> None:
        arrays = files.prefixed("vae", self.vae.arrays) | files.prefixed("rnn", self.rnn.arrays)
        shapes = _Shapes(self.interface, self.vae.shape, self.rnn.shape, self.controller)
        files.write_arrays(path, arrays | {"controller": self.parameters}, _facts(shapes))

    @classmethod
    def read(cls, source: str | Path) -> "Snapshot":
        """From a run folder or an exported file."""
        path = Path(source).expanduser()
        if not path.is_file():
            path = Run.open(source).output("selection", AGENT)
        arrays, facts = files.read_arrays(path)
        try:
            shapes = TypeAdapter(_Shapes).validate_python(facts)
        except ValueError:
            raise BadInput(f"{path} is not an agent; `wm export RUN FILE` writes one") from None
        vae = Weights(shapes.vae, files.under("vae", arrays))
        rnn = Weights(shapes.rnn, files.under("rnn", arrays))
        return cls(shapes.interface, vae, rnn, shapes.controller, arrays["controller"])
