"""Runs side by side. Those that differ in their seed alone are one group."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wm import files
from wm.errors import BadInput
from wm.run.folder import Run
from wm.run.results import duration, gather, number

Group = dict[str, Any]

_SCORES = ("validation", "real", "random", "dream")
_WITHOUT_EFFECT = ("logging.", "worker", "ray")


def seed_folder(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}"


def _runs(path: str) -> Iterator[tuple[str, Run]]:
    """A run, or those in a folder of seeds or of a sweep."""
    top = Run(path)
    found = (
        x for pattern in ("seed-*", "trial-*", "trial-*/seed-*") for x in top.path.glob(pattern)
    )
    inside = [] if top.exists() else sorted(x for x in found if Run(x).exists())
    for folder in inside:
        yield str(Path(path) / folder.relative_to(top.path)), Run(folder)
    if not inside:
        yield path, Run.open(path)


def _curve(run: Run, results: dict[str, Any]) -> list[list[float]]:
    """Real steps and validation returns."""
    rows = run.summary("loop").get("rounds") or [results | {"real": results.get("validation", {})}]
    return [[x["real_steps"], x["real"]["mean"]] for x in rows if x["real"].get("mean") is not None]


def _across(scores: list[dict[str, Any] | None]) -> dict[str, Any] | None:
    """One run's interval is over its episodes, and that of several over their means."""
    from wm.method.evaluate import describe

    known = [score for score in scores if score and score["mean"] is not None]
    if not known:
        return None
    whole = known[0] if len(known) == 1 else describe(score["mean"] for score in known)
    return {"mean": whole["mean"], "ci95": whole["ci95"], "seeds": len(known)}


def groups_of(paths: Sequence[str]) -> list[Group]:
    groups: list[Group] = []
    for name, run in {r.path.resolve(): (n, r) for p in paths for n, r in _runs(p)}.values():
        config, results = run.config(), gather(run)
        flat = {k: v for k, v in config.flat().items() if not k.startswith(_WITHOUT_EFFECT)}
        # A stage's own seed is shown only where it is not the run's.
        own = {k: v for k, v in flat.items() if not (k.endswith("seed") and v == config.seed)}
        own["command"] = "loop" if run.stage("loop").path.exists() else "run"
        row = {"run": name, "seed": config.seed, "curve": _curve(run, results)}
        row |= {key: results.get(key) for key in (*_SCORES, "real_steps", "seconds")}
        # A seed that is there already is a copy, and no further evidence.
        alike = (g for g in groups if g["settings"] == own and config.seed not in g["seeds"])
        if not (group := next(alike, None)):
            groups.append(group := {"settings": own, "seeds": [], "runs": []})
        group["seeds"].append(config.seed)
        group["runs"].append(row)
    keys = dict.fromkeys(key for group in groups for key in group["settings"])
    differing = [k for k in keys if len({json.dumps(g["settings"].get(k)) for g in groups}) > 1]
    for group in groups:
        runs, parents = group["runs"], {str(Path(row["run"]).parent) for row in group["runs"]}
        shared = len(parents) == 1 and Path(runs[0]["run"]).name.startswith("seed-")
        group["name"] = parents.pop() if shared else ", ".join(row["run"] for row in runs)
        group["settings"] = {key: group["settings"].get(key) for key in differing}
        group |= {name: _across([row[name] for row in runs]) for name in _SCORES}
        group |= {k: sum(row[k] for row in runs) / len(runs) for k in ("real_steps", "seconds")}
    return list(files.finite(groups))


def _score(score: dict[str, Any] | None, seeds: int) -> str:
    if not score:
        return "-"
    high = score["ci95"][1]
    text = number(score["mean"]) + ("" if high is None else f" ± {number(high - score['mean'])}")
    return text + f" ({score['seeds']} of {seeds})" * (score["seeds"] < seeds)


def comparison(groups: list[Group]) -> str:
    rows = [["run", *groups[0]["settings"], "seeds", *_SCORES, "real steps", "time"]]
    for group in groups:
        shown = ["-" if value is None else str(value) for value in group["settings"].values()]
        scores = [_score(group[name], len(group["seeds"])) for name in _SCORES]
        cost = [f"{group['real_steps']:,.0f}", duration(group["seconds"])]
        rows.append([group["name"], *shown, ",".join(map(str, group["seeds"])), *scores, *cost])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if any(len(group["seeds"]) > 1 for group in groups):
        lines.append("± is a 95% interval: over the seeds, or over the episodes of a single one.")
    return "\n".join(lines)


def plot(groups: list[Group], path: Path) -> None:
    """Each seed faintly, and their mean over the steps that all have reached."""
    import io

    from matplotlib.figure import Figure

    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInput(f"--plot {path}: the name should end in .png, .svg or .pdf")
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="real steps", ylabel="validation return")
    handles, labels = [], []
    for index, group in enumerate(groups):
        if curves := [np.array(row["curve"]).T for row in group["runs"] if row["curve"]]:
            for curve in curves:
                axes.plot(*curve, ".-", color=f"C{index % 10}", alpha=0.25)
            ends = max(c[0, 0] for c in curves), min(c[0, -1] for c in curves)
            steps = np.linspace(*ends, 50) if ends[0] < ends[1] else np.array([max(ends)])
            mean = np.mean([np.interp(steps, *curve) for curve in curves], 0)
            handles += axes.plot(
                steps, mean, "-" if len(steps) > 1 else "o", color=f"C{index % 10}"
            )
            labels.append(group["name"][-60:])
    if not handles:
        raise BadInput("--plot: none of these runs has a real validation return yet")
    for text in axes.legend(handles, labels, frameon=False).get_texts():
        text.set_parse_math(False)
    figure.savefig(buffer := io.BytesIO(), format=path.suffix[1:].lower())
    files.write_bytes(path, buffer.getvalue())
