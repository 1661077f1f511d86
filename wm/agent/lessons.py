"""What the critic learns from: real steps, and dreamt ones as far as the model is trusted."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.critic import Critic
from wm.agent.experience import Experience
from wm.agent.fitness import Dreamer
from wm.agent.imagine import Actor, imagine, lambda_returns
from wm.compute.devices import upload
from wm.compute.replaying import replayed
from wm.models import State

_SHARES = 20
"""oneDNN keeps memory for each size of batch that it has met, so there must be few."""
_STEPS_FOR_EACH_DREAM = 5
"""The fewest in a block. Dreams are shorter only at a trust that also makes their share small."""


class Segments(NamedTuple):
    """Steps in their order, real or dreamt. Each entry is `[T, N, ...]`."""

    states: State
    actions: Tensor
    rewards: Tensor
    survivals: Tensor
    next_states: State
    follows: Tensor
    """`[T - 1, N or 1]`: 1 where the next step goes on from this one."""


class Lessons(NamedTuple):
    """Segments, worked out as far as that needs none of the critic's weights."""

    inputs: Tensor
    next_inputs: Tensor
    """The critic's, of the next state and what the actor would do in it."""
    rewards: Tensor
    continues: Tensor
    traces: Tensor

    def returns(self, critic: Critic) -> Tensor:
        """`[T, N]`: Q(λ)."""
        values, traces = critic.values(self.next_inputs), [*self.traces, 0.0]
        return torch.stack(lambda_returns([*self.rewards], [*self.continues], [*values], traces))


def lessons_of(dreamer: Dreamer, actor: Actor, segments: Segments, rng: Generator) -> Lessons:
    """What followed counts as far as the actor would have acted alike, so the returns are its own,
    and not those of the noise or of an earlier controller."""
    recipe, model, critic = dreamer.recipe, dreamer.model, dreamer.critic
    assert critic
    wanted = actor(segments.next_states, rng)
    action = actor.shape.action
    gaps = wanted[:-1] - segments.actions[1:]
    of_choices, of_amounts = gaps.split([len(action.categories), action.amounts], -1)
    distances = of_amounts.square().sum(-1) / max(action.amounts, 1) / recipe.trace_reach**2
    return Lessons(
        critic.inputs(model, segments.states, segments.actions),
        critic.inputs(model, segments.next_states, wanted),
        segments.rewards,
        critic.discount * segments.survivals,
        recipe.trace * segments.follows * (of_choices == 0).all(-1) * (-distances).exp(),
    )


def _dreamt_segments(dreamer: Dreamer, actor: Actor, start: State, rng: Generator) -> Segments:
    """From real states on, with actions around the actor's that were never tried. They also
    teach the critic the states in which evolution's dreams end."""
    recipe, model, follows = dreamer.recipe, dreamer.model, dreamer.follows()
    trying = replace(actor, jitter=recipe.trial_jitter, sharpness=recipe.trial_sharpness)
    dream = imagine(model, trying, start, len(follows), recipe.temperature, rng, dreamer.terms)
    states = model.joined(dream.states)
    actions, rewards, survivals = (torch.cat(own) for own in dream[1:])
    return Segments(states[:-1], actions, rewards, survivals, states[1:], follows[:-1, None])


class Block(NamedTuple):
    """All that some updates learn from."""

    parts: list[Lessons]
    counted: Tensor | None
    """Where they are padded, the places of the steps that count."""
    batches: Tensor
    """`[updates, B]`: places in the `targets`."""

    def targets(self, critic: Critic) -> tuple[Tensor, Tensor]:
        """The critic's inputs `[N, F]` and their returns `[N]`."""
        inputs = torch.cat([part.inputs.flatten(0, 1) for part in self.parts])
        returns = torch.cat([part.returns(critic).flatten() for part in self.parts])
        rows = slice(None) if self.counted is None else self.counted
        return inputs[rows], returns[rows]


class Teacher:
    """Draws the blocks of a round. `bonuses` are the reward terms of the real steps."""

    def __init__(
        self, dreamer: Dreamer, experience: Experience, bonuses: Tensor, rng: Generator
    ) -> None:
        self._dreamer, self._experience, self._rng = dreamer, experience, rng
        self._recipe, self._device = dreamer.recipe, dreamer.model.device
        self._rewards = experience.rewards + bonuses
        self._share = (_SHARES * self._recipe.dreamt_share * dreamer.trust**2).round() / _SHARES
        self._length = dreamer.length.clamp(min=1)
        self._dream = replayed(partial(_dreamt_segments, dreamer), self._device)
        self._lessons = replayed(partial(lessons_of, dreamer), self._device)

    @torch.no_grad()
    def block(self, actor: Actor, updates: int) -> Block:
        dreamer, recipe = self._dreamer, self._recipe
        actor, count = replace(actor, jitter=recipe.jitter), updates * recipe.critic_batch_size
        dreamt = (self._share * count).long()
        segments = []
        most = -(-count // min(recipe.horizon, _STEPS_FOR_EACH_DREAM))
        if dreams := dreamer.room_for(-(-dreamt // self._length), most):
            starts = self._experience.starts(self._experience.draw(self._rng, dreams)[None])
            segments.append(self._dream(actor, starts, self._rng))
        if real := dreamer.room_for(count - dreamt, count):
            segments.append(self._real(real))
        parts = [self._lessons(actor, each, self._rng) for each in segments]
        counted = self._counted(parts, dreamt, count) if dreamer.is_padded else None
        steps = count if dreamer.is_padded else sum(part.rewards.numel() for part in parts)
        order = torch.from_numpy(self._rng.permutation(steps)[:count])
        return Block(parts, counted, upload(order, self._device).view(updates, -1))

    def _real(self, count: int) -> Segments:
        experience, length = self._experience, self._recipe.segment_steps
        rows, follows = experience.segments(self._rng, length, -(-count // length))
        return Segments(
            experience.states(rows),
            experience.actions[rows],
            self._rewards[rows],
            1 - experience.ended[rows],
            experience.states(rows + 1),
            follows[:-1],
        )

    def _counted(self, parts: list[Lessons], dreamt: Tensor, count: int) -> Tensor:
        """The first `dreamt` steps within the dreams' length, and then real ones."""
        (horizon, dreams), (length, segments) = (part.rewards.shape for part in parts)
        numbers = torch.arange(count, device=self._device)
        of_dreams = numbers % self._length * dreams + numbers // self._length
        of_real = horizon * dreams + numbers % length * segments + numbers // length
        return of_dreams.where(numbers < dreamt, of_real)
