"""Runs side by side. Those that differ in their seed alone are one group."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wm import files
from wm.errors import BadInput
from wm.real.intervals import describe
from wm.run.folder import Run
from wm.run.results import duration, gather, number

Group = dict[str, Any]
Row = dict[str, Any]

_SCORES = ("validation", "real", "random", "dream", "logged", "gain")
_STAGE_SEEDS = ("collect.seed", "vae.seed", "rnn.seed")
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
    known = [score for score in scores if score and score["mean"] is not None]
    if not known:
        return None
    whole = known[0] if len(known) == 1 else describe(score["mean"] for score in known)
    return {"mean": whole["mean"], "ci95": whole["ci95"], "seeds": len(known)}


def _row(name: str, run: Run) -> Row:
    config, results = run.config(), gather(run)
    own = {k: v for k, v in config.flat().items() if not k.startswith(_WITHOUT_EFFECT)}
    own["command"] = "loop" if run.stage("loop").path.exists() else "run"
    if own.pop("method") == "agent":
        own["command"] = "learn"
    row = {"run": name, "seed": own.pop("seed"), "settings": own, "curve": _curve(run, results)}
    return row | {key: results.get(key) for key in (*_SCORES, "real_steps", "seconds")}


def _shared(rows: list[Row]) -> dict[str, Any] | None:
    """The settings, if the runs differ in their seed alone. A copy is no further evidence."""
    own = [dict(row["settings"]) for row in rows]
    for key in _STAGE_SEEDS:
        if all(row["settings"].get(key) in (None, row["seed"]) for row in rows):
            own = [settings | {key: None} if key in settings else settings for settings in own]
    distinct = len({row["seed"] for row in rows}) == len(rows)
    return own[0] if distinct and all(settings == own[0] for settings in own) else None


def _merged(parts: Iterable[list[Row]]) -> list[list[Row]]:
    groups: list[list[Row]] = []
    for part in parts:
        if alike := next((rows for rows in groups if _shared(rows + part)), None):
            alike += part
        else:
            groups.append(part)
    return groups


def _differs(key: str, groups: list[Group]) -> bool:
    """A key that a run's method lacks is no difference. A missing option of its environment is."""
    having = [x for x in groups if key in x["settings"] or key.startswith("env.")]
    first, *others = (group["settings"].get(key) for group in having)
    return any(value != first for value in others)


def groups_of(paths: Sequence[str], across_folders: bool = True) -> list[Group]:
    """The runs of a folder of seeds stay together."""
    folders: dict[Path, list[list[Row]]] = {}
    for path, found in {r.path.resolve(): (n, r) for p in paths for n, r in _runs(p)}.items():
        folder = path.parent if path.name.startswith("seed-") else path
        folders.setdefault(folder, []).append([_row(*found)])
    parts = [rows for singles in folders.values() for rows in _merged(singles)]
    groups: list[Group] = []
    for rows in _merged(parts) if across_folders else parts:
        runs = [{key: x for key, x in row.items() if key != "settings"} for row in rows]
        groups.append({"settings": _shared(rows), "seeds": [x["seed"] for x in rows], "runs": runs})
    keys = dict.fromkeys(key for group in groups for key in group["settings"])
    differing = [key for key in keys if _differs(key, groups)]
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
    offline = any(group["logged"] for group in groups)
    names = [x for x in _SCORES if x != "dream"] if offline else _SCORES[:4]
    rows = [["run", *groups[0]["settings"], "seeds", *names, "real steps", "time"]]
    for group in groups:
        shown = ["-" if value is None else str(value) for value in group["settings"].values()]
        scores = [_score(group[name], len(group["seeds"])) for name in names]
        cost = [f"{group['real_steps']:,.0f}", duration(group["seconds"])]
        rows.append([group["name"], *shown, ",".join(map(str, group["seeds"])), *scores, *cost])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if any(len(group["seeds"]) > 1 for group in groups):
        lines.append("± is a 95% interval: over the seeds, or over the episodes of a single one.")
    if offline:
        lines.append("For a run that learned from logs alone, gain is what models of them expect.")
    return "\n".join(lines)


def plot(groups: list[Group], path: Path) -> None:
    """Each seed faintly, and their mean over the steps that all have reached."""
    import io

    from matplotlib.figure import Figure

    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInput(f"--plot {path}: the name should end in .png, .svg or .pdf")
    if path.is_dir():
        raise BadInput(f"--plot {path}: is a folder; name the file to write")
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
