"""What policies that see nothing score on a run's test seeds: constant and held-random actions."""

from contextlib import chdir, closing
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import click
import numpy as np

from wm.agent.agent import Agent
from wm.agent.snapshot import Snapshot
from wm.config.schema import CollectConfig
from wm.rollout.explore import explorer
from wm.rollout.real import Budget, play, seeded_env
from wm.run.folder import Run
from wm.seeds import Purpose, seeds
from wm.stages.scores import describe


@dataclass
class Constant:
    action: int

    def start(self, seeds: list[int]) -> None:
        return None

    def act(self, observations: object, state: None) -> tuple[np.ndarray, None]:
        return np.full((1, 1), self.action, np.float32), None


@click.command(help=f"{__doc__} For Discrete actions.")
@click.argument("folder")
def main(folder: str) -> None:
    run = Run.open(folder)
    config, interface = run.config(), Snapshot.read(run.path).interface
    held_out = seeds(config.seed, Purpose.TEST, count=config.evaluation.count)
    with TemporaryDirectory() as scratch, chdir(scratch), closing(seeded_env(config.env)) as env:
        policies = {f"always {n}": Constant(n) for n in range(interface.action.categories[0])}
        for hold in (2, 6, 16):
            settings = CollectConfig(policy="held", hold=hold)
            policies[f"held up to {hold}"] = explorer(settings, interface.action, env)
        for name, policy in policies.items():
            plays = (play(env, interface, Agent(interface, policy), s, Budget()) for s in held_out)
            score = describe(float(played.rewards.sum()) for played in plays)
            low, high = score["ci95"]
            click.echo(f"{name:14} {score['mean']:8.1f}  ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main()
