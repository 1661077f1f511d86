"""The commands that try and compare settings."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from wm import api
from wm.cli import options, output
from wm.cli.json_output import json_option, print_json
from wm.config.loading import load
from wm.errors import BadInput
from wm.tools.compare import comparison, groups_of, plot


@click.command()
@click.argument(
    "kind", metavar="[run|loop|learn", type=click.Choice(["run", "loop", "learn"]), default="run"
)
@click.argument("env_id", metavar="[ENV_ID]]", required=False)
@options.config(required=False)
@options.training("runs/CONFIG-sweep")
@options.donor
@options.comet
@options.steps
@options.plant
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="KEY=VALUES",
    help="A list such as [0.5, 1, 1.5], or a range: 1..2 or log:1e-4..1e-2.",
)
@click.option(
    "--trials", type=click.IntRange(1), help="Search with Optuna. Default: the grid, or 20."
)
def sweep(kind: str, vary: tuple[str, ...], trials: int | None, **given: Any) -> None:
    """Try many settings of a command, rank them by real validation, and test the winner."""
    from wm.tools.space import read_space

    space = read_space(vary)
    from wm.run.learn.request import default_folder
    from wm.tools.sweep import Sweep

    if kind == "learn":
        if not given["env_id"] or given["from_run"]:
            raise BadInput("`wm sweep learn` needs an ENV_ID to validate on, and takes no --from")
        for key in (key for key in ("env.id", "loop.max_steps") if key in space):
            raise BadInput(f"--vary {key}: in `wm sweep learn`, ENV_ID and --steps settle it")
        request, name = (
            partial(options.learning_request, given),
            default_folder(given["env_id"]).name,
        )
    else:
        if not given["config"] or given["env_id"] or given["steps"]:
            raise BadInput(f"`wm sweep {kind}` needs -c CONFIG, and takes no ENV_ID or --steps")
        request = partial(options.staged_request, given, "loop" if kind == "loop" else None)
        name = load(given["config"]).name
    folder = Path(given["folder"] or f"runs/{name}-sweep").expanduser()
    search = Sweep(folder.absolute(), space, request, api.perform, given["seeds"])
    output.show_sweep(folder, search.run(trials))


@click.command()
@click.argument("runs", nargs=-1, required=True)
@json_option
@click.option("--plot", "picture", metavar="FILE", help="Draw return against real steps.")
def compare(runs: tuple[str, ...], as_json: bool, picture: str | None) -> None:
    """Print the settings in which runs differ, and their scores, with seeds grouped."""
    groups = groups_of(runs)
    if picture:
        plot(groups, Path(picture).expanduser())
    if as_json:
        print_json(groups)
    else:
        click.echo(comparison(groups))


COMMANDS = [sweep, compare]
