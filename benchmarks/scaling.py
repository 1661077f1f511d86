"""What ten times the episodes cost: training's peak memory, and the time to collect them."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click
import psutil
from options import device_option

SHORT = ["vae.batches=200", "rnn.batches=100", "controller.max_generations=3"]
QUIET = ["evaluation.episodes=0", "controller.validation_episodes=0", "logging.progress_bars=false"]


def wm(command: str, folder: Path, steps: int, device: str) -> int:
    """Run a command; return the peak of its resident memory, less mapped file pages (Linux)."""
    values = (f"collect.steps={steps}", f"device={device}", *SHORT, *QUIET)
    sets = [f"--set={value}" for value in values]
    arguments = [sys.executable, "-m", "wm", command, "-c", "dodge", "-o", str(folder), *sets]
    process, peak = psutil.Popen(arguments, stdout=subprocess.DEVNULL), 0
    while True:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        with suppress(psutil.TimeoutExpired):
            if process.wait(0.02):
                raise click.ClickException(f"wm {command} failed")
            return peak


def measure(steps: int, device: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wm("collect", folder, steps, device)
        record = json.loads((folder / "collect" / "stage.json").read_text())
        return {
            "steps": steps,
            "episodes": record["summary"]["episodes"],
            "collect_seconds": record["seconds"],
            "training_megabytes": wm("run", folder, steps, device) / 1e6,
        }


@click.command(help=__doc__)
@click.option("--steps", default=30_000, help="The smaller collection.")
@click.option("--json", "as_json", is_flag=True)
@device_option("For training. Its own memory is not counted.")
def main(steps: int, as_json: bool, device: str) -> None:
    small, large = measure(steps, device), measure(10 * steps, device)
    ratio = {name: large[name] / small[name] for name in small}
    rows = {"small": small, "large": large, "ratio": ratio}
    if as_json:
        click.echo(json.dumps(rows))
        return
    for name, row in rows.items():
        click.echo(f"{name:6}" + ", ".join(f"{key} {value:,.2f}" for key, value in row.items()))


if __name__ == "__main__":
    main()
