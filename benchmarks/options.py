"""Options and figures that the benchmarks share."""

from collections.abc import Callable
from typing import Any

import click

from wm.compute.devices import resolve_device
from wm.config.layers import layer_of_values, validate
from wm.errors import BadInput

QUIET = {"logging.progress_bars": False, "logging.tensorboard": False, "logging.comet": "off"}


def training_seconds(results: dict[str, Any]) -> float:
    """Those of a run, without its final test."""
    return results["seconds"] - results["stage_seconds"]["evaluation"]


def _resolved(_context: click.Context, _option: click.Parameter, name: str) -> str:
    try:
        config = validate(layer_of_values({"env": {"id": "any"}, "device": name}, ""))
        return str(resolve_device(config.device))
    except BadInput as error:
        raise click.BadParameter(str(error)) from None


def device_option(purpose: str) -> Callable[[Any], Any]:
    """It takes what the config key `device` does."""
    return click.option("--device", default="cpu", callback=_resolved, help=purpose)
