"""A learned value of the state, which stands for all that follows a short dream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.products import linear_silu
from wm.extensions.value.doubt import Doubt
from wm.fast.layers import Layers
from wm.method.interfaces import Dynamics, Noise, State, Step
from wm.models import ControllerShape, Decision, MdnRnn, RnnShape

_WIDTH = 128
JITTER = 0.35
"""Up to this much is added to a dreamt continuous action."""
SHARPNESS = 2.0
"""Multiplies the logits from which a dreamt discrete action is drawn."""
LARGE_OUTPUT = 1.5


def value_inputs(state: State) -> Tensor:
    """`z`, or where M has a memory, that alone, as it was before `z` came.

    A recorded state then shows the value what really followed that memory. A value that also read
    `z` would learn what follows a state from dreams alone, and so take on M's mistakes.
    """
    return torch.cat([state.h, state.cell.tanh() / 2], -1) if state.h.shape[-1] else state.z


class Value(nn.Module):
    """The discounted return from `value_inputs`. It works in units of `scale` around `centre`."""

    centre: Tensor
    scale: Tensor
    limits: Tensor
    discount: Tensor
    gains: Tensor

    def __init__(self, gains: list[float]) -> None:
        super().__init__()
        self.register_buffer("gains", torch.tensor(gains), persistent=False)
        self.register_buffer("discount", torch.tensor(0.99))
        self.first, self.second = nn.Linear(len(gains), _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.head = nn.Linear(_WIDTH, 1)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)
        self.register_buffer("centre", torch.tensor(0.0))
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("limits", torch.tensor([-torch.inf, torch.inf]))

    @property
    def layers(self) -> list[nn.Linear]:
        return [self.first, self.second, self.head]

    def forward(self, seen: Tensor) -> Tensor:
        return self.unbounded(seen).clamp(*self.limits)

    def unbounded(self, seen: Tensor) -> Tensor:
        x = functional.linear(seen, self.first.weight * self.gains, self.first.bias)
        # The norm keeps its guesses tame far from the states that it has seen.
        x = functional.silu(functional.layer_norm(x, (_WIDTH,)))
        x = linear_silu(x, self.second)
        return self.centre + self.scale * self.head(x).squeeze(-1)

    @torch.no_grad()
    def rescale(self, returns: Tensor) -> None:
        """Take the units of these returns. Its predictions stay as they are."""
        centre = returns.mean()
        scale = returns.std() + 1e-3 * centre.abs() + 1e-9
        self.head.weight *= self.scale / scale
        self.head.bias.copy_((self.head.bias * self.scale + self.centre - centre) / scale)
        self.centre.copy_(centre)
        self.scale.copy_(scale)


class FastValue:
    """What `value` gives, for batches of one size on the CPU."""

    def __init__(self, value: Value, grid: Sequence[int]) -> None:
        self._value, self._layers = value, Layers(value.layers, grid, normed=True)

    def __call__(self, seen: Tensor) -> Tensor:
        value = self._value
        units = self._layers(seen * value.gains)[..., 0]
        return torch.addcmul(value.centre, value.scale, units).clamp_(*value.limits)


@dataclass(frozen=True)
class ValueShape(RnnShape):
    """It adds the value to whichever model follows it among a class's bases."""

    has_value: bool = True  # It marks this kind in a stored file.
    doubts: bool = False

    def build(self) -> MdnRnn:
        rnn = super().build()
        rnn.add_module("value", Value(2 * self.gains[self.latents :] or self.gains))
        if self.doubts:
            rnn.add_module("doubt", Doubt(self))
        return rnn


def value_of(rnn: MdnRnn) -> Value | None:
    return getattr(rnn, "value", None)


def doubt_of(rnn: MdnRnn) -> Doubt | None:
    return getattr(rnn, "doubt", None)


@dataclass
class ValueDynamics(Dynamics):
    """`inner` with a discount, a value at the end, and actions as unsteady as an actor's.

    Unsteady actions make a choice's fitness change smoothly with its logits, and keep the
    controller from paths so narrow that only the model's errors allow them.
    """

    inner: Dynamics
    value: Value
    controller: ControllerShape
    restraint: float = 0.0
    """What large outputs cost, in units of the value. No mutation moves a saturated action."""
    fast: Callable[[Tensor], Tensor] | None = None
    """`value` for the size of these dreams."""

    def start(self, state: State) -> State:
        return self.inner.start(state)

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        shape, actions = self.controller.action, decision.actions
        if shape.amounts:
            actions = actions.add(2 * noise.uniform.T - 1, alpha=JITTER).clamp_(-1, 1)
        if choices := len(shape.categories):
            sampler = replace(self.controller, sample=True)
            drawn, _ = sampler.decide(lambda x: SHARPNESS * x, decision.outputs, noise.uniform)
            actions = torch.cat([drawn[..., :choices], actions[..., choices:]], -1)
        after, reward, survival = self.inner.step(state, Decision(actions, decision.outputs), noise)
        if self.restraint:
            excess = functional.softshrink(decision.outputs, LARGE_OUTPUT).square_().mean(-1)
            reward = reward - self.restraint * self.value.scale * excess
        return Step(after, reward, self.value.discount * survival)

    def remaining(self, state: State) -> Tensor:
        return (self.fast or self.value)(value_inputs(state))
