"""The one rollout in the model, for the critic, the search and the estimate of a return."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.ensemble import Ensemble
from wm.agent.recipe import Recipe
from wm.compute.devices import mixed_precision, upload
from wm.models import ControllerShape, Decision, Model, State

Policy = Callable[[State], Tensor]
"""A controller's outputs `[P, R, O]` in states `[P or 1, R, ...]`."""
Decide = Callable[[Tensor, Tensor], Decision]
"""From those outputs and uniform numbers `[R, A]`."""
RewardTerm = Callable[[State, Decision, State], Tensor]
"""What a step gains `[P, R]` beside its reward, from the states before and after it."""


class Dream(NamedTuple):
    states: list[State]
    """T + 1 of them."""
    rewards: Tensor
    """`[T, P, R]`: those that the model expects."""
    bonuses: Tensor
    """`[T, P, R]`: the sum of the reward terms."""
    survivals: Tensor
    """`[T, P, R]`: the chance that the episode goes on after a step."""


def imagine(
    model: Model,
    policy: Policy,
    decide: Decide,
    start: State,
    steps: int,
    temperature: float,
    rng: Generator,
    terms: Sequence[RewardTerm] = (),
) -> Dream:
    """The candidates in one dream share its start `[1, R, ...]` and its noise."""
    states, rewards, bonuses, survivals = [start], [], [], []
    size = (start.z.shape[1], sum(model.shape.noise_sizes))
    for _ in range(steps):
        state = states[-1]
        uniform = upload(torch.from_numpy(rng.random(size, np.float32)), model.device)
        noise = model.shape.noise(uniform)
        with mixed_precision(model.device):
            decision = decide(policy(state), noise.uniform).legal(model.shape.action, state.z)
            step = model.imagine(state, decision.actions, noise, temperature)
        gains = (term(state, decision, step.state) for term in terms)
        states.append(step.state)
        rewards.append(step.reward)
        bonuses.append(sum(gains, torch.zeros_like(step.survival)))
        survivals.append(step.survival)
    return Dream(states, torch.stack(rewards), torch.stack(bonuses), torch.stack(survivals))


def reward_terms(model: Model, ensemble: Ensemble | None, recipe: Recipe) -> list[RewardTerm]:
    """Those of both the critic's and evolution's dreams. A bonus or a penalty belongs here."""
    terms: list[RewardTerm] = [pkgutil.resolve_name(name) for name in recipe.reward_terms]
    if ensemble:
        terms.append(lambda state, decision, _: -ensemble.penalty(model, state, decision, recipe))
    return terms


def unsteady(shape: ControllerShape, recipe: Recipe) -> Decide:
    """Decisions that vary as an actor's do."""
    sampler, choices = replace(shape, sample=True), len(shape.action.categories)

    def decide(outputs: Tensor, uniform: Tensor) -> Decision:
        parts = []
        if choices:
            parts.append(
                sampler.decision(recipe.sharpness * outputs, uniform).actions[..., :choices]
            )
        if shape.action.amounts:
            jitter = recipe.jitter * (2 * uniform[..., choices:] - 1)
            parts.append((outputs[..., -shape.action.amounts :].tanh() + jitter).clamp(-1, 1))
        return Decision(torch.cat(parts, -1), outputs)

    return decide


def weights_of_steps(continues: Tensor) -> Tensor:
    """`[T + 1, ...]`: how much each state counts, from the discounted survivals `[T, ...]`."""
    return torch.cat([torch.ones_like(continues[:1]), continues.cumprod(0)])
