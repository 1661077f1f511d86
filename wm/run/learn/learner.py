"""The agent as the loop's learner: stored episodes in, a snapshot out."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from wm.agent.agent import Agent, new_agent
from wm.agent.encoders import compresses, encoder_shape
from wm.agent.fitness import Candidates, Dreamer, score_here
from wm.agent.replay import Played, Replay
from wm.compute.devices import repeatable_gradients, using_threads
from wm.compute.replaying import forget_graphs
from wm.compute.threads import threads_as_lanes
from wm.data.episodes import Episode
from wm.data.table import Table
from wm.models import frozen
from wm.plant.caution import CautiousAgent
from wm.pool import Shared
from wm.real.intervals import describe
from wm.real.policy import Snapshot
from wm.run.history import BACKED_GAIN, round_folder
from wm.run.job import Job, Outcome
from wm.run.learn.final_test import reserved_steps, steps_of_tests
from wm.run.learn.keys import recipe_of, thins_out
from wm.run.learn.plant import baseline_in
from wm.run.learn.snapshots import agent_of
from wm.run.loop import run_loop
from wm.run.loop.rounds import DISPOSABLE, Round, stored_rounds
from wm.run.objectives import compared_decisions
from wm.run.snapshots import write_snapshot
from wm.run.stage import StageFolder
from wm.seeds import Purpose, generator

log = logging.getLogger(__name__)

_LARGEST_TABLE = 2**30
"""In bytes. Each is an open file, and is freed only once all its episodes are dropped."""


def run_agent(job: Job, stage: StageFolder) -> Outcome:
    """The loop's stage. The steps of earlier tests are gone from the budget too."""
    reserved = reserved_steps(job.config, job.store.interface) + steps_of_tests(job.run)
    try:
        return run_loop(job, stage, AgentLearner(job), reserved)
    finally:
        forget_graphs()


def _as_it_is(dreamer: Dreamer) -> Dreamer:
    return dreamer


class AgentLearner:
    """A snapshot holds all that the next round needs of the agent, so a resumed run is the same."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._recipe = recipe_of(job.config)
        self._replay = Replay(self._recipe.mirror)
        self._store = job.store
        self._rounds: list[int] = []
        self._played: dict[str, Played] = {}
        self._table: Table | None = None
        self._resident: dict[int, Agent] = {}
        """The agent of the latest round, by its number. It stays on its device."""

    def first(self, round: Round, stage: StageFolder) -> Outcome:
        return self._round(round, None, stage)

    def learn(
        self, round: Round, previous: Round, check: Callable[[], None], stage: StageFolder
    ) -> Outcome:
        return self._round(round, previous, stage)

    # One thread an operation, since more would reorder sums, and wait badly on a busy machine.
    @using_threads(1)
    @threadpool_limits.wrap(limits=1, user_api="blas")
    @repeatable_gradients()
    def _round(self, round: Round, previous: Round | None, stage: StageFolder) -> Outcome:
        began = time.perf_counter()
        job, recipe, replay = self._job, self._recipe, self._replay
        rng = generator(job.config.seed, Purpose.AGENT, round.number)
        self._fill_replay(round.number)
        agent = self._resident.pop(round.number - 1, None)
        agent = agent or self._agent(previous.snapshot() if previous else None, rng)
        if isinstance(agent, CautiousAgent):  # The last round's might carry a state over.
            agent.baseline = baseline_in(job.config, job.store.interface, job.baseline)
        fresh = agent.fresh
        updates = recipe.model_first_updates if fresh else recipe.model_updates
        decisions = compared_decisions(job) if round.validated else 0
        with threads_as_lanes(job.pool.size > 1 and job.device.type == "cpu") as lanes:
            figures = agent.improve(replay, rng, self._score, lanes, decisions)
        write_snapshot(stage / round.snapshot_name, agent.snapshot())
        self._resident = {round.number: agent}
        speed = (updates + recipe.critic_updates) / (time.perf_counter() - began)
        summary = {
            "snapshot": round.snapshot_name,
            DISPOSABLE: thins_out(job.config),
            "fresh": fresh,
            "generations": figures.evolution.generations,
            "fitness": describe(figures.evolution.last_fitness),
            "rescored": describe(figures.evolution.first_fitness),
            "dream": describe(figures.dreamt),
            "losses": figures.held_out,
            "scalars": figures.scalars | _baselines(figures.held_out),
            "updates_per_second": speed,
            "dream_steps_per_second": figures.evolution.dream_steps_per_second,
        }
        summary |= {key: x for key, x in figures.scalars.items() if key == BACKED_GAIN}
        return [round.snapshot_name], summary | {"real_steps": 0, "findings": {}}

    def _agent(self, before: Snapshot | None, rng: np.random.Generator) -> Agent:
        """It begins afresh after a snapshot of format 1 that lacks what it needs."""
        job, recipe, interface = self._job, self._recipe, self._job.store.interface
        fits = before and before.encoder.shape == encoder_shape(interface, recipe)
        validators = None
        if before and fits and (before.validators or not job.config.cautious):
            agent = agent_of(before, recipe, job.device, job.plant)
            validators = frozen(before.validators) if before.validators else None
        else:
            agent = new_agent(interface, recipe, self._replay, rng, job.device, job.plant)
            _tell_of(agent)
        return CautiousAgent(**vars(agent), validators=validators) if job.config.cautious else agent

    def _fill_replay(self, newest: int) -> None:
        """Only the episodes that are new since the last round are read."""
        run, wanted = self._job.run, stored_rounds(self._job.config, newest)
        if wanted[: len(self._rounds)] != self._rounds:
            self._store, self._rounds = self._job.store, []
        added = [(n, round_folder(run, n) / "collect") for n in wanted[len(self._rounds) :]]
        self._store = store = self._store.joined(added)
        self._rounds = wanted
        held_out = {entry.file for entry in store.split(self._recipe.held_out_share)[1]}
        new = [entry for entry in store.entries if entry.file not in self._played]
        for entry in new:
            episode, born = self._kept(store.read(entry)), store.rounds[entry.file]
            self._played[entry.file] = Played(episode, born, entry.file in held_out)
        self._played = {entry.file: self._played[entry.file] for entry in store.entries}
        self._replay.played = list(self._played.values())
        self._replay.round = newest
        config = self._job.config
        steps = config.collect.steps + newest * config.loop.round_steps
        self._replay.decisions = steps // store.interface.action_repeat

    def _kept(self, episode: Episode) -> Episode:
        """Frames are too many for the memory, and go to a file."""
        if not compresses(self._store.interface, self._recipe):
            return episode
        if not self._table or self._table.bytes > _LARGEST_TABLE:
            self._table = Table(self._job.run.path)
        return replace(episode, observations=self._table.add(episode.observations))

    def _score(self, dreamer: Dreamer, tasks: list[Candidates]) -> list[torch.Tensor]:
        """On the workers, where they and the tasks are several. The sums are the same."""
        pool = self._job.pool
        if pool.size == 1 or len(tasks) == 1 or dreamer.model.device.type != "cpu":
            return score_here(dreamer, tasks)
        shared = Shared("dream", _as_it_is, dreamer)
        return list(pool.map(Dreamer.score, [(shared, task) for task in tasks]))


def _baselines(held_out: dict[str, float]) -> dict[str, float]:
    return {f"validation_{k}": x for k, x in held_out.items() if k.endswith("_baseline")}


def _tell_of(agent: Agent) -> None:
    encoder = agent.encoder.shape
    how = "learned from the pictures" if encoder.learns else "standardising"
    log.info("encoder: %s, to %d number(s)", how, encoder.latents)
