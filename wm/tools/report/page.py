"""Write `report.html`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from wm import files
from wm.agent.recipe import Recipe
from wm.compute.devices import using_threads
from wm.config import Config
from wm.gui import report as gui
from wm.run.folder import FINDINGS, REPORT, Run
from wm.run.learn.keys import key_of
from wm.run.lineage import AGENT_STAGES, STAGES
from wm.run.results import Results, duration, gather, number, remarks, score_rows
from wm.run.stages.evaluation import EPISODES
from wm.run.verdict import evidence as facts_beside
from wm.run.verdict import verdict
from wm.tools.report import logged, panels, plant, rounds
from wm.tools.report.checks import Problem
from wm.tools.report.diagnosis import diagnose
from wm.tools.report.evidence import WARMUP, Evidence
from wm.tracking.charts import COLOURS, Panel


class Section(NamedTuple):
    title: str
    text: str
    panels: list[Panel]


def _episode_sections(evidence: Evidence) -> list[Section]:
    sections, episode = [], "A held-out episode (the top row, or the broad line)"
    if evidence.has("vae") and evidence.compresses:
        text = f"{episode} and what the encoder keeps of it."
        sections.append(Section("Reconstructions", text, panels.reconstructions(evidence)))
    if evidence.has("rnn"):
        text = f"{episode} and the dream of the same actions. "
        text += f"The dream sees no observation after decision {WARMUP}."
        sections.append(Section("Real beside dream", text, panels.open_loop(evidence)))
    return sections


def _agent_sections(evidence: Evidence, results: Results) -> list[Section]:
    if evidence.world.round is None:
        return []
    errors = "On held-out episodes. Each error should fall well below a trivial predictor's."
    rewards = "Held-out steps, each predicted from the real past. The dashed line is perfect."
    trust = (
        "How far the search relies on a dreamt step rather than on the critic alone: near 1 where "
        "the model predicted the latest real steps far better than the critic, near 0 where worse."
    )
    return [
        *(Section(*own) for own in plant.charts(evidence, results)),
        Section("The model", errors, rounds.model_errors(evidence)),
        Section("Trust in the model", trust, rounds.trust(evidence)),
        *_episode_sections(evidence),
        Section("Predicted against real reward", rewards, rounds.rewards(evidence)),
        Section("Training errors", "At the end of each round.", rounds.training_errors(evidence)),
        Section("Time", "", rounds.times(results)),
    ]


def _paper_curves(evidence: Evidence) -> list[Section]:
    text = "Each of the RNN's losses should fall well below its dashed, trivial predictor."
    curves = panels.learning_curves(evidence.run)
    if evidence.config.offline or not (loop := panels.loop_curves(evidence.run)):
        return [Section("Learning curves", text, curves)]
    lead = "Each snapshot on the validation episodes. All real steps up to it are counted."
    return [Section("The loop", lead, loop), Section("The models before the loop", text, curves)]


def _paper_sections(evidence: Evidence, results: Results) -> list[Section]:
    sections = _paper_curves(evidence) + _episode_sections(evidence)
    if evidence.has("rnn"):
        text = "Saved candidates, from episode starts. Real validation episodes chose one."
        sections.append(Section("Candidates", text, panels.candidates(evidence.run)))
        text = "Validation episodes, dreamed from their first observation on their real actions."
        rewards = panels.rewards_by_temperature(evidence)
        sections.append(Section("Predicted against real reward", text, rewards))
    return [*sections, Section("Time per stage", "", panels.stage_times(results["stage_seconds"]))]


def _bars(results: Results) -> list[dict[str, Any]]:
    """Each score, with the place of its interval on a scale that all share."""
    rows = [(name, score) for name, score in score_rows(results) if score["mean"] is not None]
    spans = [[score["mean"] if end is None else end for end in score["ci95"]] for _, score in rows]
    low = min((span[0] for span in spans), default=0)
    width = max((span[1] for span in spans), default=0) - low or 1
    return [
        score
        | {"name": name, "colour": COLOURS.get(name.partition(",")[0], COLOURS["random"])}
        | {"left": 100 * (span[0] - low) / width, "width": 100 * (span[1] - span[0]) / width}
        for (name, score), span in zip(rows, spans, strict=True)
    ]


@using_threads(1)  # Its batches are small, and threads wait badly on a busy machine.
def write_report(run: Run) -> list[Problem]:
    evidence, results = Evidence(run), gather(run)
    problems = diagnose(evidence, results)
    pages = FileSystemLoader([Path(__file__).parent, Path(gui.__file__).parent])
    templates = Environment(loader=pages, autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"number": number, "duration": duration}
    defaults, stages = Config().flat(), STAGES
    # In format 1, a run with the agent's settings could be made in the paper's stages.
    staged = bool(run.summary("rnn")) and not (run / "loop").exists()
    learned = evidence.config.method == "agent" and not staged
    sections = (_agent_sections if learned else _paper_sections)(evidence, results)
    if learned:
        defaults |= {key_of(name): value for name, value in asdict(Recipe()).items()}
        stages = AGENT_STAGES
    tables = logged.tables(evidence) if evidence.config.data.sources and evidence.has("rnn") else []
    scores = files.read_json(run.stage("evaluation") / EPISODES) if "real" in results else {}
    page = templates.get_template("page.html").render(
        name=run.path.name,
        config=evidence.config,
        changed={k: v for k, v in evidence.config.flat().items() if v != defaults.get(k)},
        results=results,
        verdict=verdict(results),
        missing=[stage for stage in stages if not evidence.has(stage)],
        remarks=[*facts_beside(results), *remarks(results)],
        tables=[*plant.tables(results), *tables],
        bars=_bars(results),
        problems=problems,
        coverage=gui.coverage(run.path, scores, results, evidence.config.env.kwargs.get("cover")),
        findings=gui.findings(run / FINDINGS),
        curve=rounds.returns(evidence) if learned else [],
        last_round=evidence.rounds[-1] if evidence.rounds and not evidence.has("loop") else None,
        sections=[section for section in sections if section.panels],
    )
    files.write_bytes(run / REPORT, page.encode(errors="replace"))
    return problems
