"""The command line: options in, exit status out."""

import logging
import signal
import sys
from typing import NoReturn

import click
from tqdm import tqdm

from wm.errors import BadInput, WmError


class _BetweenBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)


def _leave(status: int, message: str) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)


def main(command: str | None = None) -> NoReturn:
    """Run `wm`, or one of its commands as a program of its own."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):
            signal.signal(number, interrupt)
    logger = logging.getLogger("wm")
    logger.addHandler(_BetweenBars())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        from wm.cli.commands import group

        program = group.commands[command] if command else group
        name = f"{command.replace('-', '_')}.py" if command else "wm"
        with program.make_context(name, sys.argv[1:]) as context:
            program.invoke(context)
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except WmError as error:
        _leave(2 if isinstance(error, BadInput) else 1, f"Error: {error}")
    except (KeyboardInterrupt, Exception) as stop:
        # A C extension, such as matplotlib's, may replace the interruption by an error of its own.
        if isinstance(stop, Exception) and not received:
            raise
        status = 128 + (received[-1] if received else signal.SIGINT)
        _leave(status, "\nInterrupted. The same command goes on from the last checkpoint.")
    sys.exit(0)
