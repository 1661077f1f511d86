"""What an engineer reads of a trial, as arrays in the user's own units."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.envs import Interface
from wm.envs.menu import whole_of
from wm.files import Arrays
from wm.models import Model, Vae
from wm.plant.trial import Disturbances, Player, Step, Windows, replay

SETTLING = 100
"""The steps before a step response's step, and after it."""
LOAD = 0.1
"""Of half an amount's range."""
_MOST_RESPONSES = 3


def in_users_units(actions: np.ndarray, interface: Interface) -> np.ndarray:
    """`[..., A]` in our form, as the numbers of `flat`."""
    codec, whole = interface.action, whole_of(interface.action)
    if whole is not codec:
        return np.asarray(np.array(codec.entries)[actions[..., 0].astype(int)])  # type: ignore[union-attr]
    low, high, choice = whole.bounds
    own = actions[..., np.argsort(choice == 0, kind="stable").argsort()]
    return np.asarray(low + np.where(choice, own, (own + 1) * (high - low) / 2))


def courses(steps: Iterable[Step], encoder: Vae, interface: Interface) -> Arrays:
    """`vector` `[T, P, K, N, V]` after each step, `action`, and `alive`."""
    rows = [(step.next_z, step.actions, step.alive) for step in steps]
    z, actions, alive = (torch.stack(part) for part in zip(*rows, strict=True))
    vector = encoder.decode(z.flatten(0, -2))["vector"].unflatten(0, alive.shape)
    own = in_users_units(actions.numpy(), interface).astype(np.float32)
    return {"vector": vector.numpy(), "action": own, "alive": alive.numpy()}


def step_responses(
    models: Sequence[Model],
    players: Sequence[Player],
    windows: Windows,
    stepped: Sequence[int],
    rng: Generator,
) -> list[Step]:
    """Without noise, from the data's middle. One window for each of the `stepped` latents, which
    rises by its deviation. Without any, one for each amount, which gets a load."""
    action = models[0].shape.action
    amounts = range(len(action.categories), action.size)
    places = list(stepped or amounts)[:_MOST_RESPONSES]
    if not places:
        return []
    seen = windows.z[windows.real > 0]
    middle = seen[(seen - seen.median(0).values).square().sum(1).argmin()]
    grid = (2 * SETTLING, len(places))
    z, loads = middle.repeat(*grid, 1), torch.zeros(grid[0], 1, grid[1], action.size)
    for window, place in enumerate(places):
        if stepped:
            z[SETTLING:, window, place] += _towards_the_middle(seen[:, place], middle[place])
        else:
            loads[SETTLING:, 0, window, place] = LOAD
    calm = Disturbances(torch.zeros(grid[0], 1, 1, 1), torch.zeros(grid[0], 1, 1), loads)
    quiet = replace(windows, z=z, next_z=z, counted=torch.ones(grid))
    return list(replay(models, players, quiet, calm, rng))


def _towards_the_middle(values: Tensor, start: Tensor) -> Tensor:
    return values.std(correction=0) * (1 if start <= values.mean() else -1)
