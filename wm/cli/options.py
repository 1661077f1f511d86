"""The options that the training commands share, and the requests that they describe."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from wm.config.document import parse
from wm.config.layers import Layer, layer_of, layer_of_assignments, layer_of_values, stack
from wm.errors import BadInput
from wm.run.folder import Run
from wm.run.request import Request, make_request
from wm.tools.compare import seed_folder

Command = Callable[..., Any]

_MOST_SEEDS = 100
_COLUMNS = {
    "observation": ("A,B", "A table's columns that hold the observation."),
    "action": ("A,B", "Those that hold the action taken on it."),
    "reward": ("COLUMN", "The reward that followed."),
    "reward_function": ("MODULE:F", "Or f(observation, action, next_observation)."),
    "episode": ("COLUMN", "Names each row's episode. Default: a file is one."),
    "time": ("COLUMN", "A gap in it splits an episode."),
    "termination": ("COLUMN", "True where the action ended the episode."),
    "action_bounds": ("LOW:HIGH,...", "For all actions, or each. Default: the logged range."),
    "angles": ("A,B", "The observation's columns that are angles in radians."),
}
_FLAGS = {key: f"--{key.replace('_', '-')}" for key in _COLUMNS} | {"angles": "--angle"}
_OF_THE_PLANT = {"external": "--external", "limits": "--limit", "max_change": "--max-change"}
_OF_THE_PLANT |= {"baseline": "--baseline", "dithered": "--dithered"}

sets = click.option("--set", "sets", multiple=True, metavar="KEY=VALUE", help="Override a key.")
pixels = click.option("--pixels", is_flag=True, help="Learn from rendered frames.")
debug = click.option("--debug", is_flag=True, help="Do all the work in this process.")
steps = click.option("--steps", metavar="N", help="Real steps that `wm learn` may use, at most.")
donor = click.option("--from", "from_run", metavar="RUN", help="Take earlier stages from it.")
comet = click.option("--disable-comet/--no-disable-comet", default=None, help="Comet off.")


def config(text: str = "A YAML file, or a preset's name.", required: bool = True) -> Command:
    option = click.option("-c", "--config", required=required, help=text)
    return lambda command: option(sets(debug(command)))


def _seed_list(_: Any, __: Any, text: str | None) -> list[int]:
    seeds = [] if text is None else [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and len(word) < 20 for word in seeds) or len(seeds) > _MOST_SEEDS:
        raise click.BadParameter(f"should be up to {_MOST_SEEDS} whole numbers, such as 0,1,2")
    return list(dict.fromkeys(map(int, seeds)))


def training(folder: str) -> Command:
    """`folder` is the default of `-o`, in words."""
    each = "Train once for each, into RUN/seed-N."
    options = [
        click.option("-o", "--output", "folder", metavar="RUN", help=f"Default: {folder}."),
        click.option("--seed", type=click.IntRange(0), help="Default: the config's, or 0."),
        click.option("--seeds", metavar="0,1,2", callback=_seed_list, help=each),
        data("Start from a run's episodes, or from logs. May be repeated."),
    ]
    return lambda command: _with(options, command)


def data(text: str) -> Command:
    """`--data` with this help, and the options that name a table's columns."""
    options = [click.option("--data", multiple=True, metavar="SOURCE", help=text)]
    for key, (name, meaning) in _COLUMNS.items():
        options.append(click.option(_FLAGS[key], key, metavar=name, help=meaning))
    return lambda command: _with(options, command)


def plant(command: Command) -> Command:
    """The options of the config's section `plant`."""
    many = partial(click.option, multiple=True)
    baseline = "The controller in use today: a run, an exported agent, or MODULE:NAME."
    options = [
        many("--external", metavar="A,B", help="Observations that no action affects."),
        many("--limit", "limits", metavar="'A<=X'", help="Comes before any reward. Repeatable."),
        many("--max-change", metavar="ACTION=X", help="The most that it moves in a step."),
        click.option("--baseline", metavar="CONTROLLER", help=baseline),
        click.option("--dithered", is_flag=True, help="The logged actions varied at random."),
    ]
    return _with(options, command)


def _with(options: list[Command], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def overrides(options: Any) -> Layer:
    layer = layer_of_assignments(options["sets"])
    if options.get("seed") is not None:
        if options["seeds"]:
            raise BadInput("give --seed or --seeds, not both")
        layer |= layer_of_values({"seed": options["seed"]}, "--seed")
    if options.get("data"):
        layer |= layer_of_values({"data.sources": options["data"]}, "--data")
    for key in filter(options.get, _COLUMNS):
        flag, text, place = _FLAGS[key], options[key], ("data", key)
        if key == "action_bounds":
            pairs = ", ".join(f"[{pair.replace(':', ', ')}]" for pair in text.split(","))
            layer |= layer_of(parse(f"[{pairs}]", flag, place), place)
        else:
            names = (
                [name.strip() for name in text.split(",")] if _COLUMNS[key][0] == "A,B" else text
            )
            layer |= layer_of_values({f"data.{key}": names}, flag)
    for key, flag in _OF_THE_PLANT.items():
        if value := options.get(key):
            if key in ("external", "max_change"):
                value = [name.strip() for text in value for name in text.split(",")]
            layer |= layer_of_values({f"plant.{key}": value}, flag)
    return layer


def _lender(options: Any, key: str, extra: Layer) -> Any:
    """A folder of seeds lends each of `--seeds` its own run."""
    path = options.get(key)
    if path and options.get("seeds") and Run(path).path.is_dir() and not Run(path).exists():
        return seed_folder(Path(path), extra["seed",].value)
    return path


def staged_request(options: Any, stage: str | None, extra: Layer, folder: Any) -> Request:
    config, layers = options["config"], [overrides(options), extra]
    if options.get("disable_comet"):
        layers.append(layer_of_values({"logging.comet": "off"}, "--disable-comet"))
    places = (folder, stage, _lender(options, "from_run", extra), _lender(options, "load", extra))
    request = make_request(config, stack(layers), *places, options["debug"])
    if options.get("disable_comet") is False and request.config.logging.comet == "off":
        layers.append(layer_of_values({"logging.comet": "auto"}, "--no-disable-comet"))
        request = make_request(config, stack(layers), *places, options["debug"])
    return request


def learning_request(options: Any, extra: Layer, folder: Any) -> Request:
    from wm.run.learn import request as learn

    count = parse(options["steps"] or "", "--steps", ("loop", "max_steps"))
    own, rest = stack([overrides(options), extra]), (options["config"], options["debug"])
    return learn.learning_request(
        options["env_id"], count, folder, own, *rest, pixels=options.get("pixels", False)
    )
