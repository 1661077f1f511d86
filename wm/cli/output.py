"""What the commands print when they are done."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wm.report.compare import comparison
from wm.run.folder import REPORT
from wm.stages.results import Results, duration, table, verdict

if TYPE_CHECKING:
    from wm.stages.estimate import Estimate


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


def show_estimate(estimate: "Estimate") -> None:
    from wm.envs.menu import Menu

    seen, action = estimate.interface.observation, estimate.interface.action
    parts = [f"image {' x '.join(map(str, seen.image_shape))}"] if seen.image_shape else []
    parts += [f"vector of {seen.vector_size}"] if seen.vector_size else []
    menu = f"{len(action.entries)} chosen from " if isinstance(action, Menu) else ""
    stages = ", ".join(f"{name} {duration(seconds)}" for name, seconds in estimate.seconds.items())
    lines = {
        "environment": f"{estimate.interface.env_id}, {estimate.steps_per_second:,.0f} steps a "
        f"second, at most {estimate.interface.time_limit:,} in an episode",
        "observation": " and ".join(parts),
        "action": f"{menu}{action.space()}",
        "models": f"z of {estimate.latents} on {estimate.device}, "
        f"a controller of {estimate.controller_weights:,} weights",
        "time": f"about {duration(sum(estimate.seconds.values()))} ({stages})",
        "memory": f"about {estimate.memory / 1e9:.1f} GB",
        "disk": f"about {estimate.disk / 1e6:,.0f} MB at the peak",
    }
    click.echo("The config is valid.")
    for name, text in lines.items():
        click.echo(f"{name + ':':<13}{text}")
