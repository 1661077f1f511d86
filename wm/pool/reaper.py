"""End every process that a pool started, also when the pool's own process was killed.

Workers carry a unique mark in their environment, and whatever they start inherits it. Run as a
script, this file waits for its standard input to close, which the owner's death guarantees.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil

MARK = "WM_STARTED_BY"


def end_marked(mark: str) -> None:
    """Kill the processes that carry `mark`, their descendants, and their sessions' members."""
    marked: set[psutil.Process] = set()
    everyone = list(psutil.process_iter())
    for process in everyone:
        with suppress(psutil.Error, OSError):
            if mark in process.environ().get(MARK, "") and process.pid != os.getpid():
                marked |= {process, *process.children(recursive=True)}
    if hasattr(os, "getsid"):
        leaders = {process.pid for process in marked}
        for process in everyone:
            with suppress(OSError):
                if os.getsid(process.pid) in leaders:
                    marked.add(process)
    for process in marked:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows it shares the owner's console.
    # It stops being the owner's child: a Ray worker kills its children as it ends.
    if hasattr(os, "fork") and os.fork():
        os._exit(0)
    sys.stdin.buffer.read()
    # A second sweep catches what was being started during the first.
    end_marked(sys.argv[1])
    end_marked(sys.argv[1])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
