"""The commands and their options."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from wm import api
from wm.cli import gui, output
from wm.cli.json_output import json_option, print_json
from wm.config.document import parse
from wm.config.layers import Layer, layer_of_assignments, layer_of_values, stack
from wm.config.loading import load, preset_names, read_config
from wm.config.writing import to_yaml
from wm.run.folder import REPORT, Run
from wm.run.request import Request, make_request

Command = Callable[..., Any]

_sets = click.option("--set", "sets", multiple=True, metavar="KEY=VALUE", help="Override a key.")
_debug = click.option("--debug", is_flag=True, help="Do all the work in this process.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="wm")
def group() -> None:
    """Train controllers by evolution inside learned world models."""


def _config_options(command: Command) -> Command:
    config = click.option("-c", "--config", required=True, help="A YAML file, or a preset's name.")
    return config(_sets(_debug(command)))


def _training_options(command: Command) -> Command:
    folder = click.option("-o", "--output", "folder", metavar="RUN", help="Default: runs/CONFIG.")
    donor = click.option("--from", "from_run", metavar="RUN", help="Take earlier stages from it.")
    comet = click.option("--disable-comet/--no-disable-comet", default=None, help="Comet off.")
    return _config_options(folder(donor(comet(command))))


def _request(options: Any, stage: str | None = None, extra: Layer | None = None) -> Request:
    config, layers = options["config"], [layer_of_assignments(options["sets"]), extra or {}]
    if options.get("disable_comet"):
        layers.append(layer_of_values({"logging.comet": "off"}, "--disable-comet"))
    places = (options.get("folder"), stage, options.get("from_run"), options.get("load"))
    request = make_request(config, stack(layers), *places, options["debug"])
    if options.get("disable_comet") is False and request.config.logging.comet == "off":
        layers.append(layer_of_values({"logging.comet": "auto"}, "--no-disable-comet"))
        request = make_request(config, stack(layers), *places, options["debug"])
    return request


def _add_training_command(name: str, stage: str | None, text: str) -> None:
    def command(**options: Any) -> None:
        output.show_run(api.perform(_request(options, stage)))

    if stage in (None, "controller", "loop"):
        text_of_load = "Start from this run's controller, and keep it unless a better one is found."
        command = click.option("-l", "--load", metavar="RUN", help=text_of_load)(command)
    group.command(name, help=text)(_training_options(command))


_add_training_command("run", None, "Run every stage that is missing or stale.")
_add_training_command("loop", "loop", "Collect with the agent, learn and evolve, in rounds.")
_add_training_command("collect", "collect", "Collect real episodes.")
_add_training_command("train-vae", "vae", "Train the VAE.")
_add_training_command("train-rnn", "rnn", "Train the MDN-RNN.")
_add_training_command("train-controller", "controller", "Evolve a controller, and test it.")


@group.command()
@click.argument("env_id")
@click.option("--steps", required=True, metavar="N", help="Real steps to use, at most.")
@click.option("--seed", type=click.IntRange(0), help="Default: 0.")
@click.option("-o", "--output", "folder", metavar="RUN", help="Default: runs/ENV_ID.")
@click.option("-c", "--config", help="A YAML file whose keys replace the recipe's.")
@_sets
@_debug
def learn(env_id: str, steps: str, seed: int | None, **options: Any) -> None:
    """Learn a task, with settings that follow from its spaces, the budget and the data."""
    from wm.tools.learn import learning_request

    own = layer_of_assignments(options["sets"])
    own |= {} if seed is None else layer_of_values({"seed": seed}, "--seed")
    count = parse(steps, "--steps", ("loop", "max_steps"))
    places = (options["folder"], own, options["config"], options["debug"])
    output.show_run(api.perform(learning_request(env_id, count, *places)))


@group.command()
@click.argument("run")
@click.option("--episodes", type=click.IntRange(1), help="Default: the run's own number.")
@click.option("--seed", type=click.IntRange(0), help="Choose other held-out episodes.")
@click.option("--video", metavar="FILE", help="Film the first episode: .gif, .webp, .png or .mp4.")
@json_option
@_debug
def evaluate(run: str, as_json: bool, **options: Any) -> None:
    """Test a finished run on the real environment again."""
    results = api.evaluate(run, **options)
    if as_json:
        print_json(results)
    else:
        click.echo(output.table(results))


@group.command()
@_config_options
def check(**options: Any) -> None:
    """Validate a config, probe its environment, and estimate the run."""
    request = _request(options)
    from wm.tools.estimate import estimate

    lines = (f"{name + ':':<13}{text}" for name, text in estimate(request).items())
    click.echo("\n".join(["The config is valid.", *lines]))


@group.command()
@click.argument("name", required=False)
def config(name: str | None) -> None:
    """Print a preset or file, or the defaults, with every key explained."""
    text = to_yaml(read_config(name or {}), comments=True)
    click.echo(f"# Presets: {', '.join(preset_names())}\n\n{text}", nl=False)


@group.command()
@_training_options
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
def sweep(vary: tuple[str, ...], trials: int | None, **options: Any) -> None:
    """Try many settings, rank them by real validation, and test the winner."""
    from wm.tools.space import read_space

    space = read_space(vary)
    from wm.tools.sweep import Sweep

    def request(values: Layer, folder: Path) -> Request:
        return _request(options | {"folder": folder}, extra=values)

    folder = Path(options["folder"] or f"runs/{load(options['config']).name}-sweep").expanduser()
    output.show_sweep(folder, Sweep(folder.absolute(), space, request, api.perform).run(trials))


@group.command()
@click.argument("runs", nargs=-1, required=True)
def compare(runs: tuple[str, ...]) -> None:
    """Print the settings in which runs differ, and their scores."""
    click.echo(output.comparison(runs))


@group.command()
@click.argument("run")
def report(run: str) -> None:
    """Rebuild report.html, for an unfinished run too, and print the diagnosis."""
    output.show_diagnosis(api.diagnose(run))
    click.echo(f"report: {Run(run) / REPORT}")


@group.command()
@click.argument("run")
@click.argument("file")
def export(run: str, file: str) -> None:
    """Write the agent as one safetensors file, for wm.load."""
    api.export(run, file)


@group.command()
@click.argument("run")
@click.option("--temperature", type=float, help="Default: the run's own.")
@click.option(
    "--key", "keys", multiple=True, metavar="NAME=N", help="Give a key Discrete action N."
)
@click.option("--fps", type=click.FloatRange(1, 1000), default=12, help="Decisions a second.")
def play(run: str, temperature: float | None, keys: tuple[str, ...], fps: float) -> None:
    """Play a run's dream in a window."""
    from wm.tools.play import play as open_dream

    open_dream(run, temperature, keys, fps)


for each in gui.COMMANDS:
    group.add_command(each)
