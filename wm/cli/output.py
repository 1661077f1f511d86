"""What the commands print when they are done."""

from pathlib import Path
from typing import Any

import click

from wm.run.folder import REPORT
from wm.run.results import Results, table, verdict
from wm.tools.compare import comparison


def show_diagnosis(problems: list[dict[str, str]]) -> None:
    for problem in problems:
        click.echo("diagnosis: {stage}: {seen} {advice}".format_map(problem))
    if not problems:
        click.echo("diagnosis: no check found a fault")


def show_run(results: Results) -> None:
    click.echo(table(results))
    if "real" in results:
        click.echo(verdict(results)[1])
    if "diagnosis" in results:
        show_diagnosis(results["diagnosis"])
        click.echo(f"report: {Path(results['run']) / REPORT}")


def show_sweep(folder: Path, summary: dict[str, Any]) -> None:
    click.echo(comparison([str(folder / trial["run"]) for trial in summary["ranking"]]))
    if summary["failed"]:
        click.echo(f"failed trials: {summary['failed']}")
    click.echo(f"real steps of all trials: {summary['real_steps']:,}")
    click.echo(f"\nwinner: {folder / summary['winner']}\n{table(summary['results'])}")
