"""Work that the earliest runs of format 1 left unfinished."""

from typing import Any

from wm import files
from wm.data.episodes import Episode
from wm.envs import Interface
from wm.files import Arrays
from wm.run.stage import StageFolder


def migrated_checkpoint(arrays: Arrays, facts: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """An evolution's kept its optimiser's state among the rest, and foresight's nested none."""
    if "generation" not in facts or "optimiser" in facts:
        return arrays, facts
    state, own = arrays | files.prefixed("inner", arrays), facts | files.prefixed("inner", facts)
    return arrays | files.prefixed("optimiser", state), facts | {"optimiser": own}


def read_otherwise(stage: StageFolder, interface: Interface) -> bool:
    """Whether a collection without an index was begun by rules that it did not write down."""
    first, codec = stage / "episodes/00000-0000.npz", interface.observation
    if not first.exists() or any(stage.path.rglob("index.json")):
        return False
    seen = Episode.from_bytes(first.read_bytes()).observations
    image = seen["image"].shape[1:] if "image" in seen else None
    return bool(image != codec.image_shape or codec.mask or any(p.widths for p in codec.parts))
