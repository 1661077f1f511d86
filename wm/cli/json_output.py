"""`--json`: standard output holds one JSON value, and all else goes to standard error."""

import json
import os
import sys
from typing import Any

import click

_RESERVED = "wm.standard_output"


def _reserve_standard_output(context: click.Context, _: click.Parameter, wanted: bool) -> bool:
    """For good, and by descriptor: C code and child processes print too, and some only at exit."""
    if wanted:
        context.meta[_RESERVED] = os.dup(1)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
    return wanted


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_reserve_standard_output, help="Print JSON."
)


def print_json(value: Any) -> None:
    """The one result of a command with the `json_option`."""
    with os.fdopen(click.get_current_context().meta.pop(_RESERVED), "w") as output:
        click.echo(json.dumps(value), output)
