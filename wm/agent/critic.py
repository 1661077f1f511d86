"""The critic: the discounted return from a state, which stands for all that follows a dream."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor, nn

from wm.agent.imagine import Dream, weights_of_steps
from wm.agent.recipe import Recipe
from wm.agent.training import Descent, descend
from wm.compute.devices import mixed_precision, upload
from wm.compute.products import Dense, tanh
from wm.data.sequences import Sequences
from wm.models import Batch, Model, State

_STATES_AT_ONCE = 2048
"""Their layers stay in a CPU's cache."""


@dataclass(frozen=True)
class CriticShape:
    kind: ClassVar[str] = "critic"

    inputs: int
    width: int
    memory_scale: float

    def build(self) -> "Critic":
        return Critic(self)


def critic_shape(model: Model, recipe: Recipe) -> CriticShape:
    inputs = sum(model.shape.memory) or model.shape.latents
    return CriticShape(inputs, recipe.critic_width, recipe.memory_scale)


class Critic(nn.Module):
    """Its network works in units of `scale` around `centre`."""

    discount: Tensor
    centre: Tensor
    scale: Tensor
    limits: Tensor
    """No return lies outside what the rewards so far allow."""

    def __init__(self, shape: CriticShape) -> None:
        super().__init__()
        self.shape = shape
        self.body = nn.Sequential(
            Dense(shape.inputs, shape.width),
            # The norm keeps its guesses tame far from the states that it has seen.
            nn.LayerNorm(shape.width, elementwise_affine=False),
            nn.SiLU(),
            Dense(shape.width, shape.width, "silu"),
        )
        self.head = Dense(shape.width, 1)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)
        for name, value in {"discount": 0.99, "centre": 0.0, "scale": 1.0}.items():
            self.register_buffer(name, torch.tensor(value))
        self.register_buffer("limits", torch.tensor([-torch.inf, torch.inf]))

    def inputs(self, state: State) -> Tensor:
        """`z`, or where the model has a memory, that alone, as it was before `z` came.

        A replayed state then shows what really followed that memory. A critic that also read `z`
        would learn what follows a state from dreams alone, and so take on the model's mistakes.
        """
        if not state.h.shape[-1]:
            return state.z
        return self.shape.memory_scale * torch.cat([state.h, tanh(state.cell) / 2], -1)

    def units(self, inputs: Tensor) -> Tensor:
        return self.head(self.body(inputs)).float().squeeze(-1)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.centre, self.scale, self.units(inputs)).clamp(*self.limits)

    def loss(self, inputs: Tensor, returns: Tensor, weights: Tensor) -> Tensor:
        """`returns` are in its units."""
        return (weights * (self.units(inputs) - returns).square()).mean()

    def rescale(self, returns: Tensor) -> None:
        """Take the units of these returns. Its predictions stay as they are."""
        centre = returns.mean()
        scale = returns.std(correction=0) + 1e-3 * centre.abs() + 1e-9
        self.head.weight *= self.scale / scale
        self.head.bias.copy_((self.head.bias * self.scale + self.centre - centre) / scale)
        self.centre.copy_(centre)
        self.scale.copy_(scale)


class Dreamt(NamedTuple):
    """Dreams of one controller, as the critic learns from them: `[T, N, ...]`, as in `Dream`."""

    inputs: Tensor
    """T + 1 of them."""
    rewards: Tensor
    bonuses: Tensor
    survivals: Tensor


def gathered(critic: Critic, dreams: Iterable[Dream]) -> Dreamt:
    """One batch of dreams at a time, so that only what the critic reads of their states stays."""
    parts = []
    for dream in dreams:
        inputs = torch.cat([critic.inputs(state) for state in dream.states])
        parts.append((inputs, dream.rewards[:, 0], dream.bonuses[:, 0], dream.survivals[:, 0]))
    return Dreamt(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))


def discount_for(decisions: int, data: Sequences, recipe: Recipe) -> float:
    """`decisions` are the most in an episode."""
    if isinstance(recipe.discount, float):
        return recipe.discount
    longest = recipe.longest_view_with_endings if data.terminated.any() else recipe.longest_view
    return 1 - 1 / min(max(decisions * recipe.view_share, recipe.shortest_view), longest)


def dream_sizes(model: Model, discount: float, recipe: Recipe) -> tuple[int, int]:
    """The length and the number of the critic's dreams.

    A critic of the memory learns most from a dream's first step, whose `z` is real. So it gets
    more dreams, not longer ones.
    """
    steps = recipe.horizon
    if not any(model.shape.memory):
        steps += min(max(recipe.horizon**2 // recipe.critic_lead_divisor, 1), recipe.critic_lead)
    view = int(recipe.critic_view_share / (1 - discount))
    steps = max(steps, min(view, recipe.critic_longest_dream))
    count = math.ceil(recipe.critic_steps_per_update * recipe.critic_updates / steps)
    return steps, max(count, recipe.critic_fewest_dreams)


def lambda_returns(rewards: Tensor, continues: Tensor, next_values: Tensor, trace: float) -> Tensor:
    """All are `[T, ...]`. `continues` are the survivals times the discount."""
    returns = [next_values[-1]]
    for step in reversed(range(len(rewards))):
        later = next_values[step].lerp(returns[-1], trace)
        returns.append(torch.addcmul(rewards[step], continues[step], later))
    return torch.stack(returns[:0:-1])


def set_limits(critic: Critic, model: Model, data: Sequences, bonuses: Tensor, fresh: bool) -> None:
    """A `fresh` critic begins at the return of the mean reward."""
    discount = float(critic.discount)
    running, final = data.reward_moments()[2:].T
    returns = [*running / (1 - discount), *(final if data.terminated.any() else ())]
    extremes = torch.stack([bonuses.min().clamp(max=0), bonuses.max().clamp(min=0)])
    critic.limits.copy_(torch.tensor([min(returns), max(returns)], dtype=torch.float32))
    critic.limits += extremes / (1 - discount)
    if fresh:
        hazard = model.hazard_logit.sigmoid()
        reward = model.reward_mean[0].lerp(model.reward_mean[1], hazard)
        critic.centre.copy_(reward / (1 - discount * (1 - hazard)))


def fit_critic(critic: Critic, dreamt: Dreamt, recipe: Recipe, rng: Generator) -> float:
    """By TD(λ). Returns its last loss."""
    inputs = dreamt.inputs.flatten(0, 1)
    rewards = dreamt.rewards + dreamt.bonuses
    continues = critic.discount * dreamt.survivals
    weights = weights_of_steps(continues)[:-1].flatten()
    steps, count = rewards.shape
    trace = max(recipe.trace, 1 - 1 / (recipe.trace_reach * steps))

    @torch.no_grad()
    def targets() -> Tensor:
        with mixed_precision(inputs.device):
            values = torch.cat([critic(part) for part in inputs[count:].split(_STATES_AT_ONCE)])
        return lambda_returns(rewards, continues, values.view_as(rewards), trace).flatten()

    def losses() -> Iterator[Tensor]:
        size = (recipe.target_updates, recipe.critic_batch_size)
        while True:
            returns = (targets() - critic.centre) / critic.scale
            drawn = upload(torch.from_numpy(rng.integers(len(returns), size=size)), inputs.device)
            for rows in drawn:
                yield critic.loss(*(x.index_select(0, rows) for x in (inputs, returns, weights)))

    critic.rescale(targets())
    descent = Descent("critic", recipe.critic_updates, recipe.critic_rate, recipe.critic_decay)
    return descend(critic, descent, losses())


@torch.no_grad()
def promise_and_truth(critic: Critic, model: Model, batch: Batch) -> tuple[float, float]:
    """Over the steps of real episodes: the critic's mean value, and the mean discounted return.

    What it expects after a cut is taken off its promise.
    """
    valid = batch["valid"]
    values = critic(critic.inputs(model.states_along(batch["z"], batch["action"])))
    truth = torch.zeros(len(valid))
    beyond = values[:, -1]
    sums = torch.zeros(2)
    for step in reversed(range(valid.shape[1])):
        within = valid[:, step] > 0
        carried = critic.discount * (1 - batch["ended"][:, step])
        truth = torch.where(within, batch["reward"][:, step] + carried * truth, 0)
        beyond = torch.where(within, carried * beyond, values[:, step])
        sums += torch.stack([values[:, step] - beyond, truth]).sum(1)
    promise, real = (sums / valid.sum()).tolist()
    return promise, real
