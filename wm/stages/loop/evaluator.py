"""The evaluator's part of a round: real validation episodes, on variants too, and a clip."""

import json
import logging
from functools import partial

from wm.config.schema import Config, EnvConfig, LoopConfig
from wm.pool import Pool, Shared
from wm.rollout.clip import film
from wm.rollout.real import Budget, shared_env
from wm.rollout.tasks import Trial, play_trial
from wm.run import files
from wm.run.stage import StageFolder
from wm.seeds import Purpose, seeds
from wm.stages.dreams import compared_decisions
from wm.stages.findings import findings_of
from wm.stages.job import Job, Outcome
from wm.stages.loop.rounds import Round, Summary, made
from wm.stages.scores import describe

log = logging.getLogger(__name__)

CLIP = "clip.gif"
CLIP_STEPS = 300


def variants_of(config: Config) -> dict[str, EnvConfig]:
    return {
        ", ".join(f"{key}={json.dumps(value)}" for key, value in kwargs.items()): config.changed(
            env={"kwargs": config.env.kwargs | kwargs}
        ).env
        for kwargs in config.loop.variants
    }


def filmed(settings: LoopConfig, number: int) -> bool:
    return bool(number and settings.clip_every and number % settings.clip_every == 0)


class Evaluator:
    """Every snapshot meets the same seeds, so that their scores compare."""

    def __init__(self, job: Job, pool: Pool) -> None:
        config, variants = job.config, variants_of(job.config)
        self._pool, self._env, self._names = pool, job.env, list(variants)
        self._variants = [shared_env(v, f"variant-{n}") for n, v in enumerate(variants.values())]
        self._seeds = seeds(config.seed, Purpose.SELECT, count=config.loop.validation_episodes + 1)

    def score(self, round: Round, policy: Shared) -> Summary:
        return made(round.piece("validation"), partial(self._score, round, policy))

    def _score(self, round: Round, policy: Shared, stage: StageFolder) -> Outcome:
        job, (*held_out, for_clip) = round.job(pool=self._pool), self._seeds
        interface, parameters = job.store.interface, round.snapshot().parameters
        horizon = compared_decisions(job, interface) * interface.action_repeat
        trial = Trial(interface, Budget(interface.time_limit), horizon)
        tasks = [
            (env, trial, policy, parameters, seed)
            for env in (self._env, *self._variants)
            for seed in held_out
        ]
        scores, count = job.map_resumably(stage, play_trial, tasks), len(held_out)
        outputs, steps = [], sum(score["steps"] for score in scores)
        if filmed(job.config.loop, round.number):
            task = (self._env, job.config.env, interface, policy, for_clip, ".gif", CLIP_STEPS)
            try:
                clip = self._pool.result(self._pool.submit(film, *task))
            except Exception as error:
                clip = None
                cause = f"{type(error).__name__}: {error}".strip().splitlines()[-1]
                log.warning("No clip of round %d: %s", round.number, cause)
            if clip:
                files.write_bytes(stage / CLIP, clip[0])
                outputs, steps = [CLIP], steps + clip[1]
        returns = [score["return"] for score in scores]
        return outputs, {
            "returns": returns[:count],
            "real": describe(returns[:count]),
            "real_same_horizon": describe(score["early"] for score in scores[:count]),
            "variants": {
                name: describe(returns[number * count : (number + 1) * count])
                for number, name in enumerate(self._names, 1)
            },
            "real_steps": steps,
            "findings": findings_of(scores[:count]),
        }
