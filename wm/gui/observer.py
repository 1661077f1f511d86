"""How a GUI enters a run: an EpisodeObserver notes coverage and crashes, and crashes are saved."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np

from wm import files
from wm.errors import WmError
from wm.pool import Pool, Shared, beat, extended_timeout

log = logging.getLogger(__name__)


class GuiObserver:
    """Of any other environment it notes nothing."""

    def __init__(self, env: Any) -> None:
        self._env, self._began = env.unwrapped, time.monotonic()
        self._gains: list[float] = []

    def see(self, observation: Any, reward: float | None, info: dict[str, Any]) -> None:
        self._gains.append(info.get("coverage", 0) if reward is None else reward)
        self._finding = info.get("finding")

    def notes(self) -> dict[str, Any]:
        crashed = isinstance(self._finding, dict) and {"name", "clicks"} <= set(self._finding)
        notes = {"finding": self._finding if crashed else None}
        if hasattr(self._env, "covered_lines"):
            notes["coverage"] = np.cumsum(self._gains).tolist()
            notes["lines"] = self._env.covered_lines()
            notes["seconds"] = time.monotonic() - self._began
        return notes


@extended_timeout()
def shrink_finding(env: Any, finding: dict[str, Any]) -> Any:
    """The finding with a short reproduction, and the steps that took."""
    return env.unwrapped.shrink(finding, beat)


def save_finding(path: Path, finding: Any, pool: Pool, env: Shared, folders: list[Path]) -> None:
    try:
        finding, steps = pool.result(pool.submit(shrink_finding, env, finding))
    except WmError as error:
        finding, steps = dict(finding), None
        log.warning("%s is saved unshrunk: %s", path.stem, error)
    if "directory" in finding:  # A worker's own is a temporary mirror of this one.
        finding |= {"directory": str(Path.cwd()), "module_folders": list(map(str, folders))}
    files.write_json(path, finding | {"steps_to_shrink": steps})
    log.info("Found a crash that takes %d click(s): %s", len(finding["clicks"]), path)
