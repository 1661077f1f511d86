"""What a loop's snapshots score on its test seeds, on one core. The rows match those of ppo.py.

For reporting only: choosing a snapshot by these scores would spoil the test.
"""

import json
from contextlib import chdir, closing
from tempfile import TemporaryDirectory

import click
import torch

from wm.agent.agent import Agent
from wm.agent.policy import ControllerPolicy
from wm.rollout.real import Budget, play, seeded_env
from wm.run.folder import Run
from wm.seeds import Purpose, seeds
from wm.stages.scores import describe
from wm.stages.world import round_snapshot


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
            agent = Agent(snapshot.interface, ControllerPolicy(snapshot))
            plays = (play(env, snapshot.interface, agent, seed, Budget()) for seed in held_out)
            real = describe(float(played.rewards.sum()) for played in plays)
            result = {"seed": config.seed, "real_steps": row["real_steps"], "real": real}
            click.echo(json.dumps(result))


if __name__ == "__main__":
    main()
