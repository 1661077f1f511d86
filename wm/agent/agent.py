"""The agent's networks, and the round that improves them."""

import pkgutil
import time
from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.anchor import Anchor, anchor_shape
from wm.agent.controller import controller_shape, first_parameters
from wm.agent.critic import Critic, critic_shape
from wm.agent.encoders import encoder_shape, fit_encoder, needs_new_units, placed
from wm.agent.ensemble import Ensemble, Pessimism, ensemble_shape, fit_ensemble
from wm.agent.experience import Experience
from wm.agent.explore import fit_novelty, novelty_weight
from wm.agent.fitness import Dreamer, Score, score_here
from wm.agent.imagine import Actor, RewardTerm, Steer, imagine, outputs_of
from wm.agent.limits import external_latents, limit_terms
from wm.agent.modelling import fit_model, held_out_figures, model_shape
from wm.agent.recipe import Recipe
from wm.agent.replay import Replay
from wm.agent.search import new_search
from wm.agent.targets import CriticTraining, discount_for, earned_trust
from wm.agent.training import checked_at_the_end
from wm.compute.devices import upload, widest
from wm.compute.replaying import replayed
from wm.compute.threads import Lanes, at_once
from wm.envs import Interface
from wm.envs.plant import Plant
from wm.models import ControllerShape, Model, State, Vae, weights_of
from wm.real.policy import Snapshot
from wm.seeds import private_global_random

_WHOLE_DREAMS = 32


class Evolution(NamedTuple):
    """How a round's search went."""

    generations: int
    first_fitness: np.ndarray
    last_fitness: np.ndarray
    """Those of the first and the last generation's candidates."""
    dream_steps_per_second: float
    """While the critic learns beside it."""


class Figures(NamedTuple):
    """How a round's learning went."""

    scalars: dict[str, float]
    """The trust, and the encoder's and the critic's losses in training."""
    held_out: dict[str, float]
    """The model's losses on the held-out episodes, and those of trivial predictors."""
    evolution: Evolution
    dreamt: np.ndarray
    """The returns of the whole dreams."""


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
    plant: Plant = Plant()  # noqa: RUF009  (It is frozen.)
    anchor: Anchor | None = None

    @torch.no_grad()
    def improve(
        self,
        replay: Replay,
        rng: Generator,
        score: Score = score_here,
        lanes: Lanes = at_once,
        dreamt_decisions: int = 0,
    ) -> Figures:
        """One round's learning, from all episodes so far. With `dreamt_decisions`, it ends by
        dreaming whole episodes of that length."""
        recipe, model = self.recipe, self.model
        new_units = self.fresh or needs_new_units(self.encoder, replay, recipe)
        replay.external = external_latents(self.plant, self.encoder)
        with checked_at_the_end() as losses:
            if not self.fresh:
                if new_units:
                    losses += fit_encoder(self.encoder, self.interface, replay, recipe, rng, False)
                replay.encode(self.encoder, recipe, model.device)
            data, trust = replay.training, self._trust(replay, rng)

            data.calibrate(model, rng, new_units)
            experience, model_loss = fit_model(model, replay, recipe, rng, self.fresh)
            losses.append(model_loss)
            if self.ensemble and new_units:
                fit_ensemble(self.ensemble, model, experience, recipe, rng)
            self.before_the_search(replay, experience, rng, new_units)
            terms = self._reward_terms(replay, experience, rng)

            networks = (model, self.critic, self.controller)
            dreamer = Dreamer(recipe, *networks, trust, terms, self._steer)
            generations = recipe.first_generations if self.fresh else recipe.generations
            training = None
            if self.critic:
                self.critic.discount.fill_(discount_for(self.interface.decisions, data, recipe))
                training = CriticTraining(dreamer, data, experience, rng, self.fresh, lanes)
                training.begin(self._actor(self._parameters()))
            search = new_search(dreamer, self._parameters(), experience, rng)
            means: deque[Tensor] = deque(maxlen=recipe.averaged_generations)
            scores, began = [], time.perf_counter()
            for number in range(1, generations + 1):
                if training:
                    training.advance(lambda: self._actor(search.mean.clone()), number / generations)
                tasks = search.ask().split(recipe.dreams_per_task)
                scores.append(torch.cat(score(dreamer, tasks)))
                search.tell(scores[-1])
                means.append(search.mean.clone())
            parameters = torch.stack(list(means)).mean(0)
            if training:
                losses.append(training.finish())

            held_out = held_out_figures(model, replay.held_out, recipe, rng)
            dreamt = torch.zeros(0)
            if dreamt_decisions:
                firsts = data.at(rng.choice(data.first_rows, _WHOLE_DREAMS))
                dreamt = self.dreamt_returns(firsts, dreamt_decisions, rng, parameters)
            steps = generations * recipe.population * recipe.dreams_per_candidate * dreamer.length

        # A GPU had all its work before the first of these readings, so they wait only once.
        self.parameters, self.fresh = parameters.cpu().numpy(), False
        scalars = {f"{x.name}_loss": float(x.loss) for x in losses if x is not model_loss}
        first, last, returns = (x.cpu().double().numpy() for x in (scores[0], scores[-1], dreamt))
        evolution = Evolution(generations, first, last, int(steps) / (time.perf_counter() - began))
        errors = {name: float(x) for name, x in held_out.items()}
        return Figures(scalars | {"trust": float(trust)}, errors, evolution, returns)

    def before_the_search(
        self, replay: Replay, experience: Experience, rng: Generator, new_units: bool
    ) -> None:
        """For a subclass that has more to learn from a round's steps."""

    def snapshot(self) -> Snapshot:
        return Snapshot(
            self.interface,
            weights_of(self.encoder),
            weights_of(self.model),
            self.controller,
            self.parameters,
            weights_of(self.critic) if self.critic else None,
            weights_of(self.ensemble) if self.ensemble else None,
            weights_of(self.anchor) if self.anchor else None,
        )

    def _trust(self, replay: Replay, rng: Generator) -> Tensor:
        """It must be asked before the round's steps are learned from."""
        recipe = self.recipe
        known = widest(torch.empty((), device=self.model.device)).fill_
        if not self.critic:
            return known(1)
        if recipe.trust != "auto":
            return known(recipe.trust)
        if self.fresh:
            return known(recipe.first_trust)
        few = replace(recipe, working_steps=2 * recipe.regression_starts)
        terms = self._reward_terms(replay, Experience(replay.training, self.model, few, rng), rng)
        unseen = Experience(replay.unseen(), self.model, few, rng)
        actor = self._actor(self._parameters())
        return earned_trust(self.model, self.critic, actor, unseen, recipe, rng, terms)

    def _reward_terms(
        self, replay: Replay, experience: Experience, rng: Generator
    ) -> list[RewardTerm]:
        """For real steps and dreamt ones alike. A bonus or a penalty belongs here."""
        recipe = self.recipe
        terms: list[RewardTerm] = [pkgutil.resolve_name(name) for name in recipe.reward_terms]
        if weight := novelty_weight(replay.training, replay.decisions, recipe):
            terms.append(fit_novelty(self.model, experience, weight, recipe, rng))
        if self.ensemble:
            terms.append(Pessimism(self.ensemble, self.model, recipe.largest_penalty))
        return terms + limit_terms(
            self.plant, self.encoder, self.model, replay.training, recipe, rng
        )

    @property
    def _steer(self) -> Steer | None:
        return partial(self.anchor.steer, self.model) if self.anchor else None

    def _parameters(self) -> Tensor:
        return upload(torch.tensor(self.parameters), self.model.device)

    def _actor(self, parameters: Tensor) -> Actor:
        outputs = outputs_of(self.controller, parameters[None], self.model)
        return Actor(self.controller, outputs, steer=self._steer)

    @torch.no_grad()
    def dreamt_returns(self, z: Tensor, steps: int, rng: Generator, parameters: Tensor) -> Tensor:
        """Of whole episodes that begin at `z` `[N, Z]`, with the model's rewards alone."""
        state = State(z[None], *self.model.blank(1, len(z)))
        dream_of = replayed(partial(imagine, self.model, self._actor(parameters)), z.device)
        total = z.new_zeros(1, len(z))
        alive = z.new_ones(1, len(z))
        for _ in range(steps):  # One at a time, as a long dream's states would fill the memory.
            dream = dream_of(state, 1, self.recipe.temperature, rng)
            total = total + alive * dream.rewards[0]
            alive = alive * dream.survivals[0]
            state = dream.states[-1]
        return total[0]


@torch.no_grad()
def new_agent(
    interface: Interface,
    recipe: Recipe,
    replay: Replay,
    rng: Generator,
    device: torch.device,
    plant: Plant = Plant(),  # noqa: B008
) -> Agent:
    """The encoder learns first, since the controller's first features depend on it."""
    with private_global_random(int(rng.integers(2**31))):
        encoder = placed(encoder_shape(interface, recipe).build(), device)
        for loss in fit_encoder(encoder, interface, replay, recipe, rng, fresh=True):
            loss.checked()
        replay.external = external_latents(plant, encoder)
        replay.encode(encoder, recipe, device)
        model = model_shape(interface, recipe).build().to(device)
        critic = critic_shape(model.shape, recipe).build().to(device) if recipe.discount else None
        ensemble = ensemble_shape(model, recipe).build().to(device) if recipe.pessimism else None
        anchor = anchor_shape(model.shape, recipe, plant).build() if plant.max_change else None
    controller = controller_shape(model.shape, recipe)
    latents = replay.training.z[: recipe.regression_starts].cpu().numpy()
    parameters = first_parameters(controller, model.shape, encoder, latents, recipe, rng)
    networks = (encoder, model, critic, ensemble, controller, parameters)
    return Agent(recipe, interface, *networks, True, plant, anchor and anchor.to(device))
