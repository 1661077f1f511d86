"""Format 1 told a network's kind by its fields. The critic and the ensemble lay in the model."""

from typing import Any

import numpy as np

from wm import files
from wm.files import Arrays
from wm.models import ActionShape

Facts = dict[str, Any]

_MEMORY_SCALE = 4.0
_FEED_FORWARD_NAMES = {"input": "body.0", "second": "body.1", "habit": "flag_prior"}
_CRITIC_NAMES = {"first": "members.0.body.0", "second": "members.0.body.3"}
_CRITIC_NAMES["head"] = "members.0.head"


def migrated_weights(arrays: Arrays, facts: Facts) -> tuple[Arrays, Facts]:
    """Those of a lone encoder or model."""
    if "kind" in facts:
        return arrays, facts
    return (arrays, _encoder(facts)) if "patch" in facts else _networks(arrays, facts)["model"]


def migrated_snapshot(arrays: Arrays, facts: Facts) -> tuple[Arrays, Facts]:
    if "rnn" not in facts:
        return arrays, facts
    networks = _networks(files.under("rnn", arrays), facts["rnn"])
    networks["encoder"] = (files.under("vae", arrays), _encoder(facts["vae"]))
    new_arrays = {"controller": arrays["controller"]}
    new_facts = {"interface": facts["interface"], "controller": _controller(facts["controller"])}
    for name, (own_arrays, own_facts) in networks.items():
        new_arrays |= files.prefixed(name, own_arrays)
        new_facts[name] = own_facts
    return new_arrays, new_facts


def _encoder(facts: Facts) -> Facts:
    return facts | {"kind": "standardiser" if facts.get("standardises") else "vae"}


def _controller(facts: Facts) -> Facts:
    marks = {"look_ahead": facts.get("looks_ahead"), "action_scoring": facts.get("each_action")}
    marks["map_weighing"] = facts["action"].get("grid")
    return facts | {"kind": next(filter(marks.get, marks), "controller")}


def _renamed(arrays: Arrays, names: dict[str, str]) -> Arrays:
    parts = {name: name.partition(".") for name in arrays}
    return {
        names.get(top, top) + dot + rest: arrays[name] for name, (top, dot, rest) in parts.items()
    }


def _inside(name: str, arrays: Arrays) -> Arrays:
    return {k.removeprefix(f"{name}."): x for k, x in arrays.items() if k.startswith(f"{name}.")}


def _networks(arrays: Arrays, facts: Facts) -> dict[str, tuple[Arrays, Facts]]:
    own = {
        k: x for k, x in arrays.items() if not k.startswith(("value.", "doubt.", "repeat_scale"))
    }
    marks = {"feed_forward": facts.get("width"), "forecast_rnn": facts.get("forecasts")}
    marks["pointer_rnn"] = facts["action"].get("grid")
    kind = next(filter(marks.get, marks), "mdn_rnn")
    if kind == "feed_forward":
        own = _feed_forward(own, facts["latents"])
    networks = {"model": (own, facts | {"kind": kind})}
    if critic := _renamed(_inside("value", arrays), _CRITIC_NAMES):
        first = "members.0.body.0.weight"
        if kind == "feed_forward":  # It read no action, so it values them all alike.
            action = ActionShape(facts["action"]["size"], tuple(facts["action"]["categories"]))
            critic[first] = np.pad(critic[first], ((0, 0), (action.features, 0)))
        width, inputs = critic[first].shape
        sizes = {"inputs": inputs, "width": width, "memory_scale": _MEMORY_SCALE}
        networks["critic"] = (critic, {"kind": "critic"} | sizes)
    if ensemble := _inside("doubt", arrays):
        layers = [ensemble[f"weights.{number}"].shape for number in range(3)]
        sizes = {"members": layers[0][0], "widths": [layers[0][1], *(x[2] for x in layers)]}
        networks["ensemble"] = (ensemble, {"kind": "ensemble"} | sizes)
    return networks


def _feed_forward(arrays: Arrays, latents: int) -> Arrays:
    """Its head had the layout of a mixture's: a logit, the changes, their deviations, the rest."""
    arrays = _renamed({k: x for k, x in arrays.items() if k != "keep"}, _FEED_FORWARD_NAMES)
    for part in ("weight", "bias"):
        _, changes, deviations, rest = np.split(arrays[f"head.{part}"], [1, 1 + latents, -3])
        arrays[f"head.{part}"] = np.concatenate([changes, rest])
        arrays[f"log_std.{part}"] = deviations
    return arrays
