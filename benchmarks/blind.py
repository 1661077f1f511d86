"""What policies that see nothing score on a run's test seeds: constant and held-random actions."""

from contextlib import chdir, closing
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import click
import numpy as np

from wm.config.schema import CollectConfig
from wm.envs import seeded_env
from wm.envs.explore import explorer
from wm.gui.observer import GuiObserver
from wm.real.evaluate import score
from wm.real.intervals import describe
from wm.real.play import Rules
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.seeds import Purpose, seeds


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
    config, interface = run.config(), read_snapshot(run.path).interface
    held_out = seeds(config.seed, Purpose.TEST, count=config.evaluation.count)
    with TemporaryDirectory() as scratch, chdir(scratch), closing(seeded_env(config.env)) as env:
        policies = {f"always {n}": Constant(n) for n in range(interface.action.categories[0])}
        for hold in (2, 6, 16):
            settings = CollectConfig(policy="held", hold=hold)
            policies[f"held up to {hold}"] = explorer(settings, interface.action, env)
        for name, policy in policies.items():
            rules = Rules(interface, GuiObserver)
            real = describe(score(env, rules, policy, seed, 0)["return"] for seed in held_out)
            low, high = real["ci95"]
            click.echo(f"{name:14} {real['mean']:8.1f}  ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main()
