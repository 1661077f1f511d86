"""Dreams of testing, and the policy that acts in them and in the application.

A actions are offered on S screens, at most W on each. P policies each have R dreams.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

OUTCOMES = 4
STAY = -1
DISCOUNT = 0.7
"""What a find is worth if it takes one step more."""

_SWEEPS = 5
_TINY = 1e-6


@dataclass(frozen=True)
class World:
    """The model at one moment. The last action stands for none, and pads the screens."""

    offers: np.ndarray
    """`[S, W]`: actions. Screen 0 is the present one."""
    leads: np.ndarray
    """`[A, OUTCOMES]`: equally likely next screens, or STAY."""
    gain: np.ndarray
    """`[A]`: the chance of finding something new."""
    second_gain: np.ndarray
    """`[A]`: the same at the try after."""
    tries: np.ndarray

    @classmethod
    def of(cls, screens: list[np.ndarray], leads: np.ndarray, *by_action: np.ndarray) -> "World":
        offers = np.full((len(screens), max(map(len, screens))), len(leads))
        for row, actions in zip(offers, screens, strict=True):
            row[: len(actions)] = actions
        leads = np.concatenate([leads, np.full((1, OUTCOMES), STAY)])
        return cls(offers, leads, *(np.append(values, 0) for values in by_action))

    @cached_property
    def values(self) -> np.ndarray:
        """`[S + 1]`: the best gain within reach of each screen, by value iteration; 0 for STAY."""
        values = np.zeros(len(self.offers) + 1)
        for _ in range(_SWEEPS):
            best = np.maximum(self.gain, DISCOUNT * values[self.leads].mean(-1))
            values[:-1] = best[self.offers].max(-1)
        return values


def scores(
    weights: np.ndarray, gain: np.ndarray, prospect: np.ndarray, tries: np.ndarray
) -> np.ndarray:
    """The policy: weights `[..., 3]` and features `[..., W]` to the logits of the actions."""
    features = np.stack([gain, np.maximum(gain, prospect), 1 + tries], -1)
    return (np.log(features + _TINY) @ weights[..., None])[..., 0]


def act(world: World, weights: np.ndarray, rng: np.random.Generator) -> int:
    """The policy's action on the present screen."""
    actions = world.offers[0][world.offers[0] < len(world.gain) - 1]
    prospect = DISCOUNT * world.values[world.leads[actions]].mean(-1)
    logits = scores(weights, world.gain[actions], prospect, world.tries[actions])
    return int(actions[np.argmax(logits + rng.gumbel(size=len(actions)))])


def dream(
    world: World, weights: np.ndarray, dreams: int, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """`[P, D]` to `[P]`: what each policy expects to find. All meet the same noise."""
    policies = len(weights)
    weights, rows = np.repeat(weights, dreams, 0), np.arange(policies * dreams)
    gain, tries, values = (
        np.tile(x, (len(rows), 1)) for x in (world.gain, world.tries, world.values)
    )
    fade = world.second_gain / (world.gain + _TINY)
    widths = (world.offers < len(world.gain) - 1).sum(-1)
    screen, found = np.zeros(len(rows), int), np.zeros(len(rows))
    for _ in range(steps):
        actions = world.offers[screen, : max(1, widths[screen].max())]
        here = rows[:, None], actions
        prospect = DISCOUNT * values[rows[:, None, None], world.leads[actions]].mean(-1)
        values[rows, screen] = np.maximum(gain[here], prospect).max(-1)
        logits = scores(weights, gain[here], prospect, tries[here])
        logits += np.tile(rng.gumbel(size=(dreams, actions.shape[1])), (policies, 1))
        logits[actions == len(world.gain) - 1] = -np.inf
        action = actions[rows, logits.argmax(-1)]
        found += gain[rows, action]
        gain[rows, action] *= fade[action]
        tries[rows, action] += 1
        lead = world.leads[action, np.tile(rng.integers(OUTCOMES, size=dreams), policies)]
        screen = np.where(lead == STAY, screen, lead)
    return found.reshape(policies, dreams).mean(-1)
