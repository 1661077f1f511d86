"""A candidate's fitness: the rewards of a short dream, and the critic's value of what follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from wm.agent.critic import Critic
from wm.agent.imagine import Actor, Outputs, RewardTerm, Steer, imagine, lambda_returns, outputs_of
from wm.agent.recipe import Recipe
from wm.models import ControllerShape, Model, State


class Candidates(Protocol):
    """A generation, or a part of one that runs as a batch."""

    @property
    def starts(self) -> State:
        """`[1, R, ...]`"""

    @property
    def seed(self) -> int:
        """Of the dreams' noise."""

    def split(self, dreams: int) -> "list[Candidates]":
        """Parts of about so many dreams."""

    def outputs(self, controller: ControllerShape, model: Model) -> Outputs: ...

    def fitness(self, returns: np.ndarray) -> np.ndarray:
        """For each candidate, from the returns `[P, R]`."""


@dataclass
class Dreamer:
    """All that it takes to score candidates."""

    recipe: Recipe
    model: Model
    critic: Critic | None
    controller: ControllerShape
    terms: Sequence[RewardTerm] = ()
    trust: float = 1.0
    """At each step, the weight of dreaming on against asking the critic."""
    steer: Steer | None = None

    @property
    def steps(self) -> int:
        """Those of a dream: as many as the trust lasts on average, within the horizon."""
        if not self.trust:
            return 0
        return round(1 / max(1 - self.trust, 1 / self.recipe.horizon))

    @torch.inference_mode()
    def score(self, candidates: Candidates) -> np.ndarray:
        """Each candidate's fitness."""
        recipe, model, critic = self.recipe, self.model, self.critic
        rng = np.random.default_rng(candidates.seed)
        # Drawing the choices makes the fitness change smoothly with their logits.
        outputs = candidates.outputs(self.controller, model)
        actor = Actor(self.controller, outputs, recipe.jitter, sharpness=1, steer=self.steer)
        steps = self.steps
        dream = imagine(model, actor, candidates.starts, steps, recipe.temperature, rng, self.terms)
        actions = [*dream.actions, actor(dream.states[-1], rng)]
        values = [
            critic(model, state, own) if critic else torch.zeros_like(own[..., 0])
            for state, own in zip(dream.states, actions, strict=True)
        ]
        returns = values[0]
        if steps:
            continues = [x * (critic.discount if critic else 1) for x in dream.survivals]
            dreamt = lambda_returns(dream.rewards, continues, values[1:], [self.trust] * steps)
            returns = returns.lerp(dreamt[0], self.trust)
        return candidates.fitness(returns.cpu().numpy().astype(np.float64))


Score = Callable[[Dreamer, list[Candidates]], list[np.ndarray]]
"""`Dreamer.score` for each of a generation's tasks."""


def score_here(dreamer: Dreamer, tasks: list[Candidates]) -> list[np.ndarray]:
    return [dreamer.score(task) for task in tasks]


@dataclass(frozen=True)
class Vectors:
    """Candidates as any optimiser gives them. All meet the same starts and noise."""

    parameters: Tensor
    """`[P, size]`"""
    starts: State
    seed: int

    def split(self, dreams: int) -> list[Candidates]:
        parts = self.parameters.split(max(1, dreams // self.starts.z.shape[1]))
        return [replace(self, parameters=part.clone()) for part in parts]

    def outputs(self, controller: ControllerShape, model: Model) -> Outputs:
        return outputs_of(controller, self.parameters, model)

    def fitness(self, returns: np.ndarray) -> np.ndarray:
        """Broken weights get NaN, though they may have chosen actions."""
        sound = self.parameters.isfinite().all(1).cpu().numpy()
        return np.where(sound, returns.mean(1), np.nan)
