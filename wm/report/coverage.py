"""The report's part for an environment that measures code coverage."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from wm.errors import WmError
from wm.report.charts import COLOURS, Panel, chart
from wm.run import files
from wm.run.folder import FINDINGS, Run
from wm.stages.evaluation import EPISODES, Scores
from wm.stages.results import Results

log = logging.getLogger(__name__)

PAGES = "evaluation/coverage"
NAMES = {"real": "controller", "random": "random-click monkey", "suggested": "widget monkey"}


@dataclass(frozen=True)
class Coverage:
    panels: list[Panel]
    link: str | None


def findings(run: Run) -> list[dict[str, Any]]:
    paths = sorted((run / FINDINGS).glob("*.json"))
    return [files.read_json(path) | {"file": f"{FINDINGS}/{path.name}"} for path in paths]


def coverage(run: Run, results: Results) -> Coverage | None:
    if not run.stage("evaluation").finished():
        return None
    scores: Scores = files.read_json(run.stage("evaluation") / EPISODES)
    if not (scores["real"] and "coverage" in scores["real"][0]):
        return None
    panels: list[Panel] = []
    note = "The mean of the test episodes, with its 95% interval. Start-up is included."
    with chart(
        panels, "Coverage against clicks", "clicks in an episode", "% covered", note
    ) as axes:
        longest = max(len(row["coverage"]) for rows in scores.values() for row in rows)
        for name, rows in scores.items():
            padded = [
                np.pad(r["coverage"], (0, longest - len(r["coverage"])), "edge") for r in rows
            ]
            mean, half = 100 * np.mean(padded, 0), 196 * np.std(padded, 0) / len(rows) ** 0.5
            axes.plot(mean, color=COLOURS[name], label=NAMES[name])
            band = (range(longest), mean - half, mean + half)
            axes.fill_between(*band, color=COLOURS[name], alpha=0.15, lw=0)
    training = results["seconds"] - results["stage_seconds"]["evaluation"]
    note = (
        "All test episodes together, one after another. The controller starts after its training."
    )
    with chart(panels, "Coverage against wall time", "seconds", "% covered", note) as axes:
        for name, rows in scores.items():
            start = training if name == "real" else 0
            times = start + np.cumsum([0, *(row["seconds"] for row in rows)])
            shares = [100 * share for share in _together(rows)]
            axes.plot(times, shares, color=COLOURS[name], label=NAMES[name], drawstyle="steps-post")
    return Coverage(panels, _write_pages(run, scores))


def _together(rows: list[dict[str, Any]]) -> list[float]:
    """The share covered at start-up, then by the first one, two, ... episodes."""
    seen: set[tuple[str, int]] = set()
    shares = [rows[0]["coverage"][0]]
    for row in rows:
        lines = {(file, line) for file, numbers in row["lines"].items() for line in numbers}
        seen |= lines
        shares.append(row["coverage"][-1] * len(seen) / len(lines) if lines else shares[-1])
    return shares


def _write_pages(run: Run, scores: Scores) -> str | None:
    """coverage.py's pages, for the lines that any player reached in the test.

    They are written once: later, the source may have moved or changed under the line numbers.
    """
    if (run / PAGES / "index.html").exists():
        return f"{PAGES}/index.html"
    lines: dict[str, set[int]] = {}
    for row in (row for rows in scores.values() for row in rows):
        for file, numbers in row["lines"].items():
            lines.setdefault(file, set()).update(numbers)
    cover: Any = run.config().env.kwargs.get("cover", list(lines))
    try:
        from wm.envs.qt.html_coverage import write_html

        write_html(cover, {file: sorted(numbers) for file, numbers in lines.items()}, run / PAGES)
    except (WmError, ImportError) as error:
        log.warning("The coverage pages were not written: %s", error)
    return f"{PAGES}/index.html" if (run / PAGES / "index.html").exists() else None
