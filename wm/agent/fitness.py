"""A candidate's fitness: the discounted reward of a short dream, plus the value of its end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wm.agent.critic import Critic
from wm.agent.ensemble import Ensemble
from wm.agent.imagine import Policy, imagine, reward_terms, unsteady, weights_of_steps
from wm.agent.recipe import Recipe
from wm.agent.starts import Starts
from wm.compute.devices import upload
from wm.models import Controllers, ControllerShape, Decision, Model, State


class Candidates(Protocol):
    """A generation, or a part of one that runs as a batch."""

    @property
    def starts(self) -> np.ndarray:
        """`[R]`: the row of each dream among the `Starts`."""

    @property
    def seed(self) -> int:
        """Of the dreams' noise."""

    def split(self, dreams: int) -> "list[Candidates]":
        """Parts of about so many dreams."""

    def policy(self, dreamer: "Dreamer") -> Policy: ...

    def fitness(self, returns: np.ndarray) -> np.ndarray:
        """For each candidate, from the returns `[P, R]`."""


@dataclass
class Dreamer:
    """All that stays the same during a round's evolution. A worker gets it once."""

    recipe: Recipe
    model: Model
    critic: Critic | None
    ensemble: Ensemble | None
    starts: Starts
    controller: ControllerShape
    parameters: np.ndarray
    """The controller's when the evolution began."""

    def __post_init__(self) -> None:
        self.first = self.controllers(self.parameters[None])

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(torch.tensor(array, dtype=torch.float32), self.model.device)

    def controllers(self, parameters: np.ndarray) -> Controllers:
        return Controllers(self.controller, self.tensor(parameters))

    def features(self, state: State) -> Tensor:
        return self.controller.features_of(self.model)(state)

    @torch.inference_mode()
    def score(self, candidates: Candidates) -> np.ndarray:
        """Each candidate's fitness."""
        recipe, critic = self.recipe, self.critic
        rng = np.random.default_rng(candidates.seed)
        terms = reward_terms(self.model, self.ensemble, recipe)
        if critic and self.controller.action.amounts:  # Fine choices need large logits.
            terms.append(self._restraint)
        policy = candidates.policy(self)
        decide = unsteady(self.controller, recipe)
        start = self.starts.state(candidates.starts, rng)
        dream = imagine(
            self.model, policy, decide, start, recipe.horizon, recipe.temperature, rng, terms
        )
        weights = weights_of_steps(dream.survivals * (critic.discount if critic else 1))
        returns = (weights[:-1] * (dream.rewards + dream.bonuses)).sum(0)
        if critic:
            returns += weights[-1] * critic(critic.inputs(dream.states[-1]))
        return candidates.fitness(returns.cpu().numpy().astype(np.float64))

    def _restraint(self, state: State, decision: Decision, after: State) -> Tensor:
        """The cost of large outputs, since no mutation moves a saturated action."""
        assert self.critic
        excess = functional.softshrink(decision.outputs, self.recipe.large_output)
        return -self.recipe.restraint * self.critic.scale * excess.square().mean(-1)


Score = Callable[[list[Candidates]], list[np.ndarray]]
"""`Dreamer.score` for each of a generation's tasks."""


def score_here(dreamer: Dreamer) -> Score:
    return lambda tasks: [dreamer.score(task) for task in tasks]


@dataclass(frozen=True)
class Vectors:
    """Candidates as any optimiser gives them. All meet the same starts and noise."""

    parameters: np.ndarray
    """`[P, size]`"""
    starts: np.ndarray
    seed: int

    def split(self, dreams: int) -> list[Candidates]:
        size = max(1, dreams // len(self.starts))
        whole = self.parameters
        return [replace(self, parameters=whole[n : n + size]) for n in range(0, len(whole), size)]

    def policy(self, dreamer: Dreamer) -> Policy:
        controllers = dreamer.controllers(self.parameters)
        return lambda state: controllers.network(dreamer.features(state))

    def fitness(self, returns: np.ndarray) -> np.ndarray:
        """Broken weights get NaN, though they may have chosen actions."""
        return np.where(np.isfinite(self.parameters).all(1), returns.mean(1), np.nan)
