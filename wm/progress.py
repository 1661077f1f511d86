"""The log and progress on standard error: a bar in a terminal or a notebook, and else a line now
and then."""

import logging
import sys
import time
from typing import Any

from tqdm import tqdm

_LINE_SECONDS = 30


class _BetweenBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)


class Warnings(logging.Handler):
    """Keeps them, for a reader in another process."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def show_log(*more: logging.Handler) -> None:
    logger = logging.getLogger("wm")
    logger.handlers = [_BetweenBars(), *more]
    logger.setLevel(logging.INFO)
    logger.propagate = False


class Lines(tqdm):
    """For a log file, which would keep every redrawn bar."""

    def __init__(self, **options: Any) -> None:
        self._shown = time.monotonic()
        super().__init__(ncols=0, leave=False, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if time.monotonic() >= self._shown + _LINE_SECONDS:
            self._print()

    def close(self) -> None:
        if not self.disable and self.n:
            self._print()
        super().close()

    def _print(self) -> None:
        self._shown = time.monotonic()
        print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        """A line stays."""


def progress_bar(**options: Any) -> "tqdm[Any]":
    """The options are tqdm's."""
    if type(sys.stdout).__name__ == "OutStream":  # A notebook, which shows stderr as errors.
        return tqdm(file=sys.stdout, mininterval=0.5, ncols=100, **options)
    if sys.stderr.isatty():
        return tqdm(mininterval=0.2, dynamic_ncols=True, **options)
    return Lines(**options)
