"""The memory of a `wm learn` that goes on for ten times 100 rounds (Linux).

It is the resident memory less mapped file pages, which hold the stored data. Models and rounds are
small, so that a leak stands out. A line of JSON gives the peaks of each tenth of the run.
"""

import json
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil
from kills import TINY, learn, workers

ROUND_STEPS = 50
BRIEF = {"agent.round_steps": ROUND_STEPS, "collect.steps": 400, "agent.generations": 2}
BRIEF |= {"agent.model_updates": 5, "agent.critic_updates": 2, "agent.validation_episodes": 1}


def megabytes(processes: list[psutil.Process]) -> float:
    return sum(x.rss - x.shared for x in map(psutil.Process.memory_info, processes)) / 1e6


@click.command(help=__doc__)
@click.option("--rounds", default=100, help="In each tenth of the run.")
def main(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        run, began, rows = Path(name) / "run", time.monotonic(), []
        settings = TINY | BRIEF | {"loop.max_rounds": 10 * rounds}
        command = learn(run, 40 * rounds * ROUND_STEPS + 1000, settings)
        for last in range(rounds, 11 * rounds, rounds):
            peaks = {"command": 0.0, "workers": 0.0}
            while not (run / f"loop/round-{last:04d}").exists() and command.poll() is None:
                with suppress(psutil.Error):
                    peaks["command"] = max(peaks["command"], megabytes([command]))
                    peaks["workers"] = max(peaks["workers"], megabytes(workers(command)))
                time.sleep(0.02)
            rows.append(peaks)
            click.echo(json.dumps({"rounds": last, "seconds": time.monotonic() - began} | peaks))
        if command.wait():
            raise click.ClickException(run.with_suffix(".log").read_text())
    click.echo(json.dumps({f"{key}_ratio": rows[-1][key] / rows[0][key] for key in rows[0]}))


if __name__ == "__main__":
    main()
