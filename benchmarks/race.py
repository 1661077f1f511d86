"""Training time to a score on take-cover, on one core: `doom-full`'s prefill, then PPO.

Ours trains more briefly than the preset, as chosen on the seeds 100 to 102, and is tested once.
PPO is tested every 50,000 steps and stops at its first pass, so luck favours it. Each line is
printed as it comes. Needs `pip install stable-baselines3`.
"""

import json
from tempfile import TemporaryDirectory

import click
import torch
from options import QUIET, training_seconds
from ppo import rows

import wm

BRIEF = {"collect.steps": 50_000, "vae.batches": 1500, "rnn.batches": 1800}
BRIEF |= {"rnn.forecast_batches": 400, "controller.max_generations": 2}
BRIEF |= {"logging.report": False, "device": "cpu"}


@click.command(help=__doc__)
@click.option("--seed", default=0)
@click.option("--score", default=900)
@click.option("--episodes", default=100)
@click.option("--most", default=1_000_000, help="PPO's steps.")
def main(seed: int, score: int, episodes: int, most: int) -> None:
    torch.set_num_threads(1)
    overrides = QUIET | BRIEF | {"seed": seed, "evaluation.episodes": episodes}
    with TemporaryDirectory() as folder:
        results = wm.train("doom-full", folder, overrides=overrides, debug=True)
    seconds = training_seconds(results)
    ours = {"real_steps": results["real_steps"], "seconds": seconds, "real": results["real"]}
    click.echo(json.dumps({"method": "wm", "passed": ours["real"]["mean"] >= score} | ours))
    for row in rows(seed, range(50_000, most + 1, 50_000), episodes, "cpu"):
        passed, share = row["real"]["mean"] >= score, seconds / row["seconds"]
        click.echo(json.dumps({"method": "PPO", "passed": passed, "our_share": share} | row))
        if passed:
            break


if __name__ == "__main__":
    main()
