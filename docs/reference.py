"""Print config-reference.md, from the schema."""

import json

from wm.config.schema import FIELDS, SECTIONS
from wm.config.writing import meaning_of


def reference() -> str:
    lines = ["# Config reference", "", "Generated from the schema by `make docs`."]
    for section in [(), *((name,) for name in SECTIONS)]:
        title = f"`{section[0]}`" if section else "Top level"
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in FIELDS.items():
            if key[:-1] == section:
                default = "empty" if field.default is None else f"`{json.dumps(field.default)}`"
                lines.append(
                    f"| `{key[-1]}` | {default.replace(chr(34), '')} | {meaning_of(key)} |"
                )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
