"""The MDN-RNN: an LSTM that predicts a mixture over the next latent, the reward and the end."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from wm.compute.devices import full_precision
from wm.compute.products import Dense, linear_of_two, tanh
from wm.models.dynamics import (
    LOG_STD_RANGE,
    Batch,
    Memory,
    Model,
    ModelShape,
    Noise,
    State,
    Transition,
    masked_mean,
)
from wm.models.mixture import Mixture, of_highest


@dataclass(frozen=True)
class RnnShape(ModelShape):
    kind: ClassVar[str] = "mdn_rnn"

    hidden: int
    gaussians: int
    shared_components: bool = False

    def build(self) -> "MdnRnn":
        return MdnRnn(self)

    @property
    def memory(self) -> tuple[int, int, int]:
        return self.hidden, self.hidden, 0

    @property
    def mixture(self) -> tuple[int, int]:
        return self.gaussians, 1 if self.shared_components else self.latents

    @property
    def inputs(self) -> int:
        """The width of the layer before the LSTM."""
        return min(max(self.hidden, 32), 128)

    @property
    def heads(self) -> list[int]:
        """The sizes of the logits, the means, the log deviations, the rewards and the end."""
        return [self.noise_sizes[0], *[self.gaussians * self.latents] * 2, 2, 1]


class Prediction(NamedTuple):
    next_latent: Mixture
    rewards: Tensor
    """`[..., 2]`: if the episode goes on, and if it ends here."""
    end_logit: Tensor
    h: Tensor
    extra: Any = None


class Lstm(nn.LSTM):
    """torch's, with a single step whose batch axes broadcast."""

    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def step(self, x: Tensor, h: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        bias = self.bias_ih_l0 + self.bias_hh_l0
        gates = linear_of_two((x, h), (self.weight_ih_l0, self.weight_hh_l0), bias).float()
        input_gate, forget_gate, update, output_gate = gates.chunk(4, -1)
        cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), tanh(update))
        return output_gate.sigmoid() * tanh(cell), cell


class MdnRnn(Model):
    """Each mean is a learned share of the last latent plus a step in units of `step_scale`.

    The LSTM then spends its state on what changes, however small the changes are.
    """

    shape: RnnShape

    def __init__(self, shape: RnnShape) -> None:
        super().__init__(shape)
        self.input = Dense(shape.action.features + shape.latents, shape.inputs, "silu")
        self.lstm = Lstm(shape.inputs, shape.hidden, batch_first=True)
        self.head = Dense(shape.hidden, sum(shape.heads))
        self.keep = nn.Parameter(torch.ones(shape.gaussians, shape.latents))

    @torch.no_grad()
    def calibrate(
        self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float, fresh: bool
    ) -> None:
        super().calibrate(z, next_z, rewards, hazard, fresh)
        if fresh:
            slope = (z * next_z).sum(0) / z.square().sum(0).clamp(min=1e-12)
            self.keep.copy_(slope.clamp(0, 1))
            step = next_z - self.keep[0] * z
            self.step_scale.copy_(step.square().mean(0).sqrt().clamp(min=1e-4))

    def observe(self, state: State, actions: Tensor) -> Memory:
        x = self.input(self.inputs(state.z, actions))
        return Memory(*self.lstm.step(x, state.h, state.cell), state.extra)

    def remember(self, z: Tensor, actions: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """`observe` along `z` `[B, T, Z]` and `actions` `[B, T, A]`: every `h`, the last memory."""
        x = self.input(self.inputs(z, actions))
        before = (memory.h[None], memory.cell.contiguous()[None])
        # Autocast would give cuDNN's LSTM float16, whose gradients underflow.
        with full_precision(z) if z.is_cuda else nullcontext():
            every_h, (h, cell) = self.lstm(x.float(), before)
        return every_h.float(), Memory(h[0].float(), cell[0].float(), memory.extra)

    def predict(self, z: Tensor, h: Tensor) -> Prediction:
        """What follows `z`, from the `h` that has observed it and the action."""
        head = self.head(h).float()
        logits, step, log_std = self._components(head)
        mixture = self._mixture(z, logits, self.keep, step, log_std)
        return Prediction(mixture, *self.outcome(head), h)

    def _components(self, head: Tensor) -> list[Tensor]:
        """The logits, steps and log deviations, each `[..., K, -1]`, as the head gives them."""
        parts = head.split(self.shape.heads, -1)[:3]
        return [x.unflatten(-1, (self.shape.gaussians, -1)) for x in parts]

    def _mixture(
        self, z: Tensor, logits: Tensor, keep: Tensor, step: Tensor, log_std: Tensor
    ) -> Mixture:
        mean = torch.addcmul(keep * z.unsqueeze(-2), self.step_scale, step)
        return Mixture(logits, mean, log_std.clamp(*LOG_STD_RANGE) + self.step_scale.log())

    def imagine(
        self, state: State, actions: Tensor, noise: Noise, temperature: float
    ) -> Transition:
        return self.sample(state.z, self.observe(state, actions), noise, temperature)

    def sample(self, z: Tensor, memory: Memory, noise: Noise, temperature: float) -> Transition:
        """The second half of `imagine`, from the memory that has observed `z` and the action."""
        head = self.head(memory.h).float()
        logits, step, log_std = self._components(head)
        scores = noise.gumbel.add(logits, alpha=1 / temperature)
        # The components that lose need no units.
        chosen = (x.unsqueeze(-2) for x in of_highest(scores, self.keep, step, log_std))
        gaussian = self._mixture(z, logits[..., :1, :], *chosen).at(temperature)
        next_z = gaussian.sample(noise.gumbel[..., :1, :], noise.normal)
        rewards, end_logit = self.outcome(head)
        state = State(next_z.clamp(self.low, self.high), *memory)
        return Transition(state, rewards, torch.sigmoid(-end_logit))

    def forward(self, z: Tensor, actions: Tensor, memory: Memory) -> Prediction:
        """For each step of sequences `[B, T, ...]`."""
        return self.predict(z, self.remember(z, actions, memory)[0])

    def losses(self, batch: Batch, reward_weight: float, termination_weight: float) -> Batch:
        """`loss` and its parts. What follows a termination is no target: it is often blank."""
        z, next_z = batch["z"][:, :-1], batch["z"][:, 1:]
        predicted = self(z, batch["action"], self.blank(len(z)))
        goes_on = batch["valid"] * (1 - batch["ended"])
        losses = {"latent": masked_mean(-predicted.next_latent.log_prob(next_z), goes_on)}
        losses |= self.outcome_losses(predicted.rewards, predicted.end_logit, batch)
        loss = losses["latent"] + reward_weight * losses["reward"]
        loss = loss + termination_weight * losses["termination"]
        return self.with_extra_losses({"loss": loss, **losses}, predicted, batch)

    def with_extra_losses(self, losses: Batch, predicted: Prediction, batch: Batch) -> Batch:
        """A subclass adds those of what else it predicts."""
        return losses

    def held_out_losses(self, batch: Batch) -> Batch:
        losses = self.losses(batch, 0, 0)
        return {name: losses[name] for name in ("latent", "reward", "termination")}
