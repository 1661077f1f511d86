"""The wall time and return of `make demo`, beside those of another checkout's.

For the last version with C kernels: `git worktree add ../before ae22cd5`, then pass `../before`.
The two take turns, since a machine's speed drifts. The last line has their ratios' median.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click


def run(tree: Path, seed: int) -> dict[str, float]:
    variables = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "wm", "run", "-c", "demo", f"--set=seed={seed}", "-o", "r"]
        began, variables["PYTHONPATH"] = time.monotonic(), str(tree)
        subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
        results = json.loads(Path(folder, "r", "results.json").read_text())
    facts = {"seconds": time.monotonic() - began, "real_steps": results["real_steps"]}
    others = {name: results[name]["mean"] for name in ("dream", "random")}
    return facts | results["real"] | others | results["stage_seconds"]


@click.command(help=__doc__)
@click.argument("other", type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.option("--seed", default=0)
@click.option("--turns", default=5, type=click.IntRange(1))
def main(other: Path, seed: int, turns: int) -> None:
    shares = []
    for _ in range(turns):
        click.echo(json.dumps(ours := run(Path(__file__).resolve().parents[1], seed)))
        click.echo(json.dumps(theirs := run(other, seed)))
        shares.append(ours["seconds"] / theirs["seconds"])
    click.echo(json.dumps({"share_of_its_time": statistics.median(shares), "each": shares}))


if __name__ == "__main__":
    main()
