"""Print config-reference.md, from the schema and the recipe."""

import json
from typing import Any

from wm.config.schema import FIELDS, SECTIONS
from wm.config.writing import meaning_of
from wm.run.learn.keys import ALIASES, RECIPE_FIELDS

OF_THE_RECIPE = """The settings of [`wm learn`](learn.md#settings), which changes some of these defaults to suit the task.
It takes the key in the last column for the same setting. `loop.updates_per_step` and `loop.vae_updates_per_step` give
`model_updates` and `encoder_updates` for each step of a round."""  # noqa: E501


def row(name: str, default: Any, *cells: str) -> str:
    shown = "empty" if default is None else f"`{json.dumps(default)}`".replace('"', "")
    return "| " + " | ".join([f"`{name}`", shown, *cells]) + " |"


def reference() -> str:
    lines = ["# Config reference", "", "Generated from the code by `make docs`."]
    for section in [(), *((name,) for name in SECTIONS)]:
        title = f"`{section[0]}`" if section else "Top level"
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        own = {key: field for key, field in FIELDS.items() if key[:-1] == section}
        lines += [row(key[-1], field.default, meaning_of(key)) for key, field in own.items()]
    lines += ["", "## `agent`", "", OF_THE_RECIPE, ""]
    lines += ["| Key | Default | Meaning | Also |", "|---|---|---|---|"]
    others = {name: f"`{key}`" for key, name in ALIASES.items()}
    for (_, name), field in RECIPE_FIELDS.items():
        meaning = " ".join(field.description.split())
        lines.append(row(name, field.default, meaning, others.get(name, "")))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
