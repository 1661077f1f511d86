"""What the critic learns from: real steps, and dreamt ones as far as the model has earned it."""

import copy
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.critic import Critic
from wm.agent.experience import Experience
from wm.agent.fitness import Dreamer
from wm.agent.imagine import Actor, RewardTerm, imagine, lambda_returns, predict
from wm.agent.recipe import Recipe
from wm.agent.training import Descent, LastLoss, Trainer
from wm.compute.devices import upload, widest
from wm.compute.replaying import replayed
from wm.compute.threads import Start, at_once
from wm.data.sequences import Sequences
from wm.models import Model, State
from wm.seeds import private_global_random

_SHARES = 20
"""oneDNN keeps memory for each size of batch that it has met, so there must be few."""


def discount_for(longest: int, data: Sequences, recipe: Recipe) -> float:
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
) -> float:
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
    errors = (torch.stack(guesses) - truth).abs().mean(1).cpu().numpy()
    of_dream, of_critic = (float(error) ** 2 for error in errors)
    return of_critic / (of_critic + of_dream) if of_critic + of_dream > 0 else 0.5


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


def _set_limits(
    critic: Critic, model: Model, data: Sequences, bonuses: Tensor, fresh: bool
) -> None:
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


class Segments(NamedTuple):
    """Steps in their order, real or dreamt. Each entry is `[T, N, ...]`."""

    states: State
    actions: Tensor
    rewards: Tensor
    survivals: Tensor
    next_states: State
    follows: Tensor | float = 1.0
    """`[T - 1, N]`: 1 where the next step goes on from this one."""


def segment_returns(segments: Segments, dreamer: Dreamer, actor: Actor, rng: Generator) -> Tensor:
    """`[T, N]`: Q(λ). What followed counts as far as the actor would have acted alike, so the
    returns are its own, and not those of the noise or of an earlier controller."""
    recipe, critic = dreamer.recipe, dreamer.critic
    assert critic
    wanted = actor(segments.next_states, rng)
    values = critic(dreamer.model, segments.next_states, wanted)
    action = actor.shape.action
    gaps = wanted[:-1] - segments.actions[1:]
    of_choices, of_amounts = gaps.split([len(action.categories), action.amounts], -1)
    distances = of_amounts.square().sum(-1) / max(action.amounts, 1) / recipe.trace_reach**2
    traces = recipe.trace * segments.follows * (of_choices == 0).all(-1) * (-distances).exp()
    continues = critic.discount * segments.survivals
    returns = lambda_returns([*segments.rewards], [*continues], [*values], [*traces, 0.0])
    return torch.stack(returns)


def _lessons(
    dreamer: Dreamer, actor: Actor, segments: Segments, rng: Generator
) -> tuple[Tensor, Tensor]:
    """The critic's inputs `[N, F]` and their returns `[N]`."""
    assert dreamer.critic
    inputs = dreamer.critic.inputs(dreamer.model, segments.states, segments.actions)
    return inputs.flatten(0, 1), segment_returns(segments, dreamer, actor, rng).flatten()


def _dreamt_segments(
    dreamer: Dreamer, actor: Actor, start: State, steps: int, rng: Generator
) -> Segments:
    """From real states on, with actions around the actor's that were never tried. They also
    teach the critic the states in which evolution's dreams end."""
    recipe, model = dreamer.recipe, dreamer.model
    trying = replace(actor, jitter=recipe.trial_jitter, sharpness=recipe.trial_sharpness)
    dream = imagine(model, trying, start, steps, recipe.temperature, rng, dreamer.terms)
    states = model.joined(dream.states)
    actions, rewards, survivals = (torch.cat(own) for own in dream[1:])
    return Segments(states[:-1], actions, rewards, survivals, states[1:])


class CriticTraining:
    """A round's updates. They keep pace with the generations, so that the values are those of
    the controller as it is.

    A copy of the critic learns one block of updates ahead, so `start` may run that beside the
    search.
    """

    def __init__(
        self,
        dreamer: Dreamer,
        data: Sequences,
        experience: Experience,
        rng: Generator,
        fresh: bool,
        start: Start = at_once,
    ) -> None:
        assert dreamer.critic
        self.recipe, self.model, self._shown = dreamer.recipe, dreamer.model, dreamer.critic
        self.experience, self._start = experience, start
        self._rng = np.random.default_rng(rng.integers(2**62))
        recipe, critic = self.recipe, dreamer.critic
        self._dreamt_share = round(_SHARES * recipe.dreamt_share * dreamer.trust**2) / _SHARES
        bonuses = _bonuses(dreamer.terms, experience)
        self.rewards = experience.rewards + bonuses
        _set_limits(critic, self.model, data, bonuses, fresh)
        wanted = max(recipe.critics, recipe.critics_with_endings * bool(data.terminated.any()))
        critic.counted = wanted if fresh else critic.shape.members
        with private_global_random(int(rng.integers(2**31))):
            for _ in range(critic.shape.members, wanted):
                critic.add_member()
        self.critic = copy.deepcopy(critic)
        dreamer, self._steps = replace(dreamer, critic=self.critic), dreamer.steps
        updates = recipe.critic_first_updates if fresh else recipe.critic_updates
        descent = Descent("critic", updates, recipe.critic_rate, recipe.critic_decay)
        self._trainer = Trainer(self.critic, descent, self.critic.loss)
        self._dream = replayed(partial(_dreamt_segments, dreamer), self.model.device)
        self._lessons = replayed(partial(_lessons, dreamer), self.model.device)
        self._block: Future[None] | None = None
        self._shown_updates = 0

    def advance(self, actor: Callable[[], Actor], share: float) -> None:
        """Until the dreamer's critic has had this `share` of the updates. `actor` gives a copy of
        the controller as it is."""
        total = self._trainer.descent.updates
        while self._shown_updates < math.ceil(share * total):
            learn = partial(self._learn_a_block, replace(actor(), jitter=self.recipe.jitter))
            (self._block or self._start(learn)).result()
            self._shown.load_state_dict(self.critic.state_dict())
            self._shown_updates = self._trainer.updates
            self._block = self._start(learn) if self._shown_updates < total else None

    def finish(self) -> LastLoss:
        self._shown.counted = self._shown.shape.members
        return self._trainer.finish()

    @torch.no_grad()
    def _learn_a_block(self, actor: Actor) -> None:
        """Its updates have the same targets, or the critic's guesses would feed on themselves."""
        recipe, critic, trainer = self.recipe, self.critic, self._trainer
        updates = min(recipe.target_updates, trainer.descent.updates - trainer.updates)
        inputs, returns = self._targets(actor, updates * recipe.critic_batch_size)
        critic.rescale(returns)
        returns = (returns - critic.centre) / critic.scale
        order = self._rng.permutation(len(returns))[: updates * recipe.critic_batch_size]
        for rows in upload(torch.from_numpy(order), inputs.device).chunk(updates):
            trainer.step(inputs.index_select(0, rows), returns.index_select(0, rows))

    def _targets(self, actor: Actor, count: int) -> tuple[Tensor, Tensor]:
        """The critic's inputs `[N, F]` and their returns `[N]`, for at least `count` steps."""
        dreamt = int(self._dreamt_share * count)
        parts = [self._dreamt(actor, dreamt)] if dreamt else []
        if dreamt < count:
            parts.append(self._real(count - dreamt))
        inputs, returns = zip(*(self._lessons(actor, x, self._rng) for x in parts), strict=True)
        return torch.cat(inputs), torch.cat(returns)

    def _real(self, count: int) -> Segments:
        experience, length = self.experience, self.recipe.segment_steps
        rows, follows = experience.segments(self._rng, length, -(-count // length))
        return Segments(
            experience.states(rows),
            experience.actions[rows],
            self.rewards[rows],
            1 - experience.ended[rows],
            experience.states(rows + 1),
            follows[:-1],
        )

    def _dreamt(self, actor: Actor, count: int) -> Segments:
        rows = self.experience.draw(self._rng, -(-count // self._steps))
        return self._dream(actor, self.experience.starts(rows[None]), self._steps, self._rng)
