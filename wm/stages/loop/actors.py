"""The actors' part of a round."""

from wm.config.schema import Config
from wm.pool import Pool, Shared
from wm.rollout.actor import Environments, Exploration, act_share
from wm.stages.collect import collect_with
from wm.stages.loop.rounds import Round, Summary, made


class Actors:
    def __init__(self, config: Config, pool: Pool) -> None:
        self._pool = pool
        self._environments = Shared("actor", Environments, config.env, config.loop.environments)

    def collect(self, round: Round, policy: Shared) -> Summary:
        job = round.job(pool=self._pool)
        config, interface = job.config, job.store.interface
        added = not (interface.action.categories or config.rnn.pointer_grid)
        noise = Exploration(config.collect, config.loop.exploration, added)
        common = (self._environments, interface, policy, noise)
        return made(
            round.piece("collect"),
            lambda stage: collect_with(job, stage, act_share, common, config.loop.environments),
        )
