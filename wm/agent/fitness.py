"""A candidate's fitness: the rewards of a short dream, and the critic's value of what follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.critic import Critic
from wm.agent.imagine import Actor, Outputs, RewardTerm, Steer, imagine, lambda_returns, outputs_of
from wm.agent.recipe import Recipe
from wm.compute.devices import widest
from wm.compute.replaying import replayed
from wm.models import ControllerShape, Model, State


@dataclass(frozen=True)
class Candidates(ABC):
    """A generation, or a part of one that runs as a batch."""

    starts: State
    """`[1, R, ...]`"""
    seed: int
    """Of the dreams' noise."""

    @abstractmethod
    def split(self, dreams: int) -> "list[Candidates]":
        """Parts of about so many dreams."""

    @abstractmethod
    def outputs(self, controller: ControllerShape, model: Model) -> Outputs: ...

    @abstractmethod
    def fitness(self, returns: Tensor) -> Tensor:
        """For each candidate, from the returns `[P, R]`."""


@dataclass
class Dreamer:
    """All that it takes to score candidates."""

    recipe: Recipe
    model: Model
    critic: Critic | None
    controller: ControllerShape
    trust: Tensor
    """At each step, the weight of dreaming on against asking the critic."""
    terms: Sequence[RewardTerm] = ()
    steer: Steer | None = None

    @property
    def length(self) -> Tensor:
        """The steps of a dream that count: as many as the trust lasts on average, within the
        horizon."""
        lasts = 1 / (1 - self.trust).clamp(min=1 / self.recipe.horizon)
        return lasts.round().long() * (self.trust > 0)

    @property
    def is_padded(self) -> bool:
        """On a GPU no size follows the trust. To read it would be a wait, and each size a graph."""
        return not self.trust.is_cpu

    def room_for(self, count: Tensor, most: int) -> int:
        return most if self.is_padded else int(count)

    def follows(self) -> Tensor:
        """For each step that is dreamt: 1 if the next one counts."""
        length = self.length
        steps = self.room_for(length, self.recipe.horizon)
        return (torch.arange(steps, device=length.device) + 1 < length).float()

    @torch.inference_mode()
    def score(self, candidates: Candidates) -> Tensor:
        """Each candidate's fitness."""
        rng = np.random.default_rng(candidates.seed)
        fitness = replayed(self._fitness, self.model.device)
        return fitness(replace(candidates, seed=0), rng)  # One graph for all seeds.

    def _fitness(self, candidates: Candidates, rng: Generator) -> Tensor:
        recipe, model, critic = self.recipe, self.model, self.critic
        trust, follows = self.trust.float(), self.follows()
        steps = len(follows)
        # Drawing the choices makes the fitness change smoothly with their logits.
        outputs = candidates.outputs(self.controller, model)
        actor = Actor(self.controller, outputs, recipe.jitter, sharpness=1, steer=self.steer)
        dream = imagine(model, actor, candidates.starts, steps, recipe.temperature, rng, self.terms)
        actions = [*dream.actions, actor(dream.states[-1], rng)]
        values = [
            critic(model, state, own) if critic else torch.zeros_like(own[..., 0])
            for state, own in zip(dream.states, actions, strict=True)
        ]
        returns = values[0]
        if steps:
            continues = [x * (critic.discount if critic else 1) for x in dream.survivals]
            dreamt = lambda_returns(dream.rewards, continues, values[1:], [*(trust * follows)])
            returns = returns.lerp(dreamt[0], trust)
        return candidates.fitness(widest(returns))


Score = Callable[[Dreamer, list[Candidates]], list[Tensor]]
"""`Dreamer.score` for each of a generation's tasks."""


def score_here(dreamer: Dreamer, tasks: list[Candidates]) -> list[Tensor]:
    return [dreamer.score(task) for task in tasks]


@dataclass(frozen=True)
class Vectors(Candidates):
    """Candidates as any optimiser gives them. All meet the same starts and noise."""

    parameters: Tensor
    """`[P, size]`"""

    def split(self, dreams: int) -> list[Candidates]:
        parts = self.parameters.split(max(1, dreams // self.starts.z.shape[1]))
        return [replace(self, parameters=part.clone()) for part in parts]

    def outputs(self, controller: ControllerShape, model: Model) -> Outputs:
        return outputs_of(controller, self.parameters, model)

    def fitness(self, returns: Tensor) -> Tensor:
        """Broken weights get NaN, though they may have chosen actions."""
        return returns.mean(1).masked_fill(~self.parameters.isfinite().all(1), torch.nan)
