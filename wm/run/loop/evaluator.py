"""The evaluator's part of a round: real validation episodes, on variants too, and a clip."""

import json
import logging
from functools import partial

from wm import files
from wm.config import Config, EnvConfig, LoopConfig
from wm.envs import Interface
from wm.pool import Pool, Shared
from wm.real.faults import breaches_of, faults_in
from wm.run.clip import Clip, film
from wm.run.findings import keep_first
from wm.run.job import Job, Outcome
from wm.run.loop.rounds import Round, Summary, run_once
from wm.run.stage import StageFolder
from wm.run.stages.selection import validate
from wm.run.workers import environment
from wm.seeds import Purpose, seed, seeds

log = logging.getLogger(__name__)

CLIP = "clip.gif"
CLIP_STEPS = 300


def variants_of(config: Config) -> dict[str, EnvConfig]:
    env, variants = config.env, config.loop.variants
    names = (", ".join(f"{key}={json.dumps(x)}" for key, x in each.items()) for each in variants)
    return {n: env.changed(kwargs=env.kwargs | x) for n, x in zip(names, variants, strict=True)}


def validation_steps(settings: LoopConfig, interface: Interface) -> int:
    """The most in one episode."""
    return min(interface.time_limit, settings.validation_steps or interface.time_limit)


def filmed(settings: LoopConfig, number: int) -> bool:
    return bool(number and settings.clip_every and number % settings.clip_every == 0)


class Evaluator:
    """Every snapshot meets the same seeds, so that their scores compare.

    A seed that has met a fault is replaced, as it would likely meet it in every round.
    """

    def __init__(self, job: Job, pool: Pool) -> None:
        config, variants = job.config, variants_of(job.config)
        self._pool, self._env, self._names = pool, job.env, list(variants)
        self._variants = [environment(v, f"variant {name}") for name, v in variants.items()]
        self._seeds = seeds(config.seed, Purpose.SELECT, count=config.loop.validation_episodes + 1)

    def score(self, round: Round, policy: Shared | None) -> Summary:
        """A round that is already scored needs no policy."""
        summary = run_once(round.piece("validation"), partial(self._score, round, policy))
        root = round.loop_job.config.seed
        for place in summary.get("failed_places", ()):
            self._seeds[place] = seed(root, Purpose.SELECT, round.number, place)
        return summary

    def _score(self, round: Round, policy: Shared | None, stage: StageFolder) -> Outcome:
        assert policy
        job = round.job(pool=self._pool)
        held_out = self._seeds[:-1] if round.validated else []
        parameters = round.snapshot().parameters
        entrants = [(env, parameters) for env in (self._env, *self._variants)]
        most_steps = validation_steps(job.config.loop, job.rules().interface)
        (own, *others), scores = validate(job, stage, policy, entrants, held_out, most_steps)
        if not own["real"]["episodes"]:  # Faults have cut them all, which says nothing of it.
            own["returns"] = []
        if failed := {n % len(held_out) for n, score in enumerate(scores) if score.get("failed")}:
            own["failed_places"] = sorted(failed)
        steps = sum(score["steps"] for score in scores)
        outputs = []
        if filmed(job.config.loop, round.number) and (clip := self._film(job, round, policy)):
            steps += clip.steps
            if clip.data:
                files.write_bytes(stage / CLIP, clip.data)
                outputs.append(CLIP)
        variants = {name: row["real"] for name, row in zip(self._names, others, strict=True)}
        findings = keep_first({}, scores[: len(held_out)])
        own |= faults_in(scores) | breaches_of(scores) | {"cut_after": most_steps}
        return outputs, own | {"variants": variants, "real_steps": steps, "findings": findings}

    def _film(self, job: Job, round: Round, policy: Shared) -> Clip | None:
        clip = film(job, policy, CLIP_STEPS, self._seeds[-1], ".gif")
        if clip and clip.failure:
            log.warning("No clip of round %d: %s", round.number, clip.failure)
        if not clip and round.number == job.config.loop.clip_every != LoopConfig().clip_every:
            log.warning("loop.clip_every: no effect without frames or images")
        return clip
