"""Dream in the feed-forward M."""

import math
from functools import lru_cache, partial

import torch
from torch import Tensor

from wm.compute.products import linear
from wm.extensions.feedforward.model import FeedForward
from wm.fast.fused import with_noise
from wm.fast.layers import Layers
from wm.fast.layout import OUTCOMES, head_matrix
from wm.fast.stages import SILU, dense, new_rows, stage, width
from wm.fast.tile import Tile, TiledWorld
from wm.method.interfaces import Dynamics, Noise, State, Step
from wm.models import Decision, Memory
from wm.models.rnn import LOG_STD_RANGE

_LOGISTIC = 1.7
"""A normal number times this is distributed almost as a logistic one."""


class FeedForwardDynamics(Dynamics):
    """As `RnnDynamics`, without the work of a mixture and a memory. Flags are drawn at their
    chances, whatever the temperature."""

    def __init__(self, model: FeedForward, temperature: float) -> None:
        self.model, self.temperature = model, temperature

    def head(self, state: State, actions: Tensor) -> Tensor:
        hidden, _ = self.model.remember(state.z, actions, Memory(state.h, state.h, state.h))
        return linear(hidden, self.model.head.weight, self.model.head.bias)

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        model, head, normal = self.model, self.head(state, decision.actions), noise.normal.T
        _, change, log_std, _, _ = head.split(model.shape.heads, -1)
        std = log_std.clamp(*LOG_STD_RANGE).exp_()
        drawn = torch.addcmul(change, std, normal, value=math.sqrt(self.temperature))
        z = drawn.mul_(model.step_scale).add_(state.z).clamp_min_(model.low).clamp_max_(model.high)
        if model.has_flags:
            up = model.flag_logits(state.z, change).add_(normal, alpha=_LOGISTIC).gt_(0)
            z.lerp_(up.mul_(model.high - model.low).add_(model.low), model.flags)
        rewards, end_logit = model.outcome(head)
        survival = end_logit.neg_().sigmoid_()
        reward = rewards[..., 1].lerp(rewards[..., 0], survival)
        return Step(State(z, state.h, state.cell, state.extra), reward, survival)


class FastFeedForward(FeedForwardDynamics):
    """On the CPU, with buffers for the latest size of batch. In memory, each feature's numbers lie
    together, which torch's elementwise operations keep. They are then faster too."""

    def __init__(self, model: FeedForward, temperature: float) -> None:
        super().__init__(model, temperature)
        self._layers_for = lru_cache(1)(partial(Layers, [model.input, model.second, model.head]))

    def start(self, state: State) -> State:
        z = state.z.permute(2, 0, 1).contiguous().permute(1, 2, 0)
        return State(z, state.h, state.cell, state.extra)

    def head(self, state: State, actions: Tensor) -> Tensor:
        return self._layers_for(state.z.shape[:2])(self.model.action_features(actions), state.z)

    def tiled(self) -> TiledWorld | None:
        return _tiled(self.model, self.temperature) if width() else None


def _tiled(model: FeedForward, temperature: float) -> TiledWorld:
    tile, head, latents = Tile(model.shape), head_matrix(model, 1), model.shape.latents
    first, second = new_rows(model.shape.width), new_rows(model.shape.width)
    step = dense(model.input.weight, model.input.bias, tile.for_input[1:], first, SILU)
    step += dense(model.second.weight, model.second.bias, first, second, SILU)
    step += dense(head[:, :-1], head[:, -1], second, tile.head)
    step += tile.outcome(*model.reward_range.tolist())
    _, change, log_std = tile.head[OUTCOMES:].split(model.shape.heads[:3])
    facts = (_LOGISTIC, model.flags, model.habit, model.step_scale)
    step += stage("draw_flags", latents, *facts, tile.z, tile.normal, change)
    step += stage("add_steps", latents, change, tile.z)
    scale = model.step_scale * math.sqrt(temperature)
    return TiledWorld(tile, step + with_noise(tile, log_std, model, scale))
