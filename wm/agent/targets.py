"""How the critic learns beside the search, and how far the model has earned its trust."""

import copy
import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.critic import Critic
from wm.agent.encoded import Encoded
from wm.agent.experience import Experience
from wm.agent.fitness import Dreamer
from wm.agent.imagine import Actor, RewardTerm, predict
from wm.agent.lessons import Block, Teacher
from wm.agent.recipe import Recipe
from wm.agent.training import Descent, LastLoss, Trainer
from wm.compute.devices import upload, widest
from wm.compute.replaying import replayed
from wm.compute.threads import Lanes, at_once
from wm.models import Model, State
from wm.seeds import private_global_random


def discount_for(longest: int, data: Encoded, recipe: Recipe) -> float:
    """An episode has at most `longest` decisions."""
    if isinstance(recipe.discount, float):
        return recipe.discount
    per_root = recipe.view_per_root_with_endings if data.terminated.any() else recipe.view_per_root
    view = min(per_root * math.sqrt(data.lengths.sum()), longest, recipe.longest_view)
    return 1 - 1 / max(view, recipe.shortest_view)


def earned_trust(
    model: Model,
    critic: Critic,
    actor: Actor,
    unseen: Experience,
    recipe: Recipe,
    rng: Generator,
    terms: Sequence[RewardTerm] = (),
) -> Tensor:
    """The weight of a dreamt step against the critic alone, from 0 to 1.

    Both predict what real steps were worth that neither has learned from. Each is weighted by the
    inverse of its squared error.
    """

    rows = unseen.draw(rng, recipe.trust_steps)
    real = unseen.steps(rows)

    def worth(rewards: Tensor, survivals: Tensor, after: State) -> Tensor:
        after = after.as_one_row()
        gains = (term(real.state.as_one_row(), real.actions[None], after) for term in terms)
        later = critic.discount * survivals * critic(model, after, actor(after, rng))
        return rewards + sum(gains, later)[0]

    truth = worth(real.rewards, 1 - real.ended, unseen.states(rows + 1))
    step = predict(model, real.state, real.actions, recipe.temperature, rng)
    guesses = [worth(step.reward, step.survival, step.state)]
    guesses.append(critic(model, real.state, real.actions))
    of_dream, of_critic = widest((torch.stack(guesses) - truth).abs().mean(1)).square()
    return (of_critic / (of_critic + of_dream)).nan_to_num(0.5)


def _gains(terms: Sequence[RewardTerm], state: State, actions: Tensor, after: State) -> Tensor:
    return torch.stack([term(state, actions, after)[0] for term in terms]).sum(0)


def _bonuses(terms: Sequence[RewardTerm], experience: Experience) -> Tensor:
    """For each row, the sum of the reward terms for its step."""
    bonuses = torch.zeros_like(experience.rewards)
    gains = replayed(partial(_gains, terms), bonuses.device)
    for rows in experience.batches() if terms else ():
        state, after = (experience.states(own[None]) for own in (rows, rows + 1))
        bonuses[rows] = gains(state, experience.actions[rows][None], after)
    return bonuses


def _set_limits(critic: Critic, model: Model, data: Encoded, bonuses: Tensor, fresh: bool) -> None:
    """A `fresh` critic begins at the return of the mean reward. So does one whose values are now
    impossible, as when a first reward replaces the bonus: it would never quite unlearn them."""
    fading = 1 - widest(critic.discount)
    extremes = torch.tensor(data.reward_moments()[2:].T, dtype=fading.dtype)
    running, final = upload(extremes, fading.device)
    returns = torch.cat([running / fading, final]) if data.terminated.any() else running / fading
    critic.limits.copy_(torch.stack(returns.aminmax()))
    critic.limits += torch.stack(bonuses.aminmax()) / fading
    low, high = critic.limits
    impossible = (critic.centre - (low + high) / 2).abs() > high - low
    hazard = model.hazard_logit.sigmoid()
    reward = model.reward_mean[0].lerp(model.reward_mean[1], hazard)
    critic.forget(reward / (1 - critic.discount * (1 - hazard)), impossible | fresh)


class CriticTraining:
    """A round's updates. They keep pace with the generations, so that the values are those of
    the controller as it is.

    A copy of the critic learns one block of updates ahead, and the lessons of the block after that
    need no critic. So `lanes` may run both beside the search.
    """

    def __init__(
        self,
        dreamer: Dreamer,
        data: Encoded,
        experience: Experience,
        rng: Generator,
        fresh: bool,
        lanes: Lanes = at_once,
    ) -> None:
        assert dreamer.critic
        recipe, critic, self._lanes = dreamer.recipe, dreamer.critic, lanes
        self._recipe, self._shown = recipe, critic
        bonuses = _bonuses(dreamer.terms, experience)
        own = np.random.default_rng(rng.integers(2**62))
        _set_limits(critic, dreamer.model, data, bonuses, fresh)
        wanted = max(recipe.critics, recipe.critics_with_endings * bool(data.terminated.any()))
        critic.counted = wanted if fresh else critic.shape.members
        with private_global_random(int(rng.integers(2**31))):
            for _ in range(critic.shape.members, wanted):
                critic.add_member()
        self._critic = copy.deepcopy(critic)
        self._teacher = Teacher(dreamer, experience, bonuses, own)
        updates = recipe.critic_first_updates if fresh else recipe.critic_updates
        descent = Descent("critic", updates, recipe.critic_rate, recipe.critic_decay)
        self._trainer = Trainer(self._critic, descent, self._critic.loss)
        self._targets = replayed(partial(Block.targets, critic=self._critic), bonuses.device)
        self._begun: deque[Future[dict[str, Tensor]]] = deque()
        """The critic's weights after each block that is under way."""
        self._shown_updates = self._begun_updates = 0

    def begin(self, actor: Actor) -> None:
        """Keep two blocks under way. The `actor` must not change afterwards."""
        total = self._trainer.descent.updates
        while len(self._begun) < 2 and self._begun_updates < total:
            updates = min(self._recipe.target_updates, total - self._begun_updates)
            block = self._lanes("lessons", partial(self._teacher.block, actor, updates))
            self._begun.append(self._lanes("critic", partial(self._learn, block)))
            self._begun_updates += updates

    def advance(self, actor: Callable[[], Actor], share: float) -> None:
        """Until the dreamer's critic has had this `share` of the updates. `actor` gives a copy of
        the controller as it is."""
        while self._shown_updates < math.ceil(share * self._trainer.descent.updates):
            self.begin(actor())
            self._shown.load_state_dict(self._begun.popleft().result())
            self._shown_updates += self._recipe.target_updates

    def finish(self) -> LastLoss:
        self._shown.counted = self._shown.shape.members
        return self._trainer.finish()

    @torch.no_grad()
    def _learn(self, prepared: Future[Block]) -> dict[str, Tensor]:
        """A block's targets stay fixed, or the critic's guesses would feed on themselves."""
        critic, block = self._critic, prepared.result()
        inputs, returns = self._targets(block)
        critic.rescale(returns)
        returns = (returns - critic.centre) / critic.scale
        for rows in block.batches:
            self._trainer.step(inputs.index_select(0, rows), returns.index_select(0, rows))
        return {name: x.clone() for name, x in critic.state_dict().items()}
