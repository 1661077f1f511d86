"""The charts and pictures of the report, one function for each section."""

from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from wm.data.pictures import grid
from wm.data.sequences import encode
from wm.envs import Observation
from wm.run.folder import Run
from wm.run.loop.evaluator import variants_of
from wm.run.results import duration
from wm.tools.report.evidence import WARMUP, Evidence
from wm.tracking.charts import COLOURS, Panel, chart, picture
from wm.tracking.jsonl import read_metrics

REAL, DREAM, GREY = COLOURS["real"], COLOURS["dream"], COLOURS["random"]

_STRIP = 8
_COORDINATES = 6
_TEMPERATURES = (0.5, 1.0, 1.5)


def series(rows: list[dict[str, Any]], name: str) -> tuple[list[int], list[float]]:
    kept = [row for row in rows if row.get(name) is not None]
    return [row["step"] for row in kept], [row[name] for row in kept]


def learning_curves(run: Run) -> list[Panel]:
    panels: list[Panel] = []
    losses = [
        ("vae", "reconstruction", "VAE: reconstruction error", ""),
        ("vae", "kl", "VAE: information in z (KL, nats)", ""),
        ("rnn", "latent", "RNN: next latent (negative log-likelihood)", "repeat the last"),
        ("rnn", "reward", "RNN: reward error", "constant"),
        ("rnn", "termination", "RNN: termination loss", "constant hazard"),
    ]
    for stage, name, title, trivial in losses:
        rows = read_metrics(run / stage)
        steps, values = series(rows, name)
        if not any(values):
            continue
        with chart(panels, title, "batch") as axes:
            axes.plot(steps, values, color=DREAM, alpha=0.6, label="training")
            axes.plot(*series(rows, f"validation_{name}"), ".-", color=REAL, label="validation")
            if trivial:
                baseline = series(rows, f"validation_{name}_baseline")
                axes.plot(*baseline, "--", color=GREY, label=trivial)
            if min(values) > 0 and max(values) > 30 * min(values):
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
    if rows := read_metrics(run / "controller"):
        with chart(panels, "Evolution: dream return", "generation") as axes:
            steps, low = series(rows, "min")
            high = series(rows, "max")[1]
            axes.fill_between(steps, low, high, color=DREAM, alpha=0.15, lw=0, label="population")
            axes.plot(*series(rows, "cma_mean"), color=DREAM, label="mean, fresh dreams")
        with chart(panels, "Evolution: step size", "generation", "sigma") as axes:
            axes.plot(*series(rows, "sigma"), color=DREAM)
    return panels


def loop_curves(run: Run) -> list[Panel]:
    rows, panels = read_metrics(run / "loop"), list[Panel]()
    if not rows:
        return panels
    returns = {"validation": REAL, "collected": GREY, "dream": DREAM}
    with chart(panels, "Real return against real steps", "real steps", "return") as axes:
        for name, colour in returns.items():
            style = ".-" if name == "validation" else "--"
            label = "actors, with noise" if name == "collected" else name
            axes.plot(*series(rows, f"{name}_return"), style, color=colour, label=label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    panels += variant_curves(run, rows)
    with chart(panels, "Time spent waiting", "real steps", "seconds in a round") as axes:
        for role, colour in {"actor": GREY, "learner": DREAM}.items():
            axes.plot(*series(rows, f"{role}_wait_seconds"), ".-", color=colour, label=role)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return panels


def variant_curves(run: Run, rows: list[dict[str, Any]]) -> list[Panel]:
    panels: list[Panel] = []
    if variants := variants_of(run.config()):
        with chart(panels, "Variants", "real steps", "validation return") as axes:
            for number, name in enumerate(variants, 1):
                axes.plot(*series(rows, f"variant_{number}_return"), ".-", label=name[:50])
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return panels


def _coordinates(real: np.ndarray, other: np.ndarray, label: str, names: list[str]) -> list[Panel]:
    """The first that change. The real line is broad, so that it still shows under a good guess."""
    panels: list[Panel] = []
    for index in np.flatnonzero(np.ptp(real, axis=0))[:_COORDINATES]:
        with chart(panels, names[index], "decision") as axes:
            axes.plot(real[:, index], color=REAL, lw=5, alpha=0.35, label="real")
            axes.plot(other[:, index], color=DREAM, lw=1.2, label=label)
    return panels


def reconstructions(evidence: Evidence) -> list[Panel]:
    entry = max(evidence.entries, key=lambda entry: entry.usable)
    real = {k: x[: entry.usable] for k, x in evidence.episode(entry).observations.items()}
    redrawn = evidence.decode(encode(evidence.encoder, real)[0])
    shown = np.linspace(0, entry.usable - 1, _STRIP).astype(int)
    return _beside(evidence, real, redrawn, shown, "reconstructed")


def open_loop(evidence: Evidence) -> list[Panel]:
    real, dreamt = evidence.real_beside_dream()
    return _beside(evidence, real, dreamt, WARMUP + np.array([0, 1, 2, 4, 6, 9, 14, 20]), "dream")


def _beside(
    evidence: Evidence, real: Observation, ours: Observation, shown: np.ndarray, name: str
) -> list[Panel]:
    panels = []
    if "image" in real:
        shown = np.unique(np.minimum(shown, len(real["image"]) - 1))
        for frames in np.array_split(shown, min(2, len(shown))):
            pixels = grid([real["image"][frames], ours["image"][frames]])
            panels.append(picture(f"Decisions {', '.join(map(str, frames))}", pixels))
    if "vector" in real:
        panels += _coordinates(
            real["vector"], ours["vector"], name, evidence.interface.observation_names
        )
    return panels


def candidates(run: Run) -> list[Panel]:
    summary, panels = run.summary("selection"), list[Panel]()
    tried = [c for c in summary.get("candidates", []) if c["real"]["mean"] is not None]
    if not tried:
        return panels
    chosen = summary["candidates"][summary["chosen"]]
    note = "Labels are generations; the ring marks the chosen one. Bars are 95% intervals."
    labels = (f"dream return, {summary['steps']:,} steps", "real return, same steps")
    with chart(panels, "Dream against real return", *labels, note) as axes:
        for candidate in tried:
            x, real = candidate["dream"]["mean"], candidate["real_same_horizon"]
            if x is None or real["mean"] is None:
                continue
            half = real["ci95"][1] - real["mean"] if real["ci95"][1] is not None else 0
            axes.errorbar(x, real["mean"], half, fmt="o", color=REAL, ms=4, lw=1)
            label = str(candidate["generation"] or "loaded")
            axes.annotate(label, (x, real["mean"]), (7, 3), textcoords="offset points", size=8)
            if candidate is chosen:
                axes.plot(x, real["mean"], "o", ms=11, mfc="none", color=DREAM)
        axes.margins(0.15)
    with chart(panels, "The same, as evolution went on", "generation", "return") as axes:
        generations = [candidate["generation"] for candidate in tried]
        for key, name in {"dream": "dream", "real_same_horizon": "real"}.items():
            means = [candidate[key]["mean"] for candidate in tried]
            axes.plot(generations, means, "o-", ms=4, color=COLOURS[name], label=name)
    return panels


def rewards_by_temperature(evidence: Evidence) -> list[Panel]:
    valid, ended = evidence.batch["valid"], evidence.batch["ended"]
    steps = min(evidence.dream.horizon, valid.shape[1])
    # An episode that was cut before these steps has no known return over them.
    known = (valid[:, steps - 1] > 0) | (ended.sum(1) > 0)
    real = evidence.batch["reward"][known, :steps].cumsum(1).numpy()
    panels: list[Panel] = []
    temperatures = sorted({*_TEMPERATURES, evidence.dream.temperature})
    dreamt = {t: evidence.open_loop(steps, t, 0)[1][known].cumsum(1).numpy() for t in temperatures}
    shades = dict(zip(temperatures, ["#e8b04a", DREAM, "#7b2d6e", "#2f8f6b"], strict=False))
    title = f"Reward so far, mean of {len(real)} episodes"
    with chart(panels, title, "decision") as axes:
        axes.plot(real.mean(0), color=REAL, lw=2.5, label="real")
        for t, rewards in dreamt.items():
            axes.plot(rewards.mean(0), color=shades[t], label=f"temperature {t:g}")
    with chart(panels, f"Each episode's first {steps} decisions", "real", "predicted") as axes:
        ends = [real[:, -1].min(), real[:, -1].max()]
        axes.plot(ends, ends, "--", color=GREY, lw=1)
        for t, rewards in dreamt.items():
            axes.plot(real[:, -1], rewards[:, -1], ".", color=shades[t], alpha=0.7, label=f"{t:g}")
    return panels


def stage_times(seconds: dict[str, float]) -> list[Panel]:
    panels: list[Panel] = []
    if seconds:
        with chart(panels, f"{duration(sum(seconds.values()))} in all", "seconds") as axes:
            bars = axes.barh(list(seconds), list(seconds.values()), color=REAL)
            axes.bar_label(bars, [duration(value) for value in seconds.values()], padding=3, size=8)
            axes.invert_yaxis()
            axes.margins(x=0.25)
            axes.grid(axis="y", visible=False)
    return panels
