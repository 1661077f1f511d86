"""What the commands print when they are done."""

from pathlib import Path
from typing import Any

import click

from wm.run.folder import REPORT
from wm.run.results import Results, number, table
from wm.run.verdict import evidence, verdict
from wm.tools.compare import comparison, groups_of


def show_diagnosis(problems: list[dict[str, str]]) -> None:
    for problem in problems:
        click.echo("diagnosis: {stage}: {seen} {advice}".format_map(problem))
    if not problems:
        click.echo("diagnosis: no check found a fault")


def show_verdict(results: Results) -> None:
    word, sentence, _ = verdict(results)
    click.echo("\n".join([*evidence(results), f"verdict: {word}. {sentence}"]))


def show_run(results: Results) -> None:
    click.echo(table(results))
    if "real" in results:
        show_verdict(results)
    if "diagnosis" in results:
        show_diagnosis(results["diagnosis"])
        click.echo(f"report: {Path(results['run']) / REPORT}")


def show_sweep(folder: Path, summary: dict[str, Any]) -> None:
    kept = [trial for trial in summary["ranking"] if any((folder / trial["run"]).glob("*"))]
    paths = [str(folder / trial["run"]) for trial in kept]
    click.echo(comparison(groups_of(paths, across_folders=False)))
    for trial in (trial for trial in summary["ranking"] if trial not in kept):
        click.echo(f"{trial['run']} was deleted; its validation was {number(trial['validation'])}")
    if summary["failed"]:
        click.echo(f"failed trials: {summary['failed']}")
    click.echo(f"real steps of all trials: {summary['real_steps']:,}")
    click.echo(f"\nwinner: {folder / summary['winner']}")
    for seed, results in summary.get("results_by_seed", {"": summary["results"]}).items():
        click.echo(f"seed {seed}\n" * bool(seed) + table(results))
