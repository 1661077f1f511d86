"""Stack values from presets, files and the command line, and validate the result."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ValidationError

from wm.config.document import Key, Node, parse, problem
from wm.config.schema import FIELDS, SECTIONS, Config
from wm.errors import BadInput

Layer = dict[Key, Node]
"""Values by their full key. Each entry of `env.kwargs`, `env.read` and `agent` has its own."""

_OPEN = [("env", "kwargs"), ("env", "read"), ("agent",)]


def layer_of(node: Node, key: Key = ()) -> Layer:
    """Flatten a parsed value that stands at `key`, refusing keys that the schema lacks."""
    return dict(_leaves(node, key))


def _leaves(node: Node, key: Key) -> Iterator[tuple[Key, Node]]:
    free = key[:2] in _OPEN or key[:1] in _OPEN
    section = not key or (len(key) == 1 and key[0] in SECTIONS)
    if not (free or section or key in FIELDS):
        known = [*FIELDS, *((name,) for name in SECTIONS), ("extends",)]
        raise problem(node.origin, key, unknown_key(key, known))
    if node.value is None and (section or key in _OPEN):
        return
    if section and not isinstance(node.value, dict):
        raise problem(node.origin, key, "should hold `key: value` lines, a space after each colon")
    if section or (free and isinstance(node.value, dict) and node.value):
        for name, child in node.value.items():
            yield from _leaves(child, (*key, name))
    else:
        yield key, node


def unknown_key(key: Key, known: Iterable[Key]) -> str:
    """Say that `key` is unknown, and suggest the nearest one: misspelt or misplaced."""

    def likeness(other: Key) -> float:
        name = key[-1].lower().rpartition(".")[2]
        ratio = difflib.SequenceMatcher(None, name, other[-1]).ratio()
        return ratio + 0.15 * (key[:-1] == other[:-1])

    nearest = max(known, key=likeness)
    message = "unknown key"
    if not key[-1].isascii():
        message += f" (it holds unusual characters: {key[-1]!a})"
    if likeness(nearest) < 0.6:
        return f"{message}; `wm config` lists the keys"
    place = f" (in the section `{nearest[0]}`)" if key[:-1] != nearest[:-1] and nearest[1:] else ""
    return f"{message}; did you mean {'.'.join(nearest)}{place}?"


def layer_of_values(values: dict[str, Any], origin: str) -> Layer:
    """A layer from Python values by dotted key; a value may be a whole section."""

    def node(value: Any) -> Node:
        if isinstance(value, dict):
            return Node({str(key): node(item) for key, item in value.items()}, origin)
        if isinstance(value, list | tuple):
            return Node([node(item) for item in value], origin)
        return Node(value, origin)

    return stack(layer_of(node(value), tuple(key.split("."))) for key, value in values.items())


def split_assignment(assignment: str, option: str) -> tuple[Key, str]:
    name, equals, text = assignment.partition("=")
    if not (equals and name.strip()):
        raise BadInput(f"{option} {assignment}: should be KEY=VALUE")
    return tuple(name.strip().split(".")), text


def layer_of_assignments(assignments: Iterable[str]) -> Layer:
    """A layer from `KEY=VALUE` options, whose values are YAML."""
    pairs = [split_assignment(assignment, "--set") for assignment in assignments]
    return stack(layer_of(parse(text, "--set", key), key) for key, text in pairs)


def stack(layers: Iterable[Layer]) -> Layer:
    """Later values replace earlier ones, and whatever stood inside or around them."""
    result: Layer = {}
    for layer in layers:
        around = {key[:length] for key in layer for length in range(len(key))}
        inside = {key for key in result if any(key[:n] in layer for n in range(len(key)))}
        result = {k: node for k, node in result.items() if not (k in around or k in inside)} | layer
    return result


def validate(layer: Layer) -> Config:
    values: dict[str, Any] = {}
    for key, node in layer.items():
        parent = values
        for name in key[:-1]:
            parent = parent.setdefault(name, {})
        annotation = FIELDS[key].annotation if key in FIELDS else None
        # YAML reads `off` as false, also where it is one choice of several.
        is_off = node.value is False and "off" in getattr(annotation, "__args__", ())
        parent[key[-1]] = "off" if is_off else node.plain()
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        raise refusal(error, layer) from None
    _check_together(config, layer)
    return config


def refusal(error: ValidationError, layer: Layer, keys: dict[str, Key] | None = None) -> BadInput:
    """The first fault, with its origin. `keys` gives the key of each field of a flat model."""
    first = error.errors()[0]
    where = tuple(map(str, first["loc"]))
    key = keys[where[0]] if keys else next(key for key in layer if where[: len(key)] == key)
    message = re.sub(r"^(Value error, |Input |List )", "", first["msg"])
    got = "nothing" if layer[key].value is None else f"{layer[key].plain()!r:.80}"
    return problem(layer[key].origin, key, f"{message}; got {got}")


def _check_together(config: Config, layer: Layer) -> None:
    def refuse(key: Key, message: str) -> BadInput:
        return problem(layer[key].origin, key, message)

    flat = config.flat()
    for key, node in layer.items():
        is_count = type(flat.get(".".join(key))) is int
        if is_count and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", node.text):
            raise refuse(key, f"{node.text} is ambiguous for a count; write it without a point")
    mode, amount = config.evaluation.stop_mode, config.evaluation.amount
    if mode != "episodes" and amount is None:
        raise refuse(("evaluation", "stop_mode"), f"{mode} needs evaluation.amount")
    if mode != "time" and amount is not None and not (amount.is_integer() and amount <= 10**6):
        raise refuse(("evaluation", "amount"), f"should be a whole number of {mode}, up to 1e6")
    if config.env.render and config.env.observation_key is not None:
        raise refuse(("env", "observation_key"), "has no meaning with env.render")
