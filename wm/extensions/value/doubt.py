"""Pessimism for learning from logs: a step costs by how far several models disagree about it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.config import Config
from wm.data.latents import Latents
from wm.files import Arrays
from wm.method.fit import Training
from wm.method.interfaces import Dynamics, Noise, State, Step
from wm.models import Batch, Decision, MdnRnn, RnnShape
from wm.seeds import Purpose, generator

_MEMBERS, _WIDTH = 4, 64
_BATCHES, _BATCH, _LEARNING_RATE = 1500, 256, 0.01
_WINDOW = 8
_DEAREST = 4.0
_BACKED = 0.95
"""The share of the logged steps that costs nothing."""


class Doubt(nn.Module):
    """Small networks that each predict the change of `z` and the reward, from different beginnings.

    Training makes them agree on the logged steps, and nowhere else.
    """

    usual: Tensor
    price: Tensor

    def __init__(self, shape: RnnShape) -> None:
        super().__init__()
        inputs = shape.latents + shape.hidden + shape.action.features
        sizes = [(inputs, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, shape.latents + 1)]
        self.weights = nn.ParameterList(
            torch.randn(_MEMBERS, a, b) / math.sqrt(a) for a, b in sizes
        )
        self.biases = nn.ParameterList(torch.randn(_MEMBERS, 1, b) / 2 for _, b in sizes)
        self.register_buffer("usual", torch.tensor(1.0))
        self.register_buffer("price", torch.tensor(0.0))

    def predictions(self, inputs: Tensor) -> Tensor:
        """`[N, F]` to `[members, N, Z + 1]`."""
        x = inputs.expand(_MEMBERS, -1, -1)
        for depth, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, functional.silu(x) if depth else x, weights)
        return x

    def disagreement(self, inputs: Tensor) -> Tensor:
        each = self.predictions(inputs.flatten(0, -2))
        return (each - each.mean(0)).square().mean((0, 2)).sqrt().view(inputs.shape[:-1])

    def forward(self, seen: Tensor, action_features: Tensor) -> Tensor:
        """A step's cost: 0 where the logs back it, and `price` at twice the usual disagreement."""
        inputs = torch.cat([seen, action_features], -1)
        return self.price * (self.disagreement(inputs) / self.usual - 1).clamp(0, _DEAREST)


@dataclass
class DoubtingDynamics(Dynamics):
    inner: Dynamics
    rnn: MdnRnn
    doubt: Doubt

    def start(self, state: State) -> State:
        return self.inner.start(state)

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        cost = self.doubt(state.seen, self.rnn.action_features(decision.actions))
        after, reward, survival = self.inner.step(state, decision, noise)
        return Step(after, reward - cost, survival)


def doubt_training(rnn: MdnRnn, doubt: Doubt, config: Config, latents: Latents) -> Training:
    root, length = config.seed_of("rnn"), _WINDOW if rnn.shape.hidden else 1
    running, deviation = latents.reward_moments()[:, 0]
    doubt.price.fill_(config.rnn.pessimism * (deviation or abs(running) or 1))

    def batch(step: int, size: int = _BATCH) -> Arrays:
        rng = generator(root, Purpose.VALUE, 1, step)
        return latents.windows(rng, *latents.positions(rng, size // length), length)

    def losses(batch: Batch, _: float) -> Batch:
        z, valid = batch["z"], batch["valid"] > batch["ended"]
        with torch.no_grad():
            h, _memory = rnn.remember(z[:, :-1], batch["action"], rnn.blank(len(z)))
            before = functional.pad(h[:, :-1, : rnn.shape.hidden], (0, 0, 1, 0))
        inputs = torch.cat([z[:, :-1], before, rnn.action_features(batch["action"])], -1)
        reward = (batch["reward"] - rnn.reward_mean[0]) / rnn.reward_scale[0].clamp(min=1e-30)
        targets = torch.cat([z.diff(dim=1) / rnn.step_scale, (reward * valid)[..., None]], -1)
        if not torch.is_grad_enabled():
            spread = doubt.disagreement(inputs)[batch["valid"] > 0]
            doubt.usual.copy_(spread.quantile(_BACKED).clamp(min=1e-6))
        errors = doubt.predictions(inputs.flatten(0, 1)) - targets.flatten(0, 1)
        return {"loss": ((errors.square().mean(-1) + 1e-3).sqrt() * valid.flatten()).mean()}

    batches = min(_BATCHES, config.rnn.batches)
    settings = config.rnn.changed(batches=batches, learning_rate=_LEARNING_RATE)
    return Training(doubt.requires_grad_(), settings, batch, lambda: [batch(0, 8192)], losses)
