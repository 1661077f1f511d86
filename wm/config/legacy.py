"""Translate the five-section layout that other world-model controller trainers read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wm.config.document import Key, Node, problem
from wm.config.layers import Layer, unknown_key

_CONTROLLER = ["population_size", "sigma", "number_of_samples", "number_of_evaluations"]
_CONTROLLER += ["target_return", "stop_when_total_reward_exceeded", "time_limit", "max_generations"]
_RENAMED: dict[Key, Key] = {
    **{("experiment_parameters", name): ("controller", name) for name in _CONTROLLER},
    ("experiment_parameters", "manual_seed"): ("seed",),
    ("evaluation_parameters", "evaluation_stop_mode"): ("evaluation", "stop_mode"),
    ("evaluation_parameters", "evaluation_amount"): ("evaluation", "amount"),
    ("rnn_parameters", "temperature"): ("controller", "temperature"),
    ("trainer_parameters", "num_workers"): ("workers",),
    ("logging_parameters", "display_progress_bars"): ("logging", "progress_bars"),
    ("logging_parameters", "save_model_checkpoints"): ("logging", "save_checkpoints"),
    ("logging_parameters", "scalar_log_frequency"): ("logging", "scalar_frequency"),
}
_EVALUATE = ("evaluation_parameters", "evaluate_final_on_actual_environment")
_SOURCE = ("rnn_parameters", "rnn_dir")
_GPU = ("trainer_parameters", "gpu")
_DEBUG = ("logging_parameters", "debug")
_SAVE_DIR = ("logging_parameters", "save_dir")
_WITHOUT_EFFECT = ("logging_parameters", "evaluate_final_on_actual_environment")
_KNOWN = [*_RENAMED, _EVALUATE, _SOURCE, _GPU, _DEBUG, _SAVE_DIR, _WITHOUT_EFFECT]
_SECTIONS = {key[0] for key in _KNOWN}
_EVALUATIONS = 5


@dataclass(frozen=True)
class LegacyOptions:
    """What such a file says that is otherwise a command-line option."""

    source: Path | None
    source_origin: str
    save_dir: Path | None
    debug: bool


def is_legacy(document: Node) -> bool:
    return isinstance(document.value, dict) and bool(_SECTIONS & set(document.value))


def translate(document: Node) -> tuple[Layer, LegacyOptions]:
    given: Layer = {}
    for section, body in document.value.items():
        if section not in _SECTIONS:
            raise problem(body.origin, (section,), unknown_key((section,), zip(sorted(_SECTIONS))))
        if not isinstance(body.value, dict | None):
            raise problem(body.origin, (section,), "should hold `key: value` lines")
        for name, node in (body.value or {}).items():
            if (section, name) not in _KNOWN:
                raise problem(node.origin, (section, name), unknown_key((section, name), _KNOWN))
            if node.value is not None:
                given[section, name] = replace(node, origin=f"{node.origin} ({name})")

    def option(key: Key, kind: type, expected: str, default: Any) -> Any:
        if key in given and type(given[key].value) is not kind:
            raise problem(given[key].origin, key, f"should be {expected}")
        return given[key].value if key in given else default

    def folder(key: Key) -> Path | None:
        text = option(key, str, "a folder", None)
        return None if text is None else Path(text).expanduser()

    layer = {_RENAMED[key]: node for key, node in given.items() if key in _RENAMED}
    layer["evaluation", "episodes"] = Node(_EVALUATIONS, document.origin)
    if not option(_EVALUATE, bool, "True or False", True):
        layer = {key: node for key, node in layer.items() if key[0] != "evaluation"}
        layer["evaluation", "episodes"] = Node(0, document.origin)
        layer["controller", "validation_episodes"] = Node(0, document.origin)
    if (gpu := option(_GPU, int, "-1 or a CUDA index", None)) is not None:
        layer["device",] = Node("cpu" if gpu < 0 else f"cuda:{gpu}", given[_GPU].origin)
    debug = option(_DEBUG, bool, "True or False", False)
    origin = given.get(_SOURCE, document).origin
    return layer, LegacyOptions(folder(_SOURCE), origin, folder(_SAVE_DIR), debug)
