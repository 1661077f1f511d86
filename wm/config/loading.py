"""Find a config by preset name or path, and follow its `extends`."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from wm.config import legacy
from wm.config.document import Node, problem, read_file
from wm.config.layers import Layer, layer_of, layer_of_values, stack, validate
from wm.config.schema import Config
from wm.errors import BadInput

MAX_FILES = 32

ConfigSource = str | Path | Mapping[str, Any]

# A wheel holds the presets inside the package; a checkout keeps them at its top level.
_PACKAGED = Path(__file__).parent / "presets"
PRESETS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "configs"


@dataclass(frozen=True)
class Written:
    """A config as written, before overrides and validation."""

    layer: Layer
    name: str
    folders: list[Path] = field(default_factory=list)
    """Where its files lie. A user's environment module may stand beside them."""
    legacy_options: legacy.LegacyOptions | None = None


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load(source: ConfigSource) -> Written:
    files: list[Path] = []
    if isinstance(source, Mapping):
        values = dict(source)
        bases = _bases(Node(values.pop("extends", None), "config"), Path(), [], files)
        return Written(stack([*bases, layer_of_values(values, "config")]), "run")
    path = _find(str(source), Path(), "")
    document = read_file(path)
    if legacy.is_legacy(document):
        layer, options = legacy.translate(document)
        return Written(layer, path.stem, [path.resolve().parent], options)
    layer = _with_bases(path, document, [], files)
    folders = {file.resolve().parent: None for file in files if file.parent != PRESETS}
    return Written(layer, path.stem, list(folders))


def read_config(source: ConfigSource) -> Config:
    return validate(load(source).layer)


@cache
def frozen_defaults() -> Layer:
    return layer_of(read_file(Path(__file__).with_name("frozen.yaml")))


def _find(name: str, folder: Path, blame: str) -> Path:
    with suppress(OSError, RuntimeError, ValueError):
        path = folder / Path(name).expanduser()
        if path.exists() and not path.is_dir():
            return path
    presets = preset_names()
    if name in presets:
        return PRESETS / f"{name}.yaml"
    close = difflib.get_close_matches(name, presets, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the presets are {', '.join(presets)}"
    raise BadInput(f"{blame}{name} is neither a file nor a preset; {hint}")


def _with_bases(path: Path, document: Node, chain: list[Path], files: list[Path]) -> Layer:
    files.append(path)
    if not isinstance(document.value, dict):
        return layer_of(document)
    own = dict(document.value)
    extends = own.pop("extends", Node(None, document.origin))
    bases = _bases(extends, path.parent, [*chain, path], files)
    return stack([*bases, layer_of(Node(own, document.origin))])


def _bases(extends: Node, folder: Path, chain: list[Path], files: list[Path]) -> list[Layer]:
    def refuse(message: str) -> BadInput:
        return problem(extends.origin, ("extends",), message)

    name = extends.value
    if name is None:
        return []
    if not isinstance(name, str | Path):
        raise refuse("should name one preset or file")
    path = _find(str(name), folder, f"{extends.origin}: extends: ")
    if any(path.samefile(earlier) for earlier in chain):
        raise refuse(f"a cycle: {' -> '.join(file.name for file in [*chain, path])}")
    if len(files) >= MAX_FILES:
        raise refuse(f"more than {MAX_FILES} files extend one another")
    return [_with_bases(path, read_file(path), chain, files)]
