"""Run a command, and turn its failure into one message."""

import os
import sys

import click

from wm.cli import signals
from wm.cli.commands import group
from wm.errors import BadInput, explained


def _failure(status: int, message: str) -> int:
    if not signals.received:
        click.echo(f"Error: {message}", err=True)
    return status


def exit_status(command: str | None) -> int:
    program = group.commands[command] if command else group
    name = f"{command.replace('-', '_')}.py" if command else "wm"
    try:
        with program.make_context(name, sys.argv[1:]) as context:
            program.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except BrokenPipeError:  # The reader has left, as `head` does. Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if not (failure := explained(error)):
            raise
        return _failure(2 if isinstance(failure, BadInput) else 1, str(failure))
    return 0
