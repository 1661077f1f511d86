"""What a second core gives `wm learn`, and what busy cores take. It needs Linux.

Each figure is a ratio of wall times of whole commands, which may use the cores that it names. The
runs must end with the same controller. `busy` keeps a spinning process on each of two cores, and
compares the default with one worker and one thread. `seeds` runs two seeds.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from options import QUIET

VECTORS = ["Hopper-v5", "--steps=100000", "--set=loop.max_rounds=12"]
PIXELS = ["wm/Dodge-v0", "--steps=10000", "--set=loop.max_rounds=5"]
BRIEF = ["Pendulum-v1", "--steps=3000", "--set=loop.max_rounds=6"]
WORK = {"vectors": VECTORS, "pixels": PIXELS, "seeds": [*BRIEF, "--seeds=0,1"], "busy": BRIEF}


def timed(arguments: list[str], cores: list[int], **variables: str) -> tuple[float, list[str]]:
    """The seconds, and the controllers' digests."""
    sets = [f"--set={key}={value}" for key, value in (QUIET | {"device": "cpu"}).items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "wm", "learn", *arguments, *sets, "-o", folder]
        pinned = ["taskset", "-c", ",".join(map(str, cores)), *command]
        began = time.perf_counter()
        ended = subprocess.run(pinned, env=os.environ | variables, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if ended.returncode:
            raise click.ClickException(ended.stderr)
        paths = sorted(Path(folder).rglob("results.json"))
        return seconds, [json.loads(path.read_text())["controller_sha256"] for path in paths]


@contextmanager
def kept_busy(cores: list[int]) -> Iterator[None]:
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(["taskset", "-c", str(core), *spin]) for core in cores]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@click.command(help=__doc__)
@click.option("--work", "names", multiple=True, type=click.Choice([*WORK]), default=[*WORK])
@click.option("--set", "sets", multiple=True, help="KEY=VALUE, for an experiment.")
def main(names: tuple[str, ...], sets: tuple[str, ...]) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise click.UsageError("It needs two cores.")
    for name in names:
        work = [*WORK[name], *(f"--set={each}" for each in sets)]
        if name == "busy":
            with kept_busy(cores):
                one = timed([*work, "--set=workers=1"], cores, OMP_NUM_THREADS="1")
                two = timed(work, cores)
        else:
            one, two = timed(work, cores[:1]), timed(work, cores)
        if one[1] != two[1] or not one[1]:
            raise click.ClickException(f"{name}: the controllers differ")
        ratio = one[0] / two[0]
        click.echo(f"{name}: {one[0]:.1f} s and {two[0]:.1f} s, {ratio:.2f} times as fast")


if __name__ == "__main__":
    main()
