"""What the logs' own controller would earn without its test signal, where nobody can call it.

Its clone alone would flatter a rival: a clone of a PI controller, for one, forgets its integral.
So the clone also plays with a test signal like the logs'. What it then earns less than the logs
really did is what it lacks.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from wm.models import State
from wm.plant.caution import clone_in
from wm.plant.trial import Player, Windows
from wm.real.policy import ControllerPolicy, Snapshot

_REDRAWS = 3


def free_clone(snapshot: Snapshot) -> ControllerPolicy:
    """The logs' controller did not keep to the agent's `max_change`."""
    anchor = clone_in(snapshot).anchor
    assert anchor
    free = replace(anchor, shape=replace(anchor.shape, max_change=()))
    return ControllerPolicy(replace(snapshot, anchor=free))


def dithered_clones(clone: ControllerPolicy, windows: Windows) -> list[Player]:
    """In each window, they depart from the clone as the logs did at another time."""
    logged, wanted = windows.actions.numpy(), _wanted(clone, windows)
    steps, count, size = logged.shape
    is_a_choice = np.arange(size) < len(clone.model.shape.action.categories)

    def player(shift: int) -> Player:
        later = shift * steps // (_REDRAWS + 1)
        taken, usual = (np.roll(x, (later, shift), (0, 1)) for x in (logged, wanted))

        def begin(rows: int) -> Callable[[Tensor], np.ndarray]:
            state = clone.start(range(rows))
            pairs = zip(*(np.tile(x, (1, rows // count, 1)) for x in (taken, usual)), strict=True)

            def disturb(own: np.ndarray) -> np.ndarray:
                other, its_clone = next(pairs)
                choices = np.where(other == its_clone, own, other)
                return np.where(is_a_choice, choices, (own + other - its_clone).clip(-1, 1))

            def act(z: Tensor) -> np.ndarray:
                nonlocal state
                actions, state = clone.act_on_latents(z, state, disturb)
                return actions

            return act

        return begin

    return [player(shift) for shift in range(1, _REDRAWS + 1)]


def _wanted(clone: ControllerPolicy, windows: Windows) -> np.ndarray:
    """`[T, N, A]`: what it would have done at each logged step."""
    states = clone.model.states_along(windows.z.transpose(0, 1), windows.actions.transpose(0, 1))
    rows = State(*(x.transpose(0, 1).flatten(0, 1) for x in (states.z, *states.memory)))
    uniform = np.zeros(windows.actions.flatten(0, 1).shape, np.float32)
    wanted = clone.decide(rows.as_one_row(), uniform).reshape(windows.actions.shape)
    return wanted[windows.firsts.numpy(), np.arange(wanted.shape[1])]


def operators_returns(clone: Tensor, dithered: Tensor, windows: Windows) -> Tensor:
    """`[K, N]`, from the clone's returns and those `[P, K, N]` of its dithered kin. On average they
    are no less than the clone's."""
    lack = (windows.rewards * windows.real).sum(0) - dithered.mean(0)
    return clone + lack - lack.mean().clamp(max=0)
