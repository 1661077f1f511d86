"""The page that shows what a test has reached and found."""

import base64
import linecache
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from wm import files
from wm.gui.findings import Finding
from wm.gui.html_coverage import write_html
from wm.gui.steps import in_words, printable
from wm.gui.tester import folder
from wm.gui.tester.exports import REPEATED, summary
from wm.gui.tester.session import Session
from wm.tracking.charts import COLOURS, Panel, chart


def write(path: Path, session: Session, found: list[Finding], results: dict[str, Any]) -> None:
    with files.writing(path / folder.PAGES):
        write_html(sorted(session.app.files), session.covered_lines(), path / folder.PAGES)
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(str(value)),
    )
    templates.filters |= {"in_words": in_words, "summary": summary}
    page = templates.get_template("page.html").render(
        results=results,
        repeated=REPEATED,
        panels=_charts(results),
        findings=[finding | {"screenshot": _screenshot(path, finding)} for finding in found],
        unreached=dict(_unreached(session)),
    )
    files.write_bytes(path / folder.REPORT, page.encode())


def _charts(results: dict[str, Any]) -> list[Panel]:
    coverage, panels = results["coverage"], list[Panel]()
    last = (results["steps"], results["seconds"], coverage["covered"])
    steps, seconds, covered = np.array([*coverage["curve"], last]).T
    for title, unit, x in (("steps", "steps", steps), ("time", "seconds", seconds)):
        with chart(panels, f"Coverage against {title}", unit, "% of statements") as axes:
            shares = 100 * covered / coverage["statements"]
            axes.plot(x, shares, color=COLOURS["real"], drawstyle="steps-post")
    return panels


def _screenshot(path: Path, finding: Finding) -> str | None:
    png = path / folder.FINDINGS / f"{finding['name']}.png"
    return base64.b64encode(png.read_bytes()).decode() if png.exists() else None


def _unreached(session: Session) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    """By file, the number and the first line of each statement that never ran."""
    missed = (each for n, each in enumerate(session.statements) if n not in session.covered)
    for file, statements in groupby(missed, lambda statement: statement[0]):
        linecache.checkcache(file)
        shown = (
            Path(file).relative_to(Path.cwd()) if Path(file).is_relative_to(Path.cwd()) else file
        )
        yield str(shown), [(line, linecache.getline(file, line).rstrip()) for _, line in statements]
