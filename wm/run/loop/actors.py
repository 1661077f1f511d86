"""The actors' part of a round: one controller plays several environments as a batch, with noise."""

import itertools
from contextlib import ExitStack, closing
from functools import partial

from wm.config import Config, EnvConfig
from wm.envs import Policy, explorer, seeded_env
from wm.envs.objects import for_workers
from wm.models.actions import action_shape
from wm.pool import Pool, Shared
from wm.real.collect import Collected, Shard, play_shard
from wm.real.noise import Exploration, NoisyPolicy
from wm.real.play import Rules, play
from wm.run.learn.keys import recipe_of
from wm.run.loop.rounds import Round, Summary, run_once
from wm.run.stages.collect import collect_with


class Environments:
    def __init__(self, settings: EnvConfig, count: int) -> None:
        with ExitStack() as stack:
            self.all = [stack.enter_context(closing(seeded_env(settings))) for _ in range(count)]
            self.close = stack.pop_all().close


def exploration_of(config: Config) -> Exploration:
    if config.method != "agent":
        return Exploration(config.loop.exploration)
    if config.plant.guarded:
        return Exploration(config.plant.exploration)
    recipe = recipe_of(config)
    return Exploration(recipe.exploration, recipe.exploration_skew, True, recipe.boredom)


def act_shard(
    rules: Rules, environments: Environments, policy: Policy, config: Config, shard: Shard
) -> list[Collected]:
    """All episodes of a shard, in no more environments than can each reach the time limit.

    A lone environment hands its episodes in as they come.
    """
    envs = environments.all[: max(1, shard.left // rules.interface.time_limit)]
    own = config.loop.correlation
    settings = config.collect if own is None else config.collect.changed(correlation=own)
    explorers = [explorer(settings, rules.interface.action, env) for env in envs]
    noisy = NoisyPolicy(policy, explorers, exploration_of(config), action_shape(rules.interface))
    if config.loop.environments == 1:
        return play_shard(rules, envs[0], noisy, shard)
    episodes = play(envs, rules, noisy, map(shard.seed, itertools.count()), shard.left)
    return [Collected(played) for played in episodes]


def _import_this_module() -> None:
    """As a task: its worker has loaded torch by the time that the first round is learned."""


class Actors:
    def __init__(self, config: Config, pool: Pool) -> None:
        self._pool, self._count = pool, config.loop.environments
        slot = "env" if config.env.single_instance else "actor"
        self._environments = Shared(slot, Environments, for_workers(config.env), self._count)
        if not config.offline:
            pool.submit(_import_this_module)

    def collect(self, round: Round, policy: Shared | None) -> Summary:
        """A round that is already collected needs no policy."""
        job = round.job(pool=self._pool)
        if job.config.offline:
            return {"real_steps": 0, "findings": {}}
        task = (self._environments, policy, job.config)
        batch = self._count if self._count > 1 else 0
        work = partial(collect_with, job, task=act_shard, players=task, batch=batch)
        return run_once(round.piece("collect"), work)
