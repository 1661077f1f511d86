"""The agent's networks, and the round that improves them."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from wm.agent.controller import controller_shape, first_parameters
from wm.agent.critic import (
    Critic,
    critic_shape,
    discount_for,
    dream_sizes,
    fit_critic,
    gathered,
    set_limits,
)
from wm.agent.encoders import encoder_shape, fit_encoder
from wm.agent.ensemble import Ensemble, ensemble_shape, fit_ensemble
from wm.agent.fitness import Dreamer, Score, score_here
from wm.agent.imagine import Policy, imagine, reward_terms, unsteady
from wm.agent.model import fit_model, model_shape, surely_remembers
from wm.agent.probes import needs_memory
from wm.agent.recipe import Recipe
from wm.agent.replay import Replay
from wm.agent.search import new_search, start_count
from wm.agent.starts import Starts, replayed_starts
from wm.envs import Interface
from wm.models import Controllers, ControllerShape, Model, Vae
from wm.models.actions import action_shape
from wm.seeds import private_global_random


class Evolution(NamedTuple):
    """How a round's search went."""

    generations: int
    first_fitness: np.ndarray
    last_fitness: np.ndarray
    """Those of the first and the last generation's candidates."""
    dream_steps_per_second: float


class Figures(NamedTuple):
    """How a round's learning went."""

    losses: dict[str, float]
    """The encoder's and the critic's, in training."""
    held_out: dict[str, float]
    """The model's on the held-out episodes, and those of trivial predictors."""
    evolution: Evolution


@dataclass
class Agent:
    recipe: Recipe
    interface: Interface
    encoder: Vae
    model: Model
    critic: Critic | None
    ensemble: Ensemble | None
    controller: ControllerShape
    parameters: np.ndarray
    """The controller's."""
    fresh: bool = False
    """Only the encoder has learned so far."""

    @torch.no_grad()
    def improve(
        self, replay: Replay, rng: Generator, scoring: Callable[[Dreamer], Score] = score_here
    ) -> Figures:
        """One round's learning, from all episodes so far."""
        recipe = self.recipe
        losses = {}
        if not self.fresh:
            losses = fit_encoder(self.encoder, replay, recipe, rng, fresh=False)
            replay.encode(self.encoder, recipe)
        held_out = fit_model(self.model, replay, recipe, rng, self.fresh)
        if self.ensemble and self.fresh:
            fit_ensemble(self.ensemble, self.model, replay.training, recipe, rng)
        if self.critic:
            losses["critic_loss"] = self._fit_critic(self.critic, replay, rng)
        evolution = self._evolve(replay, rng, scoring)
        self.fresh = False
        return Figures(losses, held_out, evolution)

    def _fit_critic(self, critic: Critic, replay: Replay, rng: Generator) -> float:
        """On dreams of the present controller."""
        recipe, model, data = self.recipe, self.model, replay.training
        discount = discount_for(self.interface.decisions, data, recipe)
        steps, count = dream_sizes(model, discount, recipe)
        starts = replayed_starts(data, model, rng, count, recipe.warmup, recipe.critic_stretch)
        policy = self.policy()
        decide = unsteady(self.controller, recipe)
        terms = reward_terms(model, self.ensemble, recipe)
        dreams = (
            imagine(model, policy, decide, start, steps, recipe.temperature, rng, terms)
            for start in starts.batches(rng)
        )
        dreamt = gathered(critic, dreams)
        critic.discount.fill_(discount)
        set_limits(critic, model, data, dreamt.bonuses, self.fresh)
        return fit_critic(critic, dreamt, recipe, rng)

    def _evolve(
        self, replay: Replay, rng: Generator, scoring: Callable[[Dreamer], Score]
    ) -> Evolution:
        recipe = self.recipe
        began = time.perf_counter()
        count = start_count(self.controller, recipe)
        starts = replayed_starts(replay.training, self.model, rng, count, recipe.warmup)
        dreamer = Dreamer(
            recipe, self.model, self.critic, self.ensemble, starts, self.controller, self.parameters
        )
        search = new_search(dreamer, rng)
        score = scoring(dreamer)
        means: deque[np.ndarray] = deque(maxlen=recipe.averaged_generations)
        scores = []
        for _ in range(recipe.first_generations if self.fresh else recipe.generations):
            fitness = np.concatenate(score(search.ask().split(recipe.dreams_per_task)))
            search.tell(fitness)
            means.append(np.array(search.mean))
            scores.append(fitness)
        self.parameters = np.stack(means).mean(0).astype(np.float32)
        dreamt = len(scores) * recipe.population * recipe.dreams_per_candidate * recipe.horizon
        speed = dreamt / (time.perf_counter() - began)
        return Evolution(len(scores), scores[0], scores[-1], speed)

    def policy(self) -> Policy:
        parameters = torch.tensor(self.parameters, device=self.model.device)
        controller = Controllers(self.controller, parameters[None])
        features = self.controller.features_of(self.model)
        return lambda state: controller.network(features(state))

    @torch.no_grad()
    def dreamt_returns(self, starts: Starts, count: int, steps: int, rng: Generator) -> np.ndarray:
        """Of whole episodes, played steadily, and with the model's rewards alone."""
        start = starts.state(rng.integers(len(starts.mean), size=count), rng)
        policy = self.policy()
        decide = self.controller.decision
        total = start.z.new_zeros(1, count)
        alive = start.z.new_ones(1, count)
        for _ in range(steps):  # One at a time, as a long dream's states would fill the memory.
            dream = imagine(self.model, policy, decide, start, 1, self.recipe.temperature, rng)
            total = total + alive * dream.rewards[0]
            alive = alive * dream.survivals[0]
            start = dream.states[-1]
        return total[0].cpu().numpy().astype(np.float64)


@torch.no_grad()
def new_agent(
    interface: Interface, recipe: Recipe, replay: Replay, rng: Generator, device: torch.device
) -> Agent:
    """The encoder learns first, since the model's form and the random features depend on it."""
    with private_global_random(int(rng.integers(2**31))):
        encoder = encoder_shape(interface, recipe).build().to(device)
        fit_encoder(encoder, replay, recipe, rng, fresh=True)
        replay.encode(encoder, recipe)
        action = action_shape(interface)
        remembers = surely_remembers(interface, recipe)
        if recipe.model == "auto" and not remembers:
            remembers = needs_memory(replay.training, action, recipe)
        model = model_shape(encoder.shape.latents, action, remembers, recipe).build().to(device)
        critic = critic_shape(model, recipe).build().to(device) if recipe.discount else None
        ensemble = ensemble_shape(model, recipe).build().to(device) if recipe.pessimism else None
    controller = controller_shape(model.shape, recipe)
    latents = replay.training.columns["mean"][: recipe.fewest_starts]
    parameters = first_parameters(controller, encoder, latents, recipe, rng)
    return Agent(
        recipe, interface, encoder, model, critic, ensemble, controller, parameters, fresh=True
    )
