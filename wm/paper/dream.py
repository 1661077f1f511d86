"""Step 4: score many controllers in many dreams, as one batch. Evolution spends its time here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wm.compute.compiler import Compiled, cpp_compiler
from wm.compute.devices import full_precision, mixed_precision, upload
from wm.compute.graphs import Graphed, has_graphs
from wm.config import ControllerConfig
from wm.models import (
    Controllers,
    ControllerShape,
    Decision,
    Features,
    MdnRnn,
    Model,
    Noise,
    RnnShape,
    State,
)
from wm.paper.interfaces import Dynamics, Step
from wm.paper.starts import DreamNoise, Starts, as_noise
from wm.pool import Pool, Shared, beat, extended_timeout

DreamPolicy = Callable[[State, Tensor], Decision]
"""From a state and `Noise.uniform`."""

_MOST_STEPS_IN_A_GRAPH, _MOST_NOISE_IN_A_GRAPH = 1000, 2**26
_STRETCH = 5
"""Steps that are compiled as one function. More would spare calls, and take longer to compile."""
_WORTH_BFLOAT16 = 2**22
"""Multiplications in one step of a batch."""
_WORTH_COMPILING = 20_000_000
"""Dreamt steps in an evolution. Each worker compiles for about as long as half of them save."""
_WIDEST_COMPILED = 64
"""A wider LSTM spends its time in products, which compiling makes no faster."""


def worth_compiling(shape: RnnShape, settings: ControllerConfig, device: str) -> bool:
    """For an evolution. No timing decides, so results repeat."""
    dreams = settings.max_generations * settings.population_size * settings.number_of_samples
    long = dreams * settings.time_limit >= _WORTH_COMPILING
    gains = type(shape) is RnnShape and shape.hidden <= _WIDEST_COMPILED
    return long and gains and device == "cpu" and bool(cpp_compiler())


def dream(
    dynamics: Dynamics, policy: DreamPolicy, start: State, noise: Iterable[Noise]
) -> Iterator[Step]:
    """The dream loop. A caller who has seen what really followed may replace a step's `z`."""
    state = start
    for each in noise:
        step = dynamics.step(state, policy(state, each.uniform), each)
        yield step
        state = step.state


@dataclass
class RnnDynamics:
    """The model's own step. No choice breaks the action mask that it dreams as part of `z`."""

    rnn: Model
    temperature: float

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        actions = decision.legal(self.rnn.shape.action, state.z).actions
        imagined = self.rnn.imagine(state, actions, noise, self.temperature)
        return Step(imagined.state, imagined.reward, imagined.survival)


class _Progress(NamedTuple):
    """Of dreams `[P, R]`."""

    state: State
    total: Tensor
    alive: Tensor
    """The chance of having come so far."""


@dataclass
class Dreamer:
    """What a worker holds to score controllers."""

    rnn: MdnRnn
    dynamics: Dynamics
    features: Features
    controller: ControllerShape
    starts: Starts
    settings: ControllerConfig
    compiled: bool = False
    """Whether populations dream through `torch.compile`."""
    _graphs: dict[Any, Graphed] = field(default_factory=dict, init=False)

    def tensor(self, array: np.ndarray) -> Tensor:
        """In float32 before it leaves the CPU: MPS has no float64."""
        return upload(torch.tensor(array, dtype=torch.float32), self.rnn.device)

    def policy(self, parameters: np.ndarray, grid: tuple[int, int]) -> DreamPolicy:
        return self._policy_of(self.tensor(parameters).expand(grid[0], -1))

    def _policy_of(self, weights: Tensor) -> DreamPolicy:
        controllers = Controllers(self.controller, weights)

        def policy(state: State, uniform: Tensor) -> Decision:
            with full_precision(state.z):  # Candidates may differ only in their later digits.
                return controllers(self.features(state), uniform)

        return policy

    def returns(
        self, policy: DreamPolicy, start: State, noise: Iterable[Noise], compiled: bool = False
    ) -> Tensor:
        """`[P, R]`: expected rewards, each weighted by the chance of having survived so far."""
        grid = start.z.shape[:2]
        # Dense, as the later states are: other strides would be compiled apart.
        state = State(*(part.contiguous() for part in (start.z, *start.memory)))
        progress = _Progress(state, start.z.new_zeros(grid), start.z.new_ones(grid))
        steps = islice(noise, self.settings.time_limit)
        with self._precision(grid.numel()):
            while stretch := list(islice(steps, _STRETCH)):
                if compiled and len(stretch) == _STRETCH:
                    with extended_timeout():
                        progress = _compiled_advance(self, policy, progress, stretch)
                else:
                    progress = self._advance(policy, progress, stretch)
                beat()
        return progress.total

    def _advance(self, policy: DreamPolicy, progress: _Progress, noise: list[Noise]) -> _Progress:
        state, total, alive = progress
        for step in dream(self.dynamics, policy, state, noise):
            state = step.state
            total = total.addcmul(alive, step.reward)
            alive = alive * step.survival
            if self.settings.stop_when_total_reward_exceeded:
                alive = alive * (total < 1)
        return _Progress(state, total, alive)

    def _precision(self, dreams: int) -> AbstractContextManager[object]:
        """bfloat16 for the model's products, if they are large enough to repay the conversions."""
        products = dreams * sum(weights.numel() for weights in self.rnn.parameters())
        pays = self.rnn.device.type == "cpu" and products >= _WORTH_BFLOAT16
        return mixed_precision(self.rnn.device) if pays else nullcontext()

    def seeded(self, policy: DreamPolicy, candidates: int, seeds: Sequence[int]) -> Tensor:
        """The same, with a dream for each seed."""
        noise = DreamNoise(self.rnn.shape, seeds, self.rnn.device)
        return self.returns(policy, noise.start(self.starts, candidates), noise)

    def scores(self, weights: Tensor, start: State, blocks: Iterable[Tensor]) -> Tensor:
        """The same from tensors alone, which lets a GPU replay whole dreams as one graph.

        `blocks` are uniform numbers for `as_noise`.
        """
        grid, steps, parts = start.z.shape[:2], self.settings.time_limit, (start.z, *start.memory)
        noise = steps * grid[1] * sum(self.rnn.shape.noise_sizes)
        fits = steps <= _MOST_STEPS_IN_A_GRAPH and noise <= _MOST_NOISE_IN_A_GRAPH
        if not (fits and has_graphs(start.z.device)):
            return self._scores(weights, parts, blocks)
        if grid not in self._graphs:  # It holds a copy of this dreamer, so that no cycle forms.
            self._graphs[grid] = Graphed(replace(self)._scores, start.z.device)
        beat()
        return self._graphs[grid](weights, parts, list(blocks))

    def _scores(
        self, weights: Tensor, start: tuple[Tensor, ...], blocks: Iterable[Tensor]
    ) -> Tensor:
        noise = (step for block in blocks for step in as_noise(block, self.rnn.shape))
        compiled = self.compiled and len(weights) > 1  # A lone candidate is only being re-scored.
        return self.returns(self._policy_of(weights), State(*start), noise, compiled)

    @torch.inference_mode()
    def __call__(self, parameters: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        """`[P, D]` to returns `[P, R]`. Broken weights get NaN, though they may choose actions."""
        noise = DreamNoise(self.rnn.shape, seeds, self.rnn.device)
        chance = (noise.start(self.starts, len(parameters)), noise.blocks(self.settings.time_limit))
        returns = self.scores(self.tensor(parameters), *chance).cpu().numpy().astype(np.float64)
        return np.where(np.isfinite(parameters).all(1, keepdims=True), returns, np.nan)


_compiled_advance = Compiled(Dreamer._advance)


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
