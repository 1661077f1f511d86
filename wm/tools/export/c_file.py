"""The agent as one file of C99, with no heap and no header but `math.h`."""

import json
import string
from pathlib import Path

import jinja2

from wm import files
from wm.errors import BadInput
from wm.real.policy import Snapshot
from wm.tools.export.c_code import Program, Untranslatable, translate
from wm.tools.export.graph import STATUS, graph_of, names_of

_TEMPLATE = Path(__file__).with_name("agent.c.jinja")
_PLAIN = set((string.ascii_letters + string.digits + " _-.,:=()[]{}").encode())


def _text(text: str) -> str:
    """A string literal in UTF-8. No byte of it can end the literal, or form a trigraph."""
    return '"' + "".join(chr(x) if x in _PLAIN else f"\\{x:03o}" for x in text.encode()) + '"'


def write_c(path: Path, snapshot: Snapshot) -> None:
    advice = "Export it as .onnx or .safetensors"
    if snapshot.encoder.shape.image and snapshot.encoder.shape.learns:
        raise BadInput(f"This agent cannot be exported to C: it reads pictures. {advice}")
    graph, template = graph_of(snapshot, "C"), _TEMPLATE.read_text("utf-8")
    first_line = template.partition("\n")[0].encode()
    if path.exists() and not path.read_bytes().startswith(first_line):
        raise BadInput(f"{path} exists and is not an exported agent")

    program, examples = Program(), graph.blank_inputs(1)
    observation, state = (program.variable(example.shape) for example in examples)
    try:
        action, next_state, status = translate(graph, examples, program, [observation, state])
    except Untranslatable as error:
        raise BadInput(f"This agent cannot be exported to C: it uses {error}. {advice}") from None

    names = names_of(snapshot.interface)
    categories = names.pop("categories", None)
    sizes = {"observation": observation, "state": state, "action": action}
    source = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        sizes={name: variable.places.numel() for name, variable in sizes.items()},
        statuses=STATUS,
        columns={kind: list(map(_text, own)) for kind, own in names.items()},
        categories=categories and _text(json.dumps(categories)),
        action=program.reader(action)("i"),
        next_state=program.reader(next_state)("i"),
        status=program.reader(status)("0"),
        program=program,
    )
    files.write_bytes(path, source.encode())
