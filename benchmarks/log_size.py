"""CPU time and peak memory of `wm learn --data`, on a CSV file and on one of ten times its rows."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np


def write_log(path: Path, rows: int) -> None:
    """One long episode of a tank that leaks, and is best half full."""
    rng, level = np.random.default_rng(0), 0.5
    with path.open("w") as file:
        file.write("level,inflow,valve,profit\n")
        for inflow, valve in rng.random((rows, 2)):
            file.write(f"{level:.5f},{inflow:.5f},{valve:.5f},{-abs(level - 0.5):.5f}\n")
            level += 0.1 * inflow - 0.2 * valve * level


@click.command(help=__doc__)
@click.option("--rows", default=100_000)
def main(rows: int) -> None:
    for count in (rows, 10 * rows):
        with TemporaryDirectory() as folder:
            write_log(Path(folder, "log.csv"), count)
            columns = ["--observation=level,inflow", "--action=valve", "--reward=profit"]
            command = [sys.executable, "-m", "wm", "learn", "--data=log.csv", *columns, "--debug"]
            process = subprocess.Popen(command, cwd=folder, stdout=sys.stderr)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
        seconds = usage.ru_utime + usage.ru_stime
        click.echo(f"{count:,} rows: {seconds:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
