"""The report's part for an environment that measures code coverage."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from wm import files
from wm.errors import WmError
from wm.tracking.charts import COLOURS, Panel, chart

log = logging.getLogger(__name__)

Scores = dict[str, list[dict[str, Any]]]

PAGES = "evaluation/coverage"
NAMES = {"real": "controller", "random": "random-click monkey", "suggested": "widget monkey"}


def findings(folder: Path) -> list[dict[str, Any]]:
    paths = sorted(folder.glob("*.json"))
    return [files.read_json(path) | {"file": f"{folder.name}/{path.name}"} for path in paths]


def coverage(run: Path, scores: Scores, results: dict[str, Any], cover: Any) -> Any:
    if not (scores.get("real") and "coverage" in scores["real"][0]):
        return None
    panels: list[Panel] = []
    note = "The mean of the test episodes, with its 95% interval. Start-up is included."
    labels = ("clicks in an episode", "% covered", note)
    with chart(panels, "Coverage against clicks", *labels) as axes:
        longest = max(len(row["coverage"]) for rows in scores.values() for row in rows)
        for name, rows in scores.items():
            curves = (row["coverage"] for row in rows)
            padded = [np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves]
            mean, half = 100 * np.mean(padded, 0), 196 * np.std(padded, 0) / len(rows) ** 0.5
            axes.plot(mean, color=COLOURS[name], label=NAMES[name])
            band = (range(longest), mean - half, mean + half)
            axes.fill_between(*band, color=COLOURS[name], alpha=0.15, lw=0)
    training = results["seconds"] - results["stage_seconds"]["evaluation"]
    note = "All test episodes, one after another. The controller starts after its training."
    with chart(panels, "Coverage against wall time", "seconds", "% covered", note) as axes:
        for name, rows in scores.items():
            start = training if name == "real" else 0
            times = start + np.cumsum([0, *(row["seconds"] for row in rows)])
            shares = [100 * share for share in _together(rows)]
            axes.plot(times, shares, color=COLOURS[name], label=NAMES[name], drawstyle="steps-post")
    return {"panels": panels, "link": _write_pages(run, scores, cover)}


def _together(rows: list[dict[str, Any]]) -> list[float]:
    """The share covered at start-up, then by the first one, two, ... episodes."""
    seen: set[tuple[str, int]] = set()
    shares = [rows[0]["coverage"][0]]
    for row in rows:
        lines = {(file, line) for file, numbers in row["lines"].items() for line in numbers}
        seen |= lines
        shares.append(row["coverage"][-1] * len(seen) / len(lines) if lines else shares[-1])
    return shares


def _write_pages(run: Path, scores: Scores, cover: Any) -> str | None:
    """coverage.py's pages, for the lines that any player reached in the test.

    They are written once: later, the source may have moved or changed under the line numbers.
    """
    if (run / PAGES / "index.html").exists():
        return f"{PAGES}/index.html"
    lines: dict[str, set[int]] = {}
    for row in (row for rows in scores.values() for row in rows):
        for file, numbers in row["lines"].items():
            lines.setdefault(file, set()).update(numbers)
    try:
        from wm.gui.html_coverage import write_html

        write_html(cover or list(lines), {f: sorted(n) for f, n in lines.items()}, run / PAGES)
    except (WmError, ImportError) as error:
        log.warning("The coverage pages were not written: %s", error)
    return f"{PAGES}/index.html" if (run / PAGES / "index.html").exists() else None
