"""The RNN and a batch of dreams, arranged for speed.

Features are rows and dreams are columns, so each elementwise operation runs over contiguous memory.
Biases, scales and the temperature are folded into three matrices that read slices of one buffer.
"""

import math
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from wm.method.interfaces import Dynamics, Noise, State, Step
from wm.models import Decision, MdnRnn, RnnShape

OUTCOMES = 3
"""The head's first rows: the reward if the episode goes on, that if not, the logit of going on."""


class Matrices:
    def __init__(self, rnn: MdnRnn, temperature: float) -> None:
        self.rnn = rnn
        self.input = torch.cat([rnn.input.bias[:, None], rnn.input.weight], 1)
        self.gates = _gate_matrix(rnn)
        self.head = head_matrix(rnn, temperature)
        self.keep, self.low, self.high = rnn.keep, rnn.low, rnn.high
        self.noise_scale = rnn.step_scale * math.sqrt(temperature)


class Buffers:
    """All are `[rows, P * R]`, for a `grid` of P candidates in R dreams."""

    def __init__(self, shape: RnnShape, grid: tuple[int, int], device: torch.device) -> None:
        self.shape, self.grid = shape, grid
        sizes = [1, shape.action.features, shape.latents, shape.hidden, 1, shape.inputs]
        _, at_z, at_h, _, at_layer, count = accumulate(sizes)
        shared = torch.ones(count, math.prod(grid), dtype=torch.float32, device=device)
        _, self.action, self.z, self.h, _, self.layer = shared.split(sizes)
        self.for_input, self.for_gates = shared[:at_h], shared[at_h:]
        self.for_head, self.for_controller = shared[at_h:at_layer], shared[at_z:at_layer]
        self.gates, self.head = self.rows(4 * shape.hidden), self.rows(sum(shape.heads))
        self.c = self.rows(shape.hidden)
        """-2 times the LSTM's cell, as tanh(c) = 1 - 2 sigmoid(-2 c)."""
        # These are views `[P, R, ...]`. The row of ones that carries a bias is left out.
        blocks = (self.z, self.h, self.rows(shape.extra), self.for_controller[:-1])
        self.views = dict(zip(("z", "h", "extra", "seen"), map(self.by_dream, blocks), strict=True))

    def rows(self, count: int) -> Tensor:
        """More of them, not yet filled."""
        return self.z.new_empty(count, self.z.shape[1])

    def by_dream(self, block: Tensor) -> Tensor:
        """A view `[P, R, rows]`."""
        return block.unflatten(1, self.grid).permute(1, 2, 0)


class _BufferState(State):
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        vars(self).update(buffers.views)

    @cached_property
    def cell(self) -> Tensor:  # type: ignore[override]
        return self._buffers.by_dream(self._buffers.c) / -2


class Kernels(Dynamics):
    """The RNN's step, in place in one set of buffers. Subclasses do the arithmetic."""

    def __init__(self, matrices: Matrices, grid: tuple[int, int]) -> None:
        self.matrices = matrices
        self.buffers = buffers = Buffers(matrices.rnn.shape, grid, matrices.input.device)
        self._action, self._encode = buffers.by_dream(buffers.action), matrices.rnn.action_features
        self._outcomes = buffers.head[:OUTCOMES].unflatten(1, grid).unbind()

    def start(self, state: State) -> State:
        for name in ("z", "h", "extra"):
            self.buffers.views[name].copy_(getattr(state, name))
        self.buffers.by_dream(self.buffers.c).copy_(state.cell).mul_(-2)
        return _BufferState(self.buffers)

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        self._action.copy_(self._encode(decision.actions))
        self.advance(noise.gumbel, noise.normal)
        running, reward, go_on = self._outcomes
        return Step(_BufferState(self.buffers), reward.lerp_(running, go_on.sigmoid_()), go_on)

    def advance(self, gumbel: Tensor, normal: Tensor) -> None:
        """The next `c`, `h`, outcomes and `z`, from `action` and noise `[K, G, R]` and `[Z, R]`."""
        raise NotImplementedError


def _gate_matrix(rnn: MdnRnn) -> Tensor:
    """Reads `[h, 1, input]`. The cell's rows are doubled: tanh(x) = 2 sigmoid(2x) - 1."""
    lstm = dict(rnn.lstm.named_parameters())
    bias = lstm["bias_ih_l0"] + lstm["bias_hh_l0"]
    matrix = torch.cat([lstm["weight_hh_l0"], bias[:, None], lstm["weight_ih_l0"]], 1)
    matrix.chunk(4)[2].mul_(2)
    return matrix


def head_matrix(rnn: MdnRnn, temperature: float) -> Tensor:
    """Reads `[h, 1]`, and gives the outcomes, the logits, the steps and the log deviations."""
    matrix = torch.cat([rnn.head.weight, rnn.head.bias[:, None]], 1)
    logits, step, log_std, reward, end = matrix.split(rnn.shape.heads)
    logits /= temperature
    step *= rnn.step_scale.repeat(rnn.shape.gaussians)[:, None]
    reward *= rnn.reward_scale[:, None]
    reward[:, -1] += rnn.reward_mean
    end[0, -1] += rnn.hazard_logit
    return torch.cat([reward, -end, logits, step, log_std])
