"""The commands and their options."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from wm import api
from wm.cli import experiments, gui, options, output
from wm.cli.json_output import json_option, print_json
from wm.config.layers import Layer, layer_of_values, stack, validate
from wm.config.loading import load, preset_names
from wm.config.writing import to_yaml
from wm.errors import BadInput, WmError
from wm.run.folder import REPORT, Run
from wm.run.request import Request
from wm.tools.compare import comparison, groups_of, seed_folder


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="wm")
def group() -> None:
    """Train controllers by evolution inside learned world models."""


def _train(given: Any, request: Callable[[Layer, Any], Request]) -> None:
    """With `--seeds`, once for each."""
    if not (seeds := given["seeds"]):
        return output.show_run(api.perform(request({}, given["folder"])))
    from wm.tools.side_by_side import side_by_side

    layers = {seed: layer_of_values({"seed": seed}, "--seeds") for seed in seeds}
    top = Path(given["folder"] or request(layers[seeds[0]], None).output).expanduser()
    if top.exists() and not (top.is_dir() and any(top.glob("seed-*"))):
        Run(top).check_writable()
    if Run(top).exists():
        raise BadInput(f"{top} is a single run; choose another folder for --seeds with -o")
    requests = (request(layer, seed_folder(top, seed)) for seed, layer in layers.items())
    with closing(side_by_side(api.perform, requests, top)) as endings:
        for seed in seeds:
            click.echo(f"seed {seed}")
            if isinstance(ending := next(endings), WmError):
                raise ending
            output.show_run(ending)
    click.echo("\n" + comparison(groups_of([str(top)])))


def _add_training_command(name: str, stage: str | None, text: str) -> None:
    def command(**given: Any) -> None:
        _train(given, partial(options.staged_request, given, stage))

    if stage in (None, "controller", "loop"):
        text_of_load = "Start from this run's controller, and keep it unless a better one is found."
        command = click.option("-l", "--load", metavar="RUN", help=text_of_load)(command)
    command = options.training("runs/CONFIG")(options.donor(options.comet(command)))
    group.command(name, help=text)(options.config()(command))


_add_training_command("run", None, "Run every stage that is missing or stale.")
_add_training_command("loop", "loop", "Collect with the agent, learn and evolve, in rounds.")
_add_training_command("collect", "collect", "Collect real episodes.")
_add_training_command("train-vae", "vae", "Train the VAE.")
_add_training_command("train-rnn", "rnn", "Train the MDN-RNN.")
_add_training_command("train-controller", "controller", "Evolve a controller, and test it.")


@group.command()
@click.argument("env_id", required=False)
@options.steps
@options.pixels
@options.plant
@options.training("runs/ and the name of ENV_ID or of the data")
@options.config("A YAML file whose keys replace the recipe's.", required=False)
def learn(**given: Any) -> None:
    """Learn a task from an environment, from logs, or from both, with nothing to tune."""
    _train(given, partial(options.learning_request, given))


@group.command()
@click.argument("run")
@click.option("--episodes", type=click.IntRange(1), help="Default: the run's own number.")
@click.option("--seed", type=click.IntRange(0), help="Choose other held-out episodes.")
@click.option("--env", metavar="ID", help="Test on this environment, not the run's own.")
@click.option("--baseline", metavar="CONTROLLER", help="Compare with this, as in `wm learn`.")
@click.option("--video", metavar="FILE", help="Film the first episode: .gif, .webp, .png or .mp4.")
@json_option
@options.debug
def evaluate(run: str, as_json: bool, **given: Any) -> None:
    """Test a finished run on the real environment again."""
    results = api.evaluate(run, **given)
    if as_json:
        print_json(results)
    else:
        click.echo(output.table(results))
        output.show_verdict(results)


@group.command()
@options.data("Say what is read from these logs. May be repeated.")
@options.config(required=False)
@options.steps
@options.plant
@json_option
def check(as_json: bool, **given: Any) -> None:
    """Validate a config and estimate its run, or say what is read from logs. Nothing is trained."""
    if not (given["config"] or given["data"]):
        raise BadInput("give a config with -c, or logs with --data")
    from wm.tools import check as checks

    layer = stack([load(given["config"] or {}).layer, options.overrides(given)])
    if checks.is_for_the_agent(layer, given["steps"]):
        request_of = partial(options.learning_request, given | {"env_id": None}, {}, None)
        facts, lines = checks.check_agent(layer, given["steps"], request_of)
    else:
        no_env = {} if given["config"] else layer_of_values({"env.id": "none"}, "--data")
        own = given | {"config": given["config"] or {}}
        facts, lines = checks.check(options.staged_request(own, None, no_env, None))
    if as_json:
        print_json(facts)
    else:
        valid = ["The config is valid."] if given["config"] else []
        click.echo("\n".join([*valid, *(f"{name + ':':<13}{text}" for name, text in lines)]))


@group.command()
@click.argument("name", required=False)
def config(name: str | None) -> None:
    """Print a preset or file, or the defaults, with every key explained.

    `wm config learn` prints the recipe of `wm learn`.
    """
    if name == "learn":
        from wm.run.learn.keys import recipe_as_yaml

        return click.echo(recipe_as_yaml(), nl=False)
    settings = validate(layer := load(name or {}).layer)
    # In `wm learn`, a key that is written down no longer follows the task.
    text = to_yaml(settings, comments=True, only=layer if settings.method == "agent" else None)
    presets = f"# Presets: {', '.join(preset_names())}"
    click.echo(f"{presets}\n# `wm config learn` lists the keys of `wm learn`.\n\n{text}", nl=False)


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
    """Write the agent as one file: FILE.onnx, FILE.c, or FILE.safetensors for wm.load."""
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


for each in (*experiments.COMMANDS, *gui.COMMANDS):
    group.add_command(each)
