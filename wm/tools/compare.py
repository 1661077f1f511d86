"""A table of the settings in which runs differ, and of their scores."""

import json
from collections.abc import Sequence
from typing import Any

from wm.run.folder import Run
from wm.run.results import duration, gather, number


def _score(score: dict[str, Any] | None) -> str:
    if not score or score["mean"] is None:
        return "-"
    high = score["ci95"][1]
    return number(score["mean"]) + ("" if high is None else f" ± {number(high - score['mean'])}")


def comparison(paths: Sequence[str]) -> str:
    runs = [Run.open(path) for path in paths]
    settings = []
    for config in (run.config() for run in runs):
        flat = {k: v for k, v in config.flat().items() if not k.startswith("logging.")}
        # A stage's own seed is shown only where it is not the run's.
        own = {k: v for k, v in flat.items() if not (k.endswith(".seed") and v == config.seed)}
        settings.append(own)
    keys = dict.fromkeys(key for values in settings for key in values)
    differing = [key for key in keys if len({json.dumps(s.get(key)) for s in settings}) > 1]
    scores = ("validation", "real", "random", "dream")
    rows = [["run", *differing, *scores, "real steps", "time"]]
    for path, run, values in zip(paths, runs, settings, strict=True):
        results = gather(run)
        shown = ["-" if values.get(key) is None else str(values[key]) for key in differing]
        cost = [f"{results['real_steps']:,}", duration(results["seconds"])]
        rows.append([path, *shown, *(_score(results.get(name)) for name in scores), *cost])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
