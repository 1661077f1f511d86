"""Score many controllers in many dreams as one batch. Evolution spends its time here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from wm.models.controller import Controllers, ControllerShape
from wm.models.devices import spread, upload
from wm.models.lookahead import advantages
from wm.models.rnn import RnnShape
from wm.models.weights import Weights, frozen_rnn
from wm.pool import beat, seat
from wm.rollout.kernels import Eager, Fused, kernels
from wm.rollout.kernels.layout import OUTCOMES, Buffers, Matrices

_NOISE_BLOCK = 20
_KEPT_SHAPES = 3
"""A generation has full batches, a last one, and its leaders. Each kind reuses its buffers."""


@dataclass(frozen=True)
class Starts:
    """States to dream from: a posterior `[N, Z]` and the RNN's state on reaching it."""

    mean: np.ndarray
    std: np.ndarray
    h: np.ndarray
    rest: np.ndarray


@dataclass(frozen=True)
class DreamRules:
    steps: int
    temperature: float
    stop_at_one: bool = False
    trust: float | None = None
    handover: tuple[int, np.ndarray] | None = None
    """After so many steps, the controller with these parameters plays on in every dream."""


class Chance:
    """All that is random in some dreams. A dream's share depends on its seed alone."""

    def __init__(self, shape: RnnShape, seeds: Sequence[int]) -> None:
        self._shape = shape
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def begin(self, starts: Starts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`z` and the RNN's state, with a row for each dream."""
        rows = [rng.integers(len(starts.mean)) for rng in self._generators]
        noise = [rng.standard_normal(self._shape.latents, np.float32) for rng in self._generators]
        z = starts.mean[rows] + starts.std[rows] * np.stack(noise)
        return z, starts.h[rows], starts.rest[rows]

    def steps(self, device: torch.device) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each step: Gumbel noise `[K, G, R]`, normal `[Z, R]` and uniform `[A, R]`."""
        shape = self._shape
        sizes = [shape.heads[0], shape.latents, shape.action.size]
        while True:
            drawn = [rng.random((_NOISE_BLOCK, sum(sizes)), np.float32) for rng in self._generators]
            block = upload(torch.from_numpy(np.stack(drawn, -1)), device).clamp_(min=2**-24)
            gumbel, normal, uniform = block.split(sizes, 1)
            gumbel = gumbel.log().neg_().log_().neg_().unflatten(1, (shape.gaussians, -1))
            normal = (2 * normal - 1).erfinv_().mul_(math.sqrt(2))
            yield from zip(gumbel, normal, uniform, strict=True)


class Dreamer:
    """The dream objective: `(parameters[P, D], seeds[R]) -> returns[P, R]`.

    It computes what `MdnRnn.forward` and `Mixture.sample` do, arranged for speed. Rewards are
    expected rewards, weighted by the chance of having survived so far.
    """

    def __init__(
        self,
        weights: Weights[RnnShape],
        controller: ControllerShape,
        starts: Starts,
        rules: DreamRules,
        device: str = "cpu",
    ) -> None:
        self.controller, self.starts, self.rules = controller, starts, rules
        devices = spread(device)
        self.device = devices[seat() % len(devices)]
        self.rnn = rnn = frozen_rnn(weights).to(self.device)
        self._matrices = Matrices(rnn, rules.temperature)
        self._tables = rnn.pointer.tables() if rnn.pointer else None
        self._work_for = lru_cache(_KEPT_SHAPES)(
            partial(_work, self._matrices, rnn.shape, rules.steps, self.device)
        )

    def __call__(self, parameters: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        return self.returns(parameters, seeds).cpu().numpy().astype(np.float64)

    @torch.inference_mode()
    def returns(self, parameters: np.ndarray, seeds: Sequence[int]) -> Tensor:
        rnn, shape, device = self.rnn, self.rnn.shape, self.device
        grid = (len(parameters), len(seeds))

        def population(vectors: np.ndarray) -> Controllers:
            weights = torch.tensor(vectors, device=device).float()
            return Controllers(self.controller, weights.expand(len(parameters), -1))

        work = self._work_for(grid)
        buffers = work.buffers
        by_dream, z, h, c = buffers.by_dream, buffers.z, buffers.h, buffers.c
        seen, chosen = buffers.seen(), by_dream(buffers.action)
        counts = by_dream(buffers.rest[shape.hidden :])
        running, reward, go_on = buffers.head[:OUTCOMES].chunk(OUTCOMES)
        alive, total = buffers.rows(1).fill_(1), buffers.rows(1).zero_()

        players, handover = {0: population(parameters)}, self.rules.handover
        if handover:
            players[handover[0]] = population(handover[1])
        chance = Chance(shape, seeds)
        for target, start in zip((z, h, buffers.rest), chance.begin(self.starts), strict=True):
            by_dream(target).copy_(torch.tensor(start, device=device))
        c.mul_(-2)
        for step, noise in zip(range(self.rules.steps), chance.steps(device), strict=False):
            if step in players:
                controllers = players[step]
                first_layer = None if rnn.forecaster else work.first_layer(controllers)
            gumbel, normal, uniform = noise
            maps = (
                rnn.pointer.maps(seen, counts, self._tables)
                if rnn.pointer and self._tables
                else None
            )
            if first_layer:
                outputs = controllers.after_first_layer(first_layer(), maps)
            else:
                forecasts = advantages(rnn, z.T, (h.T, c.T / -2))
                outputs = controllers.outputs(forecasts.unflatten(0, grid))
            actions = controllers.actions(outputs, uniform.T)
            chosen.copy_(rnn.action_features(actions))
            if rnn.pointer:
                cells = shape.action.cell(actions)
                counts += rnn.pointer.places(seen[..., : shape.latents], cells)

            work.advance(gumbel, normal)

            reward.lerp_(running, go_on.sigmoid_())
            if maps is not None:
                reward *= _paid_share(maps, outputs, cells, self.rules.trust).flatten()
            total.addcmul_(alive, reward)
            alive.mul_(go_on)
            if self.rules.stop_at_one:
                alive.mul_(total < 1)
            beat()
        return total.view(grid)


def _work(
    matrices: Matrices, shape: RnnShape, steps: int, device: torch.device, grid: tuple[int, int]
) -> Eager | Fused:
    return kernels(device, steps * math.prod(grid))(matrices, Buffers(shape, grid, device))


def _paid_share(maps: Tensor, logits: Tensor, cells: Tensor, trust: float | None) -> Tensor:
    """`[P, R]`: the chance that pointing at `cells` pays, cut where the data cannot back it."""

    def at_cells(values: Tensor) -> Tensor:
        return values.gather(-1, cells.unsqueeze(-1)).squeeze(-1)

    share = at_cells(maps[:, :, 0])
    if trust:
        excess = at_cells(logits.log_softmax(-1)) - at_cells(maps[:, :, -1]) - math.log(trust)
        share = share - excess.clamp(min=0)
    return share.exp()
