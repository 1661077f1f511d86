"""Several runs of `wm learn` at once, as one of them keeps little more than a core busy.

Each is a task of a pool, and has workers of its own. So it gives what it would give alone.
"""

import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, redirect_stderr
from dataclasses import replace
from io import TextIOBase
from pathlib import Path
from tempfile import NamedTemporaryFile

from wm import files
from wm.errors import WmError, explained
from wm.pool.spawn import worker_count
from wm.progress import Warnings, show_log
from wm.run.capacity import device_for, machine_memory
from wm.run.request import Request
from wm.run.results import Results
from wm.run.workers import worker_pool

log = logging.getLogger(__name__)

Perform = Callable[[Request], Results]
Ending = Results | WmError

_RUN_BYTES = 25 * 10**8
"""What a run of pictures and its worker need."""
_MOST_ON_A_CLUSTER = 100
_CLOSING_SECONDS = 10


def runs_at_once(request: Request) -> int:
    """The paper's pipeline, whose requests have no interface, fills the workers by itself. Logs
    would be held once for each run, and MLflow's database takes one writer."""
    config, interface = request.config, request.interface
    alone = request.debug or request.logs or config.logging.mlflow
    if alone or not interface or device_for(config, interface).type != "cpu":
        return 1
    if config.ray not in (None, "local"):
        return config.workers if isinstance(config.workers, int) else _MOST_ON_A_CLUSTER
    return max(1, min(worker_count(config.workers), machine_memory() // _RUN_BYTES))


def ending_of(perform: Perform, request: Request) -> Ending:
    try:
        return perform(request)
    except Exception as error:
        if failure := explained(error):
            return failure
        raise


def side_by_side(
    perform: Perform, requests: Iterable[Request], top: Path
) -> Generator[Ending, None, None]:
    """In their order. Their folders lie in `top`. None may need a stage that another makes."""
    upcoming = iter(requests)
    for request in upcoming:
        together = [request, *upcoming] if runs_at_once(request) > 1 else [request]
        if (count := min(len(together), *map(runs_at_once, together))) > 1:
            yield from _on_a_pool(perform, together, count, top.absolute())
        else:
            yield from (ending_of(perform, each) for each in together)


def _on_a_pool(
    perform: Perform, requests: list[Request], count: int, top: Path
) -> Iterator[Ending]:
    config = requests[0].config
    workers = 1 if config.ray else worker_count(config.workers) // count
    requests = [replace(request, workers=workers) for request in requests]
    # Only the runs' own workers can be stuck.
    config = config.model_copy(update={"workers": count, "worker_timeout": math.inf})
    log.info("Running %d at once", count)
    with ExitStack() as stack:
        needed = [here := Path.cwd()]
        if config.ray:  # A file that no other disk can have.
            with files.writing(top):
                top.parent.mkdir(parents=True, exist_ok=True)
                token = stack.enter_context(NamedTemporaryFile(dir=top.parent, prefix="."))
            needed.append(Path(token.name))
        pool = stack.enter_context(worker_pool(config, requests[0].folders, debug=False))
        stack.callback(pool.interrupt, _CLOSING_SECONDS)
        labels = [request.output.absolute().relative_to(top).as_posix() for request in requests]
        tasks = [(perform, *pair, here, needed) for pair in zip(requests, labels, strict=True)]
        answers = pool.map(_in_a_worker, tasks)
        for request, label, (ending, warnings) in zip(requests, labels, answers, strict=True):
            for warning in warnings if config.ray else ():  # A node's output stays there.
                log.warning("%s: %s", label, warning)
            if not ending:
                log.info("%s runs here, as a node of the cluster does not see its folder", label)
            yield ending or ending_of(perform, replace(request, workers=None))


class _Labelled(TextIOBase):
    """Standard error, with a run's name before each line. It is no terminal, and gets no bars."""

    def __init__(self, label: str) -> None:
        self._label, self._stream, self._begun = label, sys.stderr, ""

    def write(self, text: str) -> int:
        *lines, self._begun = (self._begun + text).split("\n")
        self._stream.write("".join(f"{self._label}: {line.strip()}\n" for line in lines))
        return len(text)


def _in_a_worker(
    perform: Perform, request: Request, label: str, directory: Path, needed: list[Path]
) -> tuple[Ending | None, list[str]]:
    """With its warnings. None on a machine without the `needed` paths."""
    if not all(path.exists() for path in needed):
        return None, []
    os.chdir(directory)
    show_log(notes := Warnings())
    ignoring = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with redirect_stderr(_Labelled(label)):
            return ending_of(perform, request), notes.messages
    finally:
        signal.signal(signal.SIGINT, ignoring)
