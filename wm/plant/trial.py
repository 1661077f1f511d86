"""Replay real episodes as they would have gone under another controller.

What a model fails to predict of a real step is taken for a disturbance: noise, a load, or whatever
was not logged. It is added again in the dream. So the logged actions give the logged episode back,
and two controllers meet the same days.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.encoded import Encoded
from wm.agent.imagine import predict
from wm.agent.recipe import Recipe
from wm.envs import Policy
from wm.models import Model, State, Vae
from wm.real.policy import ControllerPolicy

Player = Callable[[int], Callable[[Tensor], np.ndarray]]
"""Given a number of rows: a controller from their latents `[B, Z]` to their actions `[B, A]`."""

_STEADY = 1e-12
"""The temperature. The disturbances are the noise."""


def player_of(policy: Policy, encoder: Vae) -> Player:
    """A policy that is not ours is shown the observations that the latents stand for."""

    def begin(rows: int) -> Callable[[Tensor], np.ndarray]:
        state = policy.start(range(rows))

        def act(z: Tensor) -> np.ndarray:
            nonlocal state
            if isinstance(policy, ControllerPolicy) and policy.encoder is encoder:
                actions, state = policy.act_on_latents(z, state)
            else:
                seen = {name: x.numpy() for name, x in encoder.decode(z).items()}
                actions, state = policy.act(seen, state)
            return actions

        return act

    return begin


@dataclass(frozen=True)
class Windows:
    """Stretches of real episodes. One that is shorter than the others repeats its steps."""

    z: Tensor
    next_z: Tensor
    actions: Tensor
    rewards: Tensor
    """Each is `[T, N, ...]`."""
    real: Tensor
    """`[T, N]`: 1 for a step's first showing."""
    ended: Tensor
    """`[T, N]`: 1 for a termination."""
    counted: Tensor
    """`[T, N]`: 1 until time is up. Another controller may outlast a termination."""
    per_episode: float
    """How many windows make an episode."""
    external: list[int]

    @property
    def firsts(self) -> Tensor:
        """`[T, N]`: the place of each step's first showing."""
        return torch.arange(len(self.real))[:, None] % self.real.sum(0).long()


def windows_of(data: Encoded, recipe: Recipe) -> Windows:
    """They are spread evenly over the data."""
    counts = -(-data.lengths // recipe.trial_steps)
    spans = [
        (first + own[0], len(own), ended and own[-1] == length - 1)
        for first, length, ended, count in zip(
            data.first_rows, data.lengths, data.terminated, counts, strict=True
        )
        for own in np.array_split(np.arange(length), count)
    ]
    kept = spans[:: -(-len(spans) // recipe.trial_windows)]
    firsts, lengths, terminated = map(np.array, zip(*kept, strict=True))
    steps = np.arange(lengths.max())[:, None]
    rows, z = firsts + steps % lengths, data.z.cpu().numpy()
    real, ended = steps < lengths, terminated & (steps % lengths == lengths - 1)
    # What follows a termination is often blank.
    arrays = [z[rows], z[rows + ~ended], data.columns["action"][rows], data.columns["reward"][rows]]
    own = [torch.from_numpy(x).float() for x in (*arrays, real, ended, real | terminated)]
    z_, next_z, actions, rewards, real_, ended_, counted = own
    return Windows(
        z_, next_z, actions, rewards, real_, ended_, counted, float(counts.mean()), data.external
    )


class Step(NamedTuple):
    """Each is `[P, K, N, ...]`, for P players."""

    z: Tensor
    actions: Tensor
    next_z: Tensor
    rewards: Tensor
    alive: Tensor
    """The chance that the episode has come this far, and 0 once time is up."""
    survival: Tensor


class Disturbances(NamedTuple):
    """Each is `[T, K, N, ...]`."""

    z: Tensor
    rewards: Tensor
    loads: Tensor | None = None
    """Added to the actions on their way to the plant."""


def disturbances_in(models: Sequence[Model], windows: Windows, rng: Generator) -> Disturbances:
    """A flag has none, as it is drawn anew."""
    firsts = windows.firsts, torch.arange(windows.real.shape[1])
    goes_on, found = 1 - windows.ended, []
    for model in models:
        along = model.states_along(windows.z.transpose(0, 1), windows.actions.transpose(0, 1))
        states = State(*(x.transpose(0, 1) for x in (along.z, *along.memory)))
        step = predict(model, states, windows.actions, _STEADY, rng)
        errors = (windows.next_z - step.state.z) * (1 - model.get_buffer("flags"))
        rewards = windows.rewards - step.rewards[..., 0]
        found.append(((errors * goes_on[..., None])[firsts], (rewards * goes_on)[firsts]))
    return Disturbances(*(torch.stack(part, 1) for part in zip(*found, strict=True)))


def replay(
    models: Sequence[Model],
    players: Sequence[Player],
    windows: Windows,
    disturbances: Disturbances,
    rng: Generator,
) -> Iterator[Step]:
    """Every player begins each window afresh, as it would an episode."""
    grid = (len(players), len(models), windows.z.shape[1])
    acting = [player(grid[1] * grid[2]) for player in players]
    memories = [model.blank(grid[0], grid[2]) for model in models]
    z, alive = windows.z[0].expand(*grid, -1), torch.ones(grid)
    for number, counted in enumerate(windows.counted):
        chosen = np.stack([act(own.flatten(0, 1)) for act, own in zip(acting, z, strict=True)])
        actions = torch.from_numpy(chosen).nan_to_num().unflatten(1, grid[1:])
        given = actions if disturbances.loads is None else actions + disturbances.loads[number]
        steps = [
            predict(model, State(z[:, k], *memories[k]), given[:, k], _STEADY, rng)
            for k, model in enumerate(models)
        ]
        memories = [step.state.memory for step in steps]
        outcomes = ((step.state.z, step.reward, step.survival) for step in steps)
        next_z, rewards, survival = (torch.stack(x, 1) for x in zip(*outcomes, strict=True))
        next_z = next_z + disturbances.z[number]
        next_z[..., windows.external] = windows.next_z[number][:, windows.external]
        rewards = rewards + survival * disturbances.rewards[number]
        yield Step(z, actions, next_z, rewards, alive * counted, survival)
        z, alive = next_z, alive * survival
