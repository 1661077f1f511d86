"""A loop's rounds as its folder has them, and which of their snapshots is the best."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from wm.config import LoopConfig
from wm.errors import DamagedFile
from wm.real.select import best_round
from wm.run.folder import Run
from wm.run.stage import StageFolder

Row = dict[str, Any]

LOADED = "loaded.safetensors"
"""In the controller's stage; and in the run's own folder while it is loading from itself."""
BACKED_GAIN = "backed_gain"
"""In a cautious agent's round: what the data back of its controller's gain over the baseline."""
_ALIKE = 0.99
"""A later round wins with this share of the best gain: it has learned more than trials show."""


def round_folder(run: Run, number: int) -> Path:
    return run / "loop" / f"round-{number:04d}"


def may_be_tried(learned: Row) -> bool:
    return (learned.get(BACKED_GAIN, 1) or 0) > 0


def chosen_round(run: Run, settings: LoopConfig, rows: list[Row]) -> int:
    """Where few snapshots are validated, the last has learned from far more, so it stays unless
    another is clearly better. A loaded controller stays in the same way.

    Of a cautious agent's, only those count that the data back, or else the baseline's clone.
    """
    if cautious := [row for row in rows if BACKED_GAIN in row]:
        rows = list(filter(may_be_tried, cautious)) or cautious[:1]
        if run.config().offline:
            best = max(row[BACKED_GAIN] or 0 for row in rows)
            alike = (row for row in rows if (row[BACKED_GAIN] or 0) >= _ALIKE * best)
            return max(int(row["round"]) for row in alike)
    if not settings.validation_share:  # The last may have failed, or not have ended yet.
        rows = [row for row in rows if row["returns"]] or rows
    if not rows[-1]["returns"]:
        return int(rows[-1]["round"])
    scored = comparable(rows)
    breaches = [sum(row.get("breaches", {}).values()) for row in scored]
    scored = [row for row, own in zip(scored, breaches, strict=True) if own == min(breaches)]
    if (run.stage("controller") / LOADED).exists():
        return best_round(scored, stays=0)
    if settings.validation_share:
        return best_round(scored, stays=-1, prefill=run.summary("collect").get("return"))
    return best_round(scored)


def comparable(rows: list[Row]) -> list[Row]:
    """Those that were validated as the last one was. A higher budget may have changed that.

    Snapshots from before an agent began afresh read observations in a way that no longer holds.
    """
    began = max((place for place, row in enumerate(rows) if row.get("fresh")), default=0)

    def terms(row: Row) -> tuple[int, int | None]:
        return len(row["returns"]), row.get("cut_after")

    return [row for row in rows[began:] if terms(row) == terms(rows[-1])]


def best_so_far(run: Run) -> Row | None:
    """Of a loop that has failed or was stopped."""
    rows: dict[int, Row] = {}
    with suppress(DamagedFile):
        for number in count():
            folder = round_folder(run, number)
            if not (learned := StageFolder(folder).finished()):
                break
            scored = StageFolder(folder / "validation").finished()
            own = scored.summary if scored else {"returns": []}
            if learned.outputs:  # Else its snapshot has been dropped.
                rows[number] = learned.summary | own | {"round": number}
    return rows[chosen_round(run, run.config().loop, list(rows.values()))] if rows else None


def collected_rounds(run: Run) -> list[int]:
    """Those whose episodes the folder holds."""
    indices = (run / "loop").glob("round-*/collect/index.json")
    folders = (index.parents[1] for index in indices if (index.parent / "episodes").exists())
    return sorted(int(folder.name.removeprefix("round-")) for folder in folders)
