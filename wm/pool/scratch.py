"""A working directory and a process mark for tasks, both cleaned up however the owner ends."""

import os
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen

from wm.pool import reaper

OWNERS_FOLDER = "WM_SCRATCH"
"""A worker's own pool keeps its files in there, as its reaper is killed with it."""
_ENVIRON = threading.RLock()


class Scratch:
    def __init__(self, parent: str | None = None) -> None:
        """`parent` replaces the system's folder for temporary files."""
        self.mark = uuid.uuid4().hex
        self._home = Path.cwd()
        self.root = Path(
            tempfile.mkdtemp(prefix="wm-", dir=parent or os.environ.get(OWNERS_FOLDER))
        )
        command = [sys.executable, "-P", reaper.__file__, self.mark, str(self.root)]
        self._reaper = Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True)

    def empty_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def folder(self) -> Path:
        """A new folder that links to the working directory's entries, and its parent's.

        An environment finds its files by their relative paths there, and the files that it creates
        do not land in the user's directory. Where links need a privilege, as on Windows, it gets
        the working directory itself.
        """
        outer = self.empty_folder()
        inner = outer / (self._home.name or "root")
        inner.mkdir()
        try:
            (self.empty_folder() / "link").symlink_to(inner)
        except OSError:
            return self._home
        for real, mirror in ((self._home, inner), (self._home.parent, outer)):
            with suppress(OSError):
                for entry in real.iterdir():
                    with suppress(FileExistsError):
                        (mirror / entry.name).symlink_to(entry)
        return inner

    def close(self) -> None:
        """The reaper's output ends when its work does."""
        self._reaper.communicate()


@contextmanager
def marked(mark: str, **variables: str) -> Iterator[None]:
    """Processes started in this block carry `mark` and `variables`."""
    with _ENVIRON:
        variables[reaper.MARK] = f"{os.environ.get(reaper.MARK, '')} {mark}"
        before = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        try:
            yield
        finally:
            for name in variables:
                os.environ.pop(name, None)
            os.environ.update(before)
