"""The whole agent as an ONNX graph, from the raw observation to the environment's action."""

import importlib.util
import json
import logging
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from wm import files
from wm.envs import Menu
from wm.envs.menu import whole_of
from wm.envs.observations import ObservationCodec, Part
from wm.errors import BadInput, missing_extra
from wm.models import Controllers, State, frozen
from wm.real.policy import Snapshot

_PRODUCER = "wm"
_IR_VERSION, _OPSET = 9, 20
"""The newest that onnxruntime 1.17 loads."""


def _floats(values: object) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32)


def _finite(rows: Tensor) -> Tensor:
    """`[B, 1]`. A NaN is not less than anything."""
    return (rows.flatten(1).abs() < torch.inf).all(1, keepdim=True)


def _box_filter(before: int, after: int) -> Tensor:
    """`[before, after]`: the weights with which Pillow resizes one axis."""
    rows = Image.fromarray(np.eye(before, dtype=np.float32))
    return _floats(rows.resize((after, before), Image.Resampling.BOX))


class _Pixels(nn.Module):
    """As `ObservationCodec.frame`."""

    def __init__(self, codec: ObservationCodec, part: Part) -> None:
        super().__init__()
        assert codec.size
        self.part, self.crop = part, codec.crop or (None,) * 4
        sides = codec.cropped(np.empty(part.image_shape)).shape
        self.rows, self.columns = map(_box_filter, sides[:2], codec.size)
        self.centres, self.widths = _floats(part.centres), _floats(part.widths)

    def forward(self, numbers: Tensor) -> Tensor:
        part, (height, width, _), (top, bottom, left, right) = (
            self.part,
            self.part.image_shape,
            self.crop,
        )
        depth = 1 if part.channels_first or len(part.shape) == 2 else part.shape[-1]
        frames = numbers.unflatten(1, (-1, height, width, depth))
        image = frames.permute(0, 2, 3, 1, 4).flatten(3)[:, top:bottom, left:right]
        if part.widths:
            distance = (image - self.centres) / self.widths
            image = (127.5 + 127.5 * distance / (1 + distance.abs())).round()
        else:
            image = ((image - part.black) * (255 / (part.white - part.black))).round().clamp(0, 255)
        planes = (image.permute(0, 3, 1, 2) @ self.columns + 0.501).floor()
        return (self.rows.T @ planes + 0.501).floor().permute(0, 2, 3, 1)


class _Graph(nn.Module):
    """Its state is the model's memory, the last action, and the calls since the last decision."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.interface, codec = snapshot.interface, snapshot.interface.action
        self.encoder, self.model = frozen(snapshot.encoder), frozen(snapshot.model)
        self.features = snapshot.controller.features_of(self.model)
        seen = snapshot.interface.observation
        self.controller = Controllers(snapshot.controller, torch.tensor(snapshot.parameters)[None])
        self.pixels = nn.ModuleList(_Pixels(seen, x) for x in seen.parts if x.kind == "image")
        self.sizes = [*self.model.shape.memory, codec.size, 1]
        whole = whole_of(codec)
        self.low, self.high, self.choice = _floats(whole.bounds)
        self.menu = _floats(codec.entries) if isinstance(codec, Menu) else None
        self.order = torch.tensor((whole.bounds[2] == 0).argsort(kind="stable").argsort())
        self.sample = np.asarray(
            codec.to_env(np.zeros(codec.size)) if hasattr(whole, "kind") else np.zeros(whole.size)
        )

    def encoded(self, observation: Tensor) -> dict[str, Tensor]:
        parts, pixels, images, vectors = self.interface.observation.parts, iter(self.pixels), [], []
        numbers = observation.reshape(-1, sum(part.numbers for part in parts))
        for part, own in zip(parts, numbers.split([x.numbers for x in parts], 1), strict=True):
            if part.kind == "image":
                images.append(next(pixels)(own))
            elif part.kind == "vector":
                vectors.append(own)
            else:
                for entry, (start, count) in enumerate(zip(part.offsets, part.shape, strict=True)):
                    vectors.append(
                        (own[:, entry, None] == torch.arange(start, start + count)).float()
                    )
        return {k: torch.cat(x, -1) for k, x in {"image": images, "vector": vectors}.items() if x}

    def for_env(self, action: Tensor) -> Tensor:
        if self.menu is not None:
            values = self.menu[action[:, 0].long()]
        else:
            action = action[:, self.order]
            amounts = self.low / 2 + self.high / 2 + action * (self.high / 2 - self.low / 2)
            values = torch.where(self.choice > 0, self.low + action, amounts).clamp(
                self.low, self.high
            )
        values = values.reshape(-1, *self.sample.shape)
        return values if self.sample.dtype.kind == "f" else values.round().long()

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        edges = np.cumsum([0, *self.sizes]).tolist()
        readable, intact = _finite(observation.unsqueeze(1)), _finite(state)
        state = torch.where(intact, state, 0)
        *memory, _, calls = (state[:, a:b] for a, b in pairwise(edges))
        numbers = torch.where(observation.abs() < torch.inf, observation, 0)
        z, _ = self.encoder.encode(self.encoded(numbers))
        seen = self.features(State(z[None], *(x[None] for x in memory)))
        action, outputs = (x[0] for x in self.controller(seen, torch.zeros(1, self.sizes[-2])))
        memory = list(self.model.observe(State(z, *memory), action))
        fresh = torch.cat([x for x in (*memory, action) if x.shape[1]], 1)
        sound = intact & _finite(outputs) & _finite(fresh)
        kept = torch.where((calls == 0) & readable & sound, fresh, state[:, :-1])
        status = torch.where(readable, torch.where(sound, 0, 2), 1)[:, 0]
        calls = torch.where(calls + 1 < self.interface.action_repeat, calls + 1, 0)
        return self.for_env(kept[:, edges[-3] :]), torch.cat([kept, calls], 1), status


def _refuse(snapshot: Snapshot) -> None:
    reasons = {
        "needs its environment's action mask": snapshot.interface.observation.mask,
        "draws its actions at random (controller.sample_actions)": snapshot.controller.sample
        and not snapshot.controller.action.continuous,
        "points at a grid (rnn.pointer_grid)": hasattr(snapshot.controller.action, "grid"),
    }
    for reason in filter(reasons.get, reasons):
        advice = "Export it as .safetensors, for wm.load"
        raise BadInput(f"This agent cannot be exported to ONNX: it {reason}. {advice}")


def write_onnx(path: Path, snapshot: Snapshot) -> None:
    _refuse(snapshot)
    if not importlib.util.find_spec("onnxscript"):
        raise missing_extra("onnx", "An .onnx file")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        ours = (
            not path.exists()
            or onnx.load(path, load_external_data=False).producer_name == _PRODUCER
        )
    except (DecodeError, OSError):
        ours = False
    if not ours:
        raise BadInput(f"{path} exists and is not an exported agent")
    graph, parts = _Graph(snapshot).eval(), snapshot.interface.observation.parts
    shape: tuple[int, ...] = (sum(part.numbers for part in parts),)
    if len(parts) == 1:
        shape = parts[0].shape if parts[0].kind != "categories" else shape * (shape != (1,))
    inputs, batch = (torch.zeros(2, *shape), torch.zeros(2, sum(graph.sizes))), {0: "batch"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        names: Any = {
            "input_names": ["observation", "state"],
            "output_names": ["action", "next_state", "status"],
            "opset_version": _OPSET,
        }
        program = torch.onnx.export(
            graph, inputs, dynamic_shapes=(batch, batch), verbose=False, **names
        )
    assert program
    model = program.model_proto
    model.producer_name, model.ir_version = _PRODUCER, _IR_VERSION
    whole = model.graph
    for each in (whole, *whole.node, *whole.input, *whole.output, *whole.value_info):
        del each.metadata_props[:]  # They came with version 10, and hold this machine's paths.
    interface = snapshot.interface
    named = {
        "observation_columns": interface.observation_columns and interface.observation_names,
        "action_columns": interface.action_columns,
        "categories": dict(interface.words),
    }
    for name, columns in named.items():
        if columns:
            model.metadata_props.add(key=name, value=json.dumps(columns))
    files.write_bytes(path, model.SerializeToString())
