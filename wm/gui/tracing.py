"""Which lines the application ran since the last look."""

import os
import re
from collections.abc import Iterable
from typing import Any

from coverage import Coverage


class LineTracer:
    """Measures from construction on. A forked process inherits the running measurement."""

    def __init__(self, files: Iterable[str]) -> None:
        patterns = [re.sub(r"[][*]", "?", file) for file in files]
        # From Python 3.14 the default core reports a line only the first time that it runs. Only
        # this variable chooses the core in every version of coverage.py, and it beats the option.
        os.environ["COVERAGE_CORE"] = "ctrace"
        self._coverage: Any = Coverage(data_file=None, config_file=False, include=patterns)
        self._coverage.start()

    def take(self) -> dict[str, list[int]]:
        """The lines that ran since the last call."""
        # The public get_data() passes every measured file through SQLite, which on a large
        # application costs more than the click. The collector holds the same lines as sets.
        taken = {}
        for file, lines in self._coverage._collector.data.copy().items():
            if lines:
                taken[file] = list(lines)
                lines.difference_update(taken[file])  # Another thread may have added one.
        return taken
