"""Encoded episodes as one table, and the windows that training draws from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.compute.devices import upload
from wm.data.episodes import Episode
from wm.files import Arrays
from wm.models import Model, Vae

CALIBRATION_STEPS = 16_384
"""A sample that is large enough to take units and bounds from."""
_ENCODED_AT_ONCE = 256


@torch.no_grad()
def posteriors(vae: Vae, observations: Mapping[str, np.ndarray]) -> Tensor:
    """`[2, N, Z]`: the means and standard deviations of any number of observations."""
    device, count = next(vae.buffers()).device, len(next(iter(observations.values())))
    pieces = []
    for start in range(0, count, _ENCODED_AT_ONCE):
        rows = slice(start, start + _ENCODED_AT_ONCE)
        copies = {name: torch.from_numpy(x[rows].copy()) for name, x in observations.items()}
        pieces.append(torch.stack(vae.encode({k: upload(x, device) for k, x in copies.items()})))
    return torch.cat(pieces, 1)


def encode(vae: Vae, observations: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    mean, std = posteriors(vae, observations).cpu().numpy()
    return mean, std


def encode_episodes(vae: Vae, episodes: Sequence[Episode]) -> Arrays:
    names = episodes[0].observations
    seen = {name: np.concatenate([each.observations[name] for each in episodes]) for name in names}
    mean, std = encode(vae, seen)
    return {"mean": mean, "std": std} | step_columns(episodes)


def step_columns(episodes: Sequence[Episode]) -> Arrays:
    """Those that all `Sequences` have."""
    rewards = np.concatenate([np.append(each.rewards, 0) for each in episodes])
    columns = {"action": action_rows(episodes), "reward": rewards}
    return {name: column.astype(np.float32, copy=False) for name, column in columns.items()}


def action_rows(episodes: Sequence[Episode]) -> np.ndarray:
    """Each episode's actions, and a blank one for its last observation."""
    return np.concatenate([np.pad(each.actions, ((0, 1), (0, 0))) for each in episodes])


class Sequences:
    """`columns` hold T + 1 rows for each episode, with the `action` and `reward`, which the last
    row lacks. A subclass has the latents."""

    def __init__(self, columns: Arrays, lengths: np.ndarray, terminated: np.ndarray) -> None:
        self.columns, self.lengths, self.terminated = columns, lengths, terminated
        self.first_rows = np.cumsum(lengths + 1) - lengths - 1
        self.priorities: np.ndarray | None = None
        """How often each episode's steps are drawn, relative to the others'. None: equally."""

    def latents(self, rng: Generator, rows: np.ndarray) -> np.ndarray | Tensor:
        """`[..., Z]`, as a model learns from them."""
        raise NotImplementedError

    def reward_moments(self) -> np.ndarray:
        """`[4, 2]`: the means, deviations, minima and maxima of running rewards and of final ones.

        They are taken over all steps, as a sample could miss rare rewards.
        """
        rewards, last = self.columns["reward"], self.first_rows + self.lengths - 1
        final = rewards[last[self.terminated]]
        running = np.delete(rewards, np.concatenate([last + 1, last[self.terminated]]))
        kinds = (running if len(running) else final, final if len(final) else running)
        return np.array(
            [[x.mean(dtype=float), x.std(dtype=float), x.min(), x.max()] for x in kinds]
        ).T

    def reward_size(self) -> float:
        """The root mean square of all rewards."""
        means, deviations = self.reward_moments()[:2]
        ending = self.terminated.sum() / self.lengths.sum()
        squares = means**2 + deviations**2
        return float((1 - ending) * squares[0] + ending * squares[1]) ** 0.5

    def rows_of_steps(self) -> np.ndarray:
        """All but each episode's last."""
        return np.delete(np.arange((self.lengths + 1).sum()), self.first_rows + self.lengths)

    def calibrate(self, model: Model, rng: Generator, fresh: bool) -> None:
        """Give a model the units of these data."""
        z, next_z = upload(self.transitions(rng), model.device).unbind(1)
        rewards = upload(torch.tensor(self.reward_moments()).float(), model.device)
        hazard = float(self.terminated.sum() / self.lengths.sum())
        model.calibrate(z, next_z, rewards, hazard, fresh)

    def transitions(self, rng: Generator) -> Tensor:
        """`[N, 2, Z]`: a sample of steps, without terminations unless all are."""
        sample = self.windows(rng, *self.positions(rng, CALIBRATION_STEPS), 1)
        pairs, goes_on = torch.as_tensor(sample["z"]), np.flatnonzero(sample["ended"] == 0)
        return pairs[upload(torch.from_numpy(goes_on), pairs.device)] if len(goes_on) else pairs

    def positions(self, rng: Generator, count: int, lead: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Episodes and steps, uniform over all decisions; each first step counts `lead` more times.

        The chance of a position never depends on what follows it, which would bias the hazard.
        """
        ends = np.cumsum(self.lengths + lead)
        if self.priorities is not None:
            episodes = self._favoured(rng, count, self.lengths + lead)
            return episodes, np.maximum(rng.integers(-lead, self.lengths[episodes]), 0)
        drawn = rng.integers(ends[-1], size=count)
        episodes = np.searchsorted(ends, drawn, side="right")
        return episodes, np.maximum(self.lengths[episodes] - (ends[episodes] - drawn), 0)

    def _favoured(self, rng: Generator, count: int, sizes: np.ndarray | int) -> np.ndarray:
        if self.priorities is None:
            return rng.integers(len(self.lengths), size=count)
        chances = self.priorities * sizes
        return rng.choice(len(chances), count, p=chances / chances.sum())

    def rows(self, episodes: np.ndarray, starts: np.ndarray, span: int) -> np.ndarray:
        """`[B, span + 1]`: those of windows. An episode's last row repeats past its end."""
        steps = np.minimum(starts[:, None] + np.arange(span + 1), self.lengths[episodes, None])
        return np.asarray(self.first_rows[episodes, None] + steps)

    def windows(
        self, rng: Generator, episodes: np.ndarray, starts: np.ndarray, span: int
    ) -> dict[str, Any]:
        """A batch for a model's losses. Steps past an episode's end are masked, not the next's."""
        lengths = self.lengths[episodes, None]
        steps = starts[:, None] + np.arange(span + 1)
        rows = self.rows(episodes, starts, span)
        steps = steps[:, :-1]
        ended = (steps == lengths - 1) & self.terminated[episodes, None]
        batch = {name: self.columns[name][rows[:, :-1]] for name in ("action", "reward")}
        flags = {"valid": steps < lengths, "ended": ended}
        batch |= {name: flag.astype(np.float32) for name, flag in flags.items()}
        return {**batch, "z": self.latents(rng, rows)}

    def batch(self, rng: Generator, size: int, length: int) -> dict[str, Any]:
        longest = int(self.lengths.max())
        if longest <= length:
            return self.windows(rng, self._favoured(rng, size, 1), np.zeros(size, int), longest)
        return self.windows(rng, *self.positions(rng, size, lead=length // 2), length)
