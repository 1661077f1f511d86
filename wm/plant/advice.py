"""What the data suggest: which observations are external, and which test signal would help."""

import numpy as np

from wm.agent.encoded import Encoded
from wm.agent.recipe import Recipe
from wm.envs import Interface
from wm.envs.menu import whole_of
from wm.envs.plant import action_names

_LAGS = 4
_MOST_NUMBERS = 64
_STEPS_FOR_EACH_INPUT = 20
_TELLING = 0.02
"""Inputs tell something if they take this share off a prediction's squared error."""
_TEST_SIGNAL = (3, 0.1, 0.5)
"""In units of half an amount's range: so many times the data's spread, within these bounds."""


def likely_external(data: Encoded, size: int, recipe: Recipe) -> list[int]:
    """Of the first `size` latents, those that vary, and whose future neither the actions nor the
    other observations help to predict (a test in Granger's sense)."""
    rows = np.concatenate(
        [
            first + np.arange(_LAGS, length - 1)
            for first, length in zip(data.first_rows, data.lengths, strict=True)
        ]
    )
    rows = rows[:: max(1, -(-len(rows) // recipe.regression_steps))]
    actions = data.columns["action"]
    inputs = _LAGS * (size + actions.shape[1])
    if size > _MOST_NUMBERS or len(rows) < _STEPS_FOR_EACH_INPUT * inputs:
        return []
    table = np.c_[data.z[:, :size].cpu().numpy(), actions].astype(float)
    past, future = table[rows[:, None] - np.arange(_LAGS)], table[rows + 1, :size]

    def errors(columns: list[int]) -> np.ndarray:
        x = np.c_[past[..., columns].reshape(len(rows), -1), np.ones(len(rows))]
        missed = future - x @ np.linalg.lstsq(x, future)[0]
        return np.asarray(np.square(missed).sum(0) / (len(rows) - x.shape[1]) + 1e-9)

    changes = np.square(future - past[:, 0, :size]).mean(0)
    best, left = errors([*range(table.shape[1])]), np.flatnonzero(changes > 0).tolist()
    while left:
        alone = errors(left)
        kept = [place for place in left if best[place] > (1 - _TELLING) * alone[place]]
        if kept == left:
            break
        left = kept
    return left if len(left) < size else []  # Or the actions just show too faintly.


def helpful_data(interface: Interface, spread: np.ndarray, steps: int, recipe: Recipe) -> str:
    """For the action that the data vary least around their controller. `spread` is the anchor's."""
    whole, names = whole_of(interface.action), action_names(interface)
    low, high, choice = whole.bounds
    logits = sum(interface.action.categories)
    rest = f"Hold each change for 1 to {recipe.memory_lags} steps, and log {steps:,} more steps."
    if logits == len(spread):
        return f"Choose {', '.join(names):.200} at random in one step of five. {rest}"
    least = int(spread[logits:].argmin())
    place = np.flatnonzero(choice == 0)[least]
    factor, smallest, largest = _TEST_SIGNAL
    size = (
        np.clip(factor * spread[logits + least], smallest, largest) * (high[place] - low[place]) / 2
    )
    return f"Add a random test signal of up to ±{size:.2g} to '{names[place]}'. {rest}"
