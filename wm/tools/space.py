"""The settings that a sweep varies, as written on the command line."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from wm.config.document import Key, parse, problem
from wm.config.layers import layer_of, split_assignment
from wm.config.schema import FIELDS
from wm.errors import BadInput


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool


Space = dict[str, list[Any] | Range]


def read_space(assignments: Iterable[str]) -> Space:
    """`KEY=[A, B, C]`, `KEY=LOW..HIGH` or `KEY=log:LOW..HIGH`. The brackets are optional."""
    space: Space = {}
    for assignment in assignments:
        key, text = split_assignment(assignment, "--vary")
        if ".".join(key) in space:
            raise problem("--vary", key, "is repeated")
        space[".".join(key)] = _values(key, text.strip())
    if not space:
        raise BadInput("a sweep needs at least one --vary KEY=VALUES")
    return space


def _takes_whole_numbers(key: Key, *ends: float) -> bool:
    """By the key's type, or by how the range is written where a key has none."""
    from wm.run.learn.keys import RECIPE_FIELDS

    if not (field := FIELDS.get(key) or RECIPE_FIELDS.get(key)):
        return all(isinstance(end, int) for end in ends)
    kind: Any = field.annotation
    return '"number"' not in json.dumps(TypeAdapter(kind).json_schema())


def _values(key: Key, text: str) -> list[Any] | Range:
    if ends := re.fullmatch(r"(log:)?([-+\d._eE]+?)\.\.([-+\d._eE]+)", text):
        low, high = (parse(end, "--vary", key).value for end in ends.groups()[1:])
        numbers = all(type(end) in (int, float) for end in (low, high))
        if not (numbers and low < high and (low > 0 or not ends[1])):
            raise problem("--vary", key, "a range needs LOW < HIGH, and LOW > 0 with log:")
        return Range(low, high, bool(ends[1]), _takes_whole_numbers(key, low, high))
    items = parse(text if text.startswith("[") else f"[{text}]", "--vary", key).value
    if not (isinstance(items, list) and items):
        raise problem("--vary", key, "should be a list of values, or LOW..HIGH")
    for item in items:
        layer_of(item, key)
    return list({json.dumps(item.plain()): item.plain() for item in items}.values())
