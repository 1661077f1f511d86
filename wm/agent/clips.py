"""Short clips of the stored episodes, from which the encoder of pictures learns."""

import numpy as np
import torch
from numpy.random import Generator

from wm.agent.recipe import Recipe
from wm.agent.replay import Played, priorities
from wm.data.episodes import Episode
from wm.data.sequences import Sequences, action_rows
from wm.files import Arrays
from wm.models.actions import ActionShape


class Clips:
    """Frames in their order, each with the action taken on it and what came of that."""

    def __init__(self, played: list[Played], action: ActionShape, recipe: Recipe) -> None:
        self._episodes = episodes = [each.episode for each in played]
        columns = {
            "action": action.one_hot(torch.from_numpy(action_rows(episodes)).float()).numpy(),
            "outcome": np.concatenate([outcomes(x, recipe.outcome_discounts) for x in episodes]),
        }
        self._table = Sequences(
            {name: _standardised(column) for name, column in columns.items()},
            np.array([len(each.actions) for each in episodes]),
            np.array([each.terminated for each in episodes]),
        )
        self._table.priorities = priorities(played, recipe)

    def draw(self, rng: Generator, count: int, length: int) -> Arrays:
        """`[count, length, ...]`. In a shorter episode the last frame repeats, and is not `valid`.
        The frame after a termination is often blank, and is left out."""
        table = self._table
        episodes, starts = table.positions(rng, count, lead=length // 2)
        last = (table.lengths - table.terminated)[episodes]
        wanted = starts.clip(0, np.maximum(last + 1 - length, 0))[:, None] + np.arange(length)
        steps = np.minimum(wanted, last[:, None])
        places = zip(episodes, steps, strict=True)
        images = np.stack([self._episodes[e].observations["image"][own] for e, own in places])
        rows = table.first_rows[episodes, None] + steps
        own = {name: column[rows] for name, column in table.columns.items()}
        flags = {"valid": wanted == steps, "acted": wanted < table.lengths[episodes, None]}
        return own | {"image": images} | {name: x.astype(np.float32) for name, x in flags.items()}


def outcomes(episode: Episode, discounts: list[float]) -> np.ndarray:
    """`[T + 1, 2 * discounts]`: from each step on, the discounted rewards and the termination."""
    sums = np.zeros((len(episode.rewards) + 1, 2, len(discounts)))
    sums[:-1, 0], sums[-2, 1] = episode.rewards[:, None], episode.terminated
    reach = 1
    while reach < len(sums):  # Each pass doubles the steps that a sum holds.
        sums[:-reach] += np.power(discounts, reach) * sums[reach:]
        reach *= 2
    return sums.reshape(len(sums), -1)


def _standardised(rows: np.ndarray) -> np.ndarray:
    spread = rows.std(0)
    return ((rows - rows.mean(0)) / np.where(spread > 0, spread, 1)).astype(np.float32)
