"""The charts of a run of `wm learn`."""

from collections import defaultdict
from typing import NamedTuple

from matplotlib.ticker import EngFormatter, MaxNLocator

from wm.run.results import Results
from wm.tools.report.evidence import Evidence
from wm.tools.report.panels import DREAM, GREY, REAL, series, stage_times, variant_curves
from wm.tracking.charts import Panel, chart

_FEW_ROUNDS = 30
"""Up to so many get a dot each. A line through one point alone would not show."""
_PHASES = {"collect": "first data", "evaluation": "final test"}


class Line(NamedTuple):
    scalar: str
    label: str
    colour: str
    style: str = "-"


def _over_rounds(evidence: Evidence, title: str, unit: str, *lines: Line) -> list[Panel]:
    """A chart of those of the lines that the run has logged, if any."""
    panels: list[Panel] = []
    points = {line: series(evidence.rounds, line.scalar) for line in lines}
    points = {line: (steps, values) for line, (steps, values) in points.items() if steps}
    if not points:
        return panels
    with chart(panels, title, "round" if evidence.config.offline else "real steps", unit) as axes:
        for line, (steps, values) in points.items():
            dotted = "-" in line.style and len(steps) <= _FEW_ROUNDS
            axes.plot(steps, values, "." * dotted + line.style, color=line.colour, label=line.label)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return panels


def returns(evidence: Evidence) -> list[Panel]:
    training = Line("collected_return", "training episodes, with noise", GREY)
    validation = Line("validation_return", "validation episodes", REAL, "o")
    fitness = Line("fitness", "a round's last generation", DREAM)
    return [
        *_over_rounds(evidence, "Real return", "return", training, validation),
        *_over_rounds(evidence, "Fitness in short dreams", "discounted return", fitness),
        *variant_curves(evidence.run, evidence.rounds),
    ]


def model_errors(evidence: Evidence) -> list[Panel]:
    """Where the reward is constant or no episode ends, there is nothing to predict."""
    errors = {"latent": ("Next observation", "nats", "repeat the last")}
    if evidence.model.reward_scale.any():
        errors["reward"] = ("Reward", "squared error, in variances", "a constant")
    if any(entry.terminated for entry in evidence.world.store.entries):
        errors["termination"] = ("End of the episode", "cross-entropy", "a constant hazard")
    panels = []
    for name, (title, unit, trivial) in errors.items():
        model = Line(f"validation_{name}", "the model", DREAM)
        baseline = Line(f"validation_{name}_baseline", trivial, GREY, "--")
        panels += _over_rounds(evidence, title, unit, model, baseline)
    return panels


def trust(evidence: Evidence) -> list[Panel]:
    return _over_rounds(evidence, "Trust", "weight of a dreamt step", Line("trust", "", DREAM))


def training_errors(evidence: Evidence) -> list[Panel]:
    critic, encoder = Line("critic_loss", "", DREAM), Line("encoder_loss", "", DREAM)
    return [
        *_over_rounds(evidence, "The critic", "squared error, in variances", critic),
        *_over_rounds(evidence, "The encoder", "reconstruction error and KL", encoder),
    ]


def rewards(evidence: Evidence) -> list[Panel]:
    panels: list[Panel] = []
    real, predicted = evidence.rewards_one_step_ahead()
    ends = [real.min(), real.max()]
    if ends[0] < ends[1]:
        with chart(panels, f"The rewards of {len(real)} steps", "real", "predicted") as axes:
            axes.plot(ends, ends, "--", color=GREY, lw=1)
            axes.plot(real, predicted, ".", color=DREAM, alpha=0.5)
            axes.locator_params(nbins=5)
    return panels


def times(results: Results) -> list[Panel]:
    """Only a finished loop has a record of its time."""
    phases: defaultdict[str, float] = defaultdict(float)
    for stage, seconds in results["stage_seconds"].items():
        phases[_PHASES.get(stage, "rounds")] += seconds
    return stage_times(phases) if "loop" in results["stage_seconds"] else []
