"""The command line: options in, exit status out."""

from wm.cli import signals


def main(command: str | None = None) -> None:
    """Run `wm`, or one of its commands as a program of its own, and exit."""
    with signals.ending_cleanly():  # Before anything that is slow to import.
        from wm.cli.program import exit_status, show_log

        show_log()
        status = exit_status(command)
    raise SystemExit(status)
