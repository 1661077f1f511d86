"""The one rollout in the model, for the critic, the search and the estimate of a return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor

from wm.compute.devices import mixed_precision
from wm.compute.replaying import uniform
from wm.models import Controllers, ControllerShape, Decision, Model, State, Transition
from wm.models.actions import vigour

Outputs = Callable[[State], Tensor]
"""Those of P controllers `[P, R, O]`, in states `[P or 1, R, ...]`."""
RewardTerm = Callable[[State, Tensor, State], Tensor]
"""What a step gains `[P, R]` beside its reward, from its state, its actions and the next state."""
Steer = Callable[[State, Tensor, Callable[[Tensor], Decision]], Decision]
"""`Anchor.steer`, for one model."""


@dataclass
class Actor:
    """Controllers as they act in a dream."""

    shape: ControllerShape
    outputs: Outputs
    jitter: float = 0.0
    """Up to this much is added to an amount, in units of the action's `vigour`."""
    sharpness: float | None = None
    """A choice is drawn from its logits times this. None: as in real play."""
    steer: Steer | None = None
    """With an anchor, which the outputs then depart from."""

    def __call__(self, state: State, rng: Generator) -> Tensor:
        """`[P, R, A]`. The controllers share what is random."""
        action = self.shape.action
        drawn = uniform(rng, (state.z.shape[1], action.size), state.z.device)
        with mixed_precision(state.z.device):
            outputs = self.outputs(state)
        decide = partial(self._decision, uniform=drawn)
        decision = self.steer(state, outputs, decide) if self.steer else decide(outputs)
        return decision.legal(action, state.z).actions

    def _decision(self, outputs: Tensor, uniform: Tensor) -> Decision:
        action = self.shape.action
        choices = len(action.categories)
        parts = []
        if choices:
            chooser = replace(self.shape, sample=True) if self.sharpness else self.shape
            logits = (self.sharpness or 1) * outputs
            parts.append(chooser.decision(logits, uniform).actions[..., :choices])
        if action.amounts:
            amounts = outputs[..., -action.amounts :].tanh()
            noise = vigour(amounts) * (2 * uniform[..., choices:] - 1)
            parts.append(amounts.add(noise, alpha=self.jitter).clamp(-1, 1))
        return Decision(torch.cat(parts, -1), outputs)


def outputs_of(shape: ControllerShape, parameters: Tensor, model: Model) -> Outputs:
    """`parameters` are `[P, size]`."""
    controllers = Controllers(shape, parameters)
    features = shape.features_of(model)
    return lambda state: controllers.network(features(state))


class Dream(NamedTuple):
    states: list[State]
    """T + 1 of them. Each other list has T entries."""
    actions: list[Tensor]
    rewards: list[Tensor]
    """`[P, R]`: those that the model expects, plus the reward terms."""
    survivals: list[Tensor]
    """`[P, R]`: the chance that the episode goes on after a step."""


def imagine(
    model: Model,
    actor: Actor,
    start: State,
    steps: int,
    temperature: float,
    rng: Generator,
    terms: Sequence[RewardTerm] = (),
) -> Dream:
    """The candidates in one dream share its start `[1, R, ...]` and its noise."""
    dream = Dream([start], [], [], [])
    for number in range(steps):
        state = dream.states[-1]
        actions = actor(state, rng)
        step = predict(model, state, actions, temperature, rng)
        if start.ahead is not None:
            real = start.ahead[..., number, :]
            step.state.z = step.state.z.where(real.isnan(), real)
        dream.states.append(step.state)
        dream.actions.append(actions)
        gains = (term(state, actions, step.state) for term in terms)
        dream.rewards.append(sum(gains, step.reward))
        dream.survivals.append(step.survival)
    return dream


def predict(
    model: Model, state: State, actions: Tensor, temperature: float, rng: Generator
) -> Transition:
    """One step of R dreams, for states `[..., R, size]`."""
    size = (state.z.shape[-2], sum(model.shape.noise_sizes))
    noise = model.shape.noise(uniform(rng, size, model.device))
    with mixed_precision(model.device):
        return model.imagine(state, actions, noise, temperature)


def lambda_returns(
    rewards: Sequence[Tensor],
    continues: Sequence[Tensor],
    next_values: Sequence[Tensor],
    traces: Sequence[Tensor | float],
) -> list[Tensor]:
    """One entry for each step. `continues` are the survivals times the discount, and a trace is
    the weight of the steps that follow against the next value."""
    returns = [next_values[-1]]
    for step in reversed(range(len(rewards))):
        later = next_values[step] + traces[step] * (returns[-1] - next_values[step])
        returns.append(torch.addcmul(rewards[step], continues[step], later))
    return returns[:0:-1]
