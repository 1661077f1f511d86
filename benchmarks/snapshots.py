"""What a loop's snapshots score on its test seeds, on one core. The rows match those of ppo.py.

For reporting only: choosing a snapshot by these scores would spoil the test.
"""

import json
from contextlib import chdir, closing
from tempfile import TemporaryDirectory

import click
import torch

from wm.envs import seeded_env
from wm.gui.observer import GuiObserver
from wm.real.evaluate import score
from wm.real.intervals import describe
from wm.real.play import Rules
from wm.real.policy import ControllerPolicy
from wm.run.folder import Run
from wm.run.snapshots import round_snapshot
from wm.seeds import Purpose, seeds


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True))
@click.option("--steps", multiple=True, type=int, required=True, help="The last within so many.")
@click.option("--episodes", default=300)
def main(folder: str, steps: tuple[int, ...], episodes: int) -> None:
    torch.set_num_threads(1)
    run = Run.open(folder)
    config, rounds = run.config(), run.summary("loop")["rounds"]
    held_out = seeds(config.seed, Purpose.TEST, count=episodes)
    with TemporaryDirectory() as scratch, chdir(scratch), closing(seeded_env(config.env)) as env:
        for most in steps:
            row = [row for row in rounds if row["real_steps"] <= most][-1]
            snapshot = round_snapshot(run, row)
            rules, policy = Rules(snapshot.interface, GuiObserver), ControllerPolicy(snapshot)
            real = describe(score(env, rules, policy, seed, 0)["return"] for seed in held_out)
            result = {"seed": config.seed, "real_steps": row["real_steps"], "real": real}
            click.echo(json.dumps(result))


if __name__ == "__main__":
    main()
