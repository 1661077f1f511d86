"""For a run with a baseline, a limit or only logs: what an engineer reads, in their own units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wm import files
from wm.envs.menu import whole_of
from wm.envs.plant import Plant, action_names
from wm.files import Arrays
from wm.plant.views import LOAD, SETTLING
from wm.run.learn.judgement import PLAYERS, VIEWS
from wm.run.learn.plant import plant_in
from wm.run.results import Results, number
from wm.tools.report.evidence import Evidence
from wm.tools.report.logged import Table
from wm.tools.report.panels import DREAM, GREY, REAL
from wm.tracking.charts import Panel, chart

_MOST_COLUMNS = 8
_BEFORE_THE_STEP = 10


def tables(results: Results) -> list[Table]:
    found = []
    if "travel" in (replayed := results.get("replayed", {})).get("controller", {}):
        kinds = {"travel": "Mean move of {} in a step", "margins": "Least margin to {}"}
        rows = [
            [title.format(name), *(number(replayed[player][key][name]) for player in PLAYERS)]
            for key, title in kinds.items()
            for name in replayed["controller"][key]
        ]
        text = (
            "As the models replay real episodes. A margin below 0 means that the limit is broken."
        )
        found.append(Table("Travel and margins", text, ["", "Controller", "Baseline"], rows))
    if batches := results.get("batches"):
        header = ["Batch", "Steps", "Reward in a step", "Gain over the first", "Endings"]
        header += [*(f"Mean move of {name}" for name in batches[0]["travel"]), "Limits broken"]
        text = (
            "What really happened, with 95% intervals. Batches from other days met other weather "
            "and loads too, which the gain includes."
        )
        found.append(Table("The batches of logs", text, header, list(map(_batch_row, batches))))
    return found


def _batch_row(batch: dict[str, Any]) -> list[str]:
    def with_interval(score: dict[str, Any]) -> str:
        return f"{number(score['mean'])} ({' to '.join(map(number, score['ci95']))})"

    broken = ", ".join(f"{limit} in {steps:,} steps" for limit, steps in batch["breaches"].items())
    return [
        batch["source"],
        f"{batch['steps']:,}",
        with_interval(batch["reward"]),
        with_interval(batch["gain"]) if "gain" in batch else "",
        f"{batch['terminated']:,}",
        *map(number, batch["travel"].values()),
        broken or "none",
    ]


def charts(evidence: Evidence, results: Results) -> Iterator[tuple[str, str, list[Panel]]]:
    """The title, the text and the panels of each section."""
    if "replayed" not in results or not (path := evidence.run / "evaluation" / VIEWS).exists():
        return
    arrays, interface = files.read_arrays(path)[0], evidence.interface
    plant = plant_in(evidence.config, interface)
    names = [*interface.observation_names, *action_names(interface)]
    days = "held-out logs" if evidence.config.offline else "training episodes"
    text = (
        f"A stretch of the {days}, replayed with the disturbances that it really had. A band spans "
        "the models. A dashed line is a limit."
    )
    for window in range(arrays["alive"].shape[-1]):
        title = f"Tracking on the {days}, stretch {window + 1}"
        yield title, text * (not window), _panels(arrays, window, 0, names, plant)
    steps = files.under("step", arrays)
    amounts = np.flatnonzero(whole_of(interface.action).bounds[2] == 0)
    for window in range(steps["alive"].shape[-1] if steps else 0):
        if plant.external:
            title = f"Response to a step in {names[plant.external[window]]}"
            text = "From rest and without noise. The step is one standard deviation of the data."
        else:
            title = f"Response to a load on {action_names(interface)[amounts[window]]}"
            text = (
                f"From rest and without noise. The load adds {LOAD / 2:.0%} of the action's range."
            )
        yield title, text, _panels(steps, window, SETTLING - _BEFORE_THE_STEP, names, plant)


def _panels(arrays: Arrays, window: int, first: int, names: list[str], plant: Plant) -> list[Panel]:
    """Columns with a limit and the actions come first, where there are too many."""
    values = np.concatenate([arrays["vector"], arrays["action"]], -1)[first:, :, :, window]
    alive = np.median(arrays["alive"][first:, :, :, window], 2) > 0.5
    size = arrays["vector"].shape[-1]
    order = [*(limit.place for limit in plant.limits), *range(size, len(names)), *range(size)]
    panels: list[Panel] = []
    for place in sorted(list(dict.fromkeys(order))[:_MOST_COLUMNS]):
        own = values[..., place]
        alike = np.allclose(own[:, 0], own[:, 1], rtol=0, atol=1e-3 * np.ptp(own))
        if place in plant.external and not np.ptp(own):
            continue
        with chart(panels, names[place], "step") as axes:
            for player, colour in [(1, GREY), (0, REAL)][
                : 1 if place in plant.external or alike else 2
            ]:
                (steps,) = np.nonzero(alive[:, player])
                low, middle, high = np.quantile(own[steps, player], [0, 0.5, 1], 1)
                label = None if place in plant.external else "both" if alike else PLAYERS[player]
                axes.fill_between(steps, low, high, color=colour, alpha=0.2, lw=0)
                axes.plot(steps, middle, color=colour, lw=1, label=label)
            for limit in (x for x in plant.limits if x.place == place):
                axes.axhline(limit.bound, color=DREAM, ls="--", lw=1)
            axes.ticklabel_format(axis="y", useOffset=False)
    return panels
