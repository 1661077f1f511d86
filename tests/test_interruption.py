import subprocess
import sys

import pytest

SCRIPT = """
import signal
from wm.cli import commands, main

@commands.group.command()
def fail():
    try:
        {action}
    except KeyboardInterrupt:
        pass
    raise ValueError("a library's own error")

main()
"""


@pytest.mark.parametrize(
    ("action", "status"), [("signal.raise_signal(signal.SIGTERM)", 143), ("pass", 1)]
)
def test_an_error_that_replaces_an_interruption_is_reported_as_the_interruption(action, status):
    command = [sys.executable, "-c", SCRIPT.format(action=action), "fail"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status
    assert ("Traceback" in done.stderr) == (status == 1)
