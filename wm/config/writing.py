"""Write a config as YAML."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import yaml

from wm.config.document import Key
from wm.config.schema import FIELDS, SECTIONS, Config


def _scalar(value: Any) -> str:
    """One line that both this package and plain PyYAML read back as `value`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(k)}: {_scalar(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_scalar, value)) + "]"
    style = None
    if isinstance(value, str):
        word = re.fullmatch(r"[A-Za-z_][\w/.-]*", value, re.ASCII)
        if not word or value.lower() in ("none", "nan", "inf", "null", "true", "false", "yes"):
            style = "'" if value.isprintable() else '"'
        elif value.lower() in ("no", "on", "off"):
            style = "'"
    text = yaml.safe_dump(value, default_style=style, width=2**30, allow_unicode=True)
    # The tag says that backslashes in double quotes are meant as escapes, not as a Windows path.
    return "!!str " * (style == '"') + text.removesuffix("...\n").rstrip("\n")


def meaning_of(key: tuple[str, ...]) -> str:
    meaning = " ".join((FIELDS[key].description or "").split())
    choices = getattr(FIELDS[key].annotation, "__args__", ())
    if choices and all(isinstance(choice, str) for choice in choices):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return meaning


def to_yaml(config: Config, comments: bool = False, only: Iterable[Key] | None = None) -> str:
    """With all keys that its method reads, or `only` those."""
    lines: list[str] = []
    kept = None if only is None else {key[:2] for key in only}

    def shown(*key: str) -> bool:
        return config.reads(".".join(key)) and (kept is None or key in kept)

    def add(key: tuple[str, ...], value: Any) -> None:
        indent = "  " * (len(key) - 1)
        if comments and key in FIELDS:
            wrapped = textwrap.wrap(meaning_of(key).replace("`", ""), 96)
            lines.extend(f"{indent}# {line}" for line in wrapped)
        lines.append(f"{indent}{key[-1]}: {_scalar(value)}")

    for name, value in config.model_dump().items():
        if name not in (*SECTIONS, "agent"):
            if shown(name):
                add((name,), value)
        elif own := {key: x for key, x in value.items() if shown(name, key)}:
            lines += ["", f"{name}:"]
            for key, item in own.items():
                add((name, key), item)
    return "\n".join(lines) + "\n"
