"""The agent as an ONNX file."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from wm import files
from wm.errors import BadInput, missing_extra
from wm.real.policy import Snapshot
from wm.tools.export.graph import graph_of, names_of

_PRODUCER = "wm"
_IR_VERSION, _OPSET = 9, 20
"""The newest that onnxruntime 1.17 loads."""


def write_onnx(path: Path, snapshot: Snapshot) -> None:
    graph = graph_of(snapshot, "ONNX")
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
    inputs, batch = graph.blank_inputs(2), {0: "batch"}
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
    for kind, own in names_of(snapshot.interface).items():
        model.metadata_props.add(key=kind, value=json.dumps(own))
    files.write_bytes(path, model.SerializeToString())
