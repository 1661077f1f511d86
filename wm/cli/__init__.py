"""The command line: options in, exit status out."""

import gc

from wm.cli import signals


def main(command: str | None = None) -> None:
    """Run `wm`, or one of its commands as a program of its own, and exit."""
    gc.set_threshold(20_000)  # Collecting takes a fifth of the time to import torch and to exit.
    with signals.ending_cleanly():  # Before anything that is slow to import.
        from wm.cli.program import exit_status
        from wm.progress import show_log

        show_log()
        status = exit_status(command)
    gc.freeze()
    raise SystemExit(status)
