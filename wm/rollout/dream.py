"""Score many controllers in many dreams as one batch. Evolution spends its time here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wm.models.controller import Controllers, ControllerShape
from wm.models.devices import spread, upload
from wm.models.lookahead import advantages
from wm.models.rnn import MdnRnn, RnnShape
from wm.models.weights import Weights, frozen_rnn
from wm.pool import beat, seat
from wm.rollout.kernels import Buffers, kernels

_NOISE_BLOCK = 20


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

    It computes what `MdnRnn.forward` and `Mixture.sample` do, arranged for speed. Features are
    rows and dreams are columns, so each elementwise operation runs over contiguous memory. Biases,
    scales and the temperature are folded into three matrices that read slices of one buffer.
    Rewards are expected rewards, weighted by the chance of having survived so far.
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
        self._input = torch.cat([rnn.input.bias[:, None], rnn.input.weight], 1)
        self._gates = _gate_matrix(rnn)
        self._head = _head_matrix(rnn, rules.temperature)
        self._noise_scale = rnn.step_scale * math.sqrt(rules.temperature)
        self._tables = rnn.pointer.tables() if rnn.pointer else None

    def __call__(self, parameters: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        return self.returns(parameters, seeds).cpu().numpy().astype(np.float64)

    @torch.inference_mode()
    def returns(self, parameters: np.ndarray, seeds: Sequence[int]) -> Tensor:
        rnn, shape, device = self.rnn, self.rnn.shape, self.device
        grid = (len(parameters), len(seeds))

        def population(vectors: np.ndarray) -> Controllers:
            weights = torch.tensor(vectors, device=device).float()
            return Controllers(self.controller, weights.expand(len(parameters), -1))

        def rows(count: int, value: float = 0) -> Tensor:
            return torch.full((count, math.prod(grid)), value, dtype=torch.float32, device=device)

        def by_dream(block: Tensor) -> Tensor:
            """A view `[P, R, rows]`."""
            return block.unflatten(1, grid).permute(1, 2, 0)

        sizes = [1, shape.action.features, shape.latents, shape.hidden, 1, shape.inputs]
        edges = np.cumsum(sizes).tolist()
        buffer = rows(edges[-1], 1)
        _, action, z, h, _, layer = buffer.split(sizes)
        for_input, for_controller = buffer[: edges[2]], buffer[edges[1] : edges[3]]
        for_head, for_gates = buffer[edges[2] : edges[4]], buffer[edges[2] :]
        rest, gates, head = rows(shape.rest), rows(4 * shape.hidden), rows(sum(shape.heads))
        c, counts = rest[: shape.hidden], by_dream(rest[shape.hidden :])
        seen, chosen = by_dream(for_controller), by_dream(action)
        running, reward, go_on = head[-3:].chunk(3)
        alive, total = rows(1, 1), rows(1)
        kind = kernels(device, self.rules.steps * math.prod(grid))
        work = kind(rnn, Buffers(self._noise_scale, gates, c, h, head, z.unflatten(1, grid)))
        fill_layer = work.multiplier(self._input, for_input, layer)
        fill_gates = work.multiplier(self._gates, for_gates, gates)
        fill_head = work.multiplier(self._head, for_head, head)

        controllers, handover = population(parameters), self.rules.handover
        heirs = {handover[0]: population(handover[1])} if handover else {}
        chance = Chance(shape, seeds)
        for target, start in zip((z, h, rest), chance.begin(self.starts), strict=True):
            by_dream(target).copy_(torch.tensor(start, device=device))
        c.mul_(-2)
        for step, noise in zip(range(self.rules.steps), chance.steps(device), strict=False):
            if step in heirs:
                controllers = heirs[step]
            gumbel, normal, uniform = noise
            maps = (
                rnn.pointer.maps(seen, counts, self._tables)
                if rnn.pointer and self._tables
                else None
            )
            if rnn.forecaster:
                seen = advantages(rnn, z.T, (h.T, c.T / -2)).unflatten(0, grid)
            outputs = controllers.outputs(seen, maps)
            actions = controllers.actions(outputs, uniform.T)
            chosen.copy_(rnn.action_features(actions))

            fill_layer()
            torch.nn.functional.silu(layer, inplace=True)
            fill_gates()
            work.remember()
            fill_head()

            reward.lerp_(running, go_on.sigmoid_())
            if rnn.pointer and maps is not None:
                cells = shape.action.cell(actions)
                reward *= _paid_share(maps, outputs, cells, self.rules.trust).flatten()
                counts += rnn.pointer.places(seen[..., : shape.latents], cells)
            total.addcmul_(alive, reward)
            alive.mul_(go_on)
            if self.rules.stop_at_one:
                alive.mul_(total < 1)
            work.draw(gumbel, normal)
            beat()
        return total.view(grid)


def _paid_share(maps: Tensor, logits: Tensor, cells: Tensor, trust: float | None) -> Tensor:
    """`[P, R]`: the chance that pointing at `cells` pays, cut where the data cannot back it."""

    def at_cells(values: Tensor) -> Tensor:
        return values.gather(-1, cells.unsqueeze(-1)).squeeze(-1)

    share = at_cells(maps[:, :, 0])
    if trust:
        excess = at_cells(logits.log_softmax(-1)) - at_cells(maps[:, :, -1]) - math.log(trust)
        share = share - excess.clamp(min=0)
    return share.exp()


def _gate_matrix(rnn: MdnRnn) -> Tensor:
    """Reads `[h, 1, input]`. The cell's rows are doubled: tanh(x) = 2 sigmoid(2x) - 1."""
    lstm = dict(rnn.lstm.named_parameters())
    bias = lstm["bias_ih_l0"] + lstm["bias_hh_l0"]
    matrix = torch.cat([lstm["weight_hh_l0"], bias[:, None], lstm["weight_ih_l0"]], 1)
    matrix.chunk(4)[2].mul_(2)
    return matrix


def _head_matrix(rnn: MdnRnn, temperature: float) -> Tensor:
    """Reads `[h, 1]`. The last row is the logit of going on."""
    matrix = torch.cat([rnn.head.weight, rnn.head.bias[:, None]], 1)
    logits, step, _, reward, end = matrix.split(rnn.shape.heads)
    logits /= temperature
    step *= rnn.step_scale.repeat(rnn.shape.gaussians)[:, None]
    reward *= rnn.reward_scale[:, None]
    reward[:, -1] += rnn.reward_mean
    end[0, -1] += rnn.hazard_logit
    end.neg_()
    return matrix
