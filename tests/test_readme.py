"""The README's commands, as written. Only budgets are cut, by a `wm` that comes first on PATH."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, results, wait_for

from wm.cli.commands import group

README = (ROOT / "README.md").read_text()
BLOCKS = [
    line for block in re.findall(r"```sh\n(.*?)```", README, re.S) for line in block.splitlines()
]
INLINE = re.findall(r"`(wm (?:run|loop) -c [^`]+)`", README)
SMALL = {
    "env.time_limit": 8,
    "collect.steps": 48,
    "vae.batches": 2,
    "rnn.batches": 2,
    "rnn.value_batches": 2,
    "rnn.forecast_batches": 2,
    "controller.max_generations": 1,
    "controller.time_limit": 3,
    "controller.validation_episodes": 1,
    "evaluation.episodes": 2,
    "loop.max_rounds": 1,
    "loop.round_steps": 16,
    "loop.generations": 1,
    "loop.updates_per_step": 0.1,
    "logging.tensorboard": "off",
    "logging.comet": "off",
}
OPTIONS = ["--debug", *(f"--set={key}={value}" for key, value in SMALL.items())]
AGENT = {"critic_first_updates": 2, "features": 16, "regression_starts": 64, "population": 16}
AGENT_OPTIONS = [f"--set=agent.{name}={value}" for name, value in AGENT.items()]
SHIM = """#!{python}
import sys
from wm.cli import main
if sys.argv[1] in ("run", "loop", "check", "learn"):
    sys.argv += {options}
if sys.argv[1] == "learn":
    sys.argv += {agent}
main()
"""


@pytest.fixture
def shell(tmp_path):
    """A checkout whose `.venv` is built."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "docs"):
        (shutil.copytree if name == "docs" else shutil.copy)(ROOT / name, tmp_path / name)
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    (programs / "wm").write_text(
        SHIM.format(python=sys.executable, options=OPTIONS, agent=AGENT_OPTIONS)
    )
    (programs / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    for program in programs.iterdir():
        program.chmod(0o755)
    (tmp_path / ".venv/installed").touch()
    variables = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    return lambda line: subprocess.Popen(["bash", "-c", line], cwd=tmp_path, env=variables)


def test_the_commands_in_blocks_run_in_their_order(shell, tmp_path):
    assert "make test" in BLOCKS and "make test" in (ROOT / ".ci/run").read_text()
    for line in BLOCKS:
        if line.startswith("wm play"):  # It runs until it is told to leave.
            process = shell(f"exec {line}")
            wait_for(lambda p=process: p.poll() is not None or has_a_window(p.pid))
            assert process.poll() is None
            process.terminate()
            assert process.wait(60) in (0, 143)
        elif line != "make test":
            assert shell(line).wait(300) == 0, line
    assert (tmp_path / "runs/demo/report.html").exists()
    assert results(tmp_path / "runs/mine-loop")["rounds"] == 1
    assert (tmp_path / "docs/walker.gif").read_bytes() != (ROOT / "docs/walker.gif").read_bytes()


def has_a_window(pid):
    """SDL starts the thread of its timer when the first frame has been drawn."""
    names = (path.read_text() for path in (ROOT / f"/proc/{pid}/task").glob("*/comm"))
    return any(name.startswith("SDLTimer") for name in names)


@pytest.mark.parametrize("line", sorted(set(INLINE)))
def test_each_command_in_the_table_of_results_runs(tmp_path, monkeypatch, line):
    """In this process, and without the report, which saves most of their time."""
    monkeypatch.setattr("wm.paper.foresight._DREAMS_IN_A_BATCH", 8)
    monkeypatch.chdir(tmp_path)
    options = OPTIONS + AGENT_OPTIONS * line.startswith("wm learn")
    group.main([*line.split()[1:], *options, "--set=logging.report=off"], standalone_mode=False)
    assert results(tmp_path / "runs" / line.split()[-1])["real"]["episodes"] == 2
