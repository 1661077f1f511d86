"""Step 4: score many controllers in many dreams, as one batch. Evolution spends its time here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wm.compute.devices import upload
from wm.compute.graphs import Graphed, has_graphs
from wm.config import ControllerConfig
from wm.paper.interfaces import Dynamics, Features, Noise, Population, State, Step
from wm.paper.starts import DreamNoise, Starts, as_noise, noise_sizes
from wm.models import Controllers, ControllerShape, Decision, MdnRnn, Memory, Prediction
from wm.pool import Pool, Shared, beat

DreamPolicy = Callable[[State, Tensor], Decision]
"""From a state and `Noise.uniform`."""
PolicyOf = Callable[["Dreamer", Any, tuple[int, int]], DreamPolicy]
"""From a population's weights as nested tensors, for a batch of P candidates in R dreams."""

_MOST_STEPS_IN_A_GRAPH, _MOST_NOISE_IN_A_GRAPH = 1000, 2**26


def dream(
    dynamics: Dynamics, policy: DreamPolicy, start: State, noise: Iterable[Noise]
) -> Iterator[Step]:
    """The one dream loop. A caller who has seen what really followed may replace a step's `z`."""
    state = dynamics.start(start)
    for each in noise:
        step = dynamics.step(state, policy(state, each.uniform), each)
        yield step
        state = step.state


@dataclass
class RnnDynamics(Dynamics):
    """The model's own forward pass. Every faster Dynamics must equal it."""

    rnn: MdnRnn
    temperature: float

    def predict(self, state: State, actions: Tensor, noise: Noise) -> tuple[State, Prediction]:
        rnn, grid = self.rnn, actions.shape[:2]
        memory = Memory(*(x.flatten(0, 1) for x in (state.h, state.cell, state.extra)))
        predicted = rnn(state.z.flatten(0, 1)[:, None], actions.flatten(0, 1)[:, None], memory)
        gumbel = noise.gumbel.permute(2, 0, 1).repeat(grid[0], 1, 1)[:, None]
        normal = noise.normal.T.repeat(grid[0], 1)[:, None]
        z = predicted.next_latent.at(self.temperature).sample(gumbel, normal)[:, 0]
        parts = (z.clamp(rnn.low, rnn.high), *predicted.memory)
        return State(*(x.unflatten(0, grid) for x in parts)), predicted

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        after, predicted = self.predict(state, decision.actions, noise)
        grid = after.z.shape[:2]
        return Step(after, predicted.reward.view(grid), (-predicted.end_logit).sigmoid().view(grid))


@dataclass
class Dreamer:
    """What a worker holds to score controllers."""

    rnn: MdnRnn
    dynamics_for: Callable[[tuple[int, int]], Dynamics]
    """For a batch of P candidates in R dreams."""
    features: Features
    controller: ControllerShape
    starts: Starts
    settings: ControllerConfig
    _graphs: dict[Any, Graphed] = field(default_factory=dict, init=False)

    def tensor(self, array: np.ndarray) -> Tensor:
        """In float32 before it leaves the CPU: MPS has no float64."""
        return upload(torch.tensor(array, dtype=torch.float32), self.rnn.keep.device)

    def policy(self, parameters: np.ndarray, grid: tuple[int, int]) -> DreamPolicy:
        return self._policy_of(self.tensor(parameters).expand(grid[0], -1), grid)

    def _policy_of(self, weights: Tensor, grid: tuple[int, int]) -> DreamPolicy:
        controllers = Controllers(self.controller, weights)
        return lambda state, uniform: controllers(self.features(state), uniform)

    def returns(self, policy: DreamPolicy, start: State, noise: Iterable[Noise]) -> Tensor:
        """`[P, R]`: expected rewards, each weighted by the chance of having survived so far."""
        candidates, dreams, _ = start.z.shape
        dynamics, state = self.dynamics_for((candidates, dreams)), start
        total, alive = start.z.new_zeros(candidates, dreams), start.z.new_ones(candidates, dreams)
        steps = islice(noise, self.settings.time_limit)
        for state, reward, survival in dream(dynamics, policy, start, steps):  # noqa: B007
            total.addcmul_(alive, reward)
            alive.mul_(survival)
            if self.settings.stop_when_total_reward_exceeded:
                alive.mul_(total < 1)
            beat()
        remaining = dynamics.remaining(state)
        return total if remaining is None else total.addcmul_(alive, remaining)

    def seeded(self, policy: DreamPolicy, candidates: int, seeds: Sequence[int]) -> Tensor:
        """The same, with a dream for each seed."""
        noise = DreamNoise(self.rnn.shape, seeds, self.rnn.keep.device)
        return self.returns(policy, noise.start(self.starts, candidates), noise)

    def scores(
        self, policy_of: PolicyOf, weights: Any, start: State, blocks: Iterable[Tensor]
    ) -> Tensor:
        """The same from tensors alone, which lets a GPU replay whole dreams as one graph.

        `blocks` are uniform numbers for `as_noise`.
        """
        (candidates, dreams, _), steps = start.z.shape, self.settings.time_limit
        grid, parts = (candidates, dreams), (start.z, start.h, start.cell, start.extra)
        noise = steps * dreams * sum(noise_sizes(self.rnn.shape))
        fits = steps <= _MOST_STEPS_IN_A_GRAPH and noise <= _MOST_NOISE_IN_A_GRAPH
        if not (fits and has_graphs(start.z.device)):
            return self._scores(policy_of, grid, weights, parts, blocks)
        if (policy_of, grid) not in self._graphs:
            dynamics = self.dynamics_for(grid)  # Its buffers must live as long as the graph.
            function = partial(replace(self, dynamics_for=lambda _: dynamics)._scores, policy_of)
            self._graphs[policy_of, grid] = Graphed(partial(function, grid), start.z.device)
        beat()
        return self._graphs[policy_of, grid](weights, parts, list(blocks))

    def _scores(
        self,
        policy_of: PolicyOf,
        grid: tuple[int, int],
        weights: Any,
        start: tuple[Tensor, ...],
        blocks: Iterable[Tensor],
    ) -> Tensor:
        noise = (step for block in blocks for step in as_noise(block, self.rnn.shape))
        return self.returns(policy_of(self, weights, grid), State(*start), noise)

    @torch.inference_mode()
    def __call__(self, parameters: np.ndarray | Population, seeds: Sequence[int]) -> np.ndarray:
        """`[P, D]` to returns `[P, R]`. Broken weights get NaN, though they may choose actions."""
        if isinstance(parameters, Population):
            return parameters.dreamt(self, seeds)
        noise = DreamNoise(self.rnn.shape, seeds, self.rnn.keep.device)
        chance = (noise.start(self.starts, len(parameters)), noise.blocks(self.settings.time_limit))
        scores = self.scores(Dreamer._policy_of, self.tensor(parameters), *chance)
        returns = scores.cpu().numpy().astype(np.float64)
        return np.where(np.isfinite(parameters).all(1, keepdims=True), returns, np.nan)


@dataclass
class DreamObjective:
    """Shares candidates out over the workers' `Dreamer`s. All meet the same starts and noise."""

    pool: Pool
    dreamer: Shared
    chunk: int
    """Candidates in a task."""
    steps: int
    chunk_of_few: int = 1
    spent: int = 0
    record: dict[str, Any] = field(default_factory=dict)

    def __call__(self, parameters: Any, seeds: list[int], few: bool = False) -> np.ndarray:
        chunk = self.chunk_of_few if few else self.chunk
        firsts = range(0, len(parameters), chunk)
        tasks = [(self.dreamer, parameters[first : first + chunk], seeds) for first in firsts]
        self.spent += len(parameters) * len(seeds) * self.steps
        return np.concatenate(list(self.pool.map(Dreamer.__call__, tasks)))
