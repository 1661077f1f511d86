"""An evolution strategy for large populations and thousands of weights.

Candidates come in mirrored pairs, and each pair has a start and a dream of its own, so that one
generation meets hundreds of states. A mutation adds `u v'` to each layer's weights and bias. That
needs no matrix for each candidate: a layer is one shared product and two thin ones.

`u` is Gaussian noise. `v` is the layer's input at the pair's start, so the mutation shifts each
unit there by its entry of `u`, and is not spent on weights that this dream would hardly use. The
mean then moves towards the better half of each pair. Nothing is differentiated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wm.compute.devices import upload
from wm.method.dream import Dreamer, DreamPolicy
from wm.method.interfaces import Population
from wm.method.starts import noise_sizes
from wm.models import ControllerShape

_DECAYS = (0.9, 0.999)
_WEIGHT_DECAY = 0.05
_LARGEST_LEAD = 3.0
"""In mean leads. A few dreams, such as those near an ending, would else decide alone."""


def layers_of(shape: ControllerShape, parameters: np.ndarray) -> list[np.ndarray]:
    """Views `[inputs + 1, outputs]`."""
    sizes = [(inputs + 1, outputs) for inputs, outputs in pairwise(shape.widths)]
    parts = np.split(parameters, np.cumsum([rows * columns for rows, columns in sizes])[:-1])
    return [part.reshape(size) for part, size in zip(parts, sizes, strict=True)]


@dataclass(frozen=True)
class Pairs(Population):
    """Candidate 2n is the mean plus mutation n, and candidate 2n + 1 the mean minus it."""

    shape: ControllerShape
    mean: np.ndarray
    starts: np.ndarray
    """`[N]`: each pair's row in the dreamer's starts."""
    factors: list[tuple[np.ndarray, np.ndarray]]
    """For each layer, `v` `[N, inputs + 1]` and `u` `[N, outputs]`."""

    def __len__(self) -> int:
        return 2 * len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        """A slice keeps pairs together: one that its end would part stays whole."""
        if isinstance(index, slice):
            own = slice(*((end + 1) // 2 for end in index.indices(len(self))[:2]))
            factors = [(v[own], u[own]) for v, u in self.factors]
            return replace(self, starts=self.starts[own], factors=factors)
        pair, minus = divmod(index, 2)
        mutation = np.concatenate([np.outer(v[pair], u[pair]).ravel() for v, u in self.factors])
        return self.mean - mutation if minus else self.mean + mutation

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array([self[index] for index in range(len(self))], dtype)

    def dreamt(self, dreamer: Dreamer, seeds: Sequence[int]) -> np.ndarray:
        """A pair's start is its own whatever the seed, which gives only the noise."""
        rnn, count, device = dreamer.rnn.shape, len(self.starts), dreamer.rnn.keep.device
        if not count:
            return np.zeros((0, len(seeds)))
        layers = []
        for weights, (v, u) in zip(layers_of(self.shape, self.mean), self.factors, strict=True):
            layers.append(tuple(map(dreamer.tensor, (weights, v, np.stack([u, -u])))))

        def returns(seed: int) -> Tensor:
            rng = np.random.default_rng([seed, int(self.starts[0])])
            normal = rng.standard_normal((count, rnn.latents), np.float32)
            size = (dreamer.settings.time_limit, sum(noise_sizes(rnn)), count)
            uniform = upload(torch.from_numpy(rng.random(size, np.float32)), device)
            start = dreamer.starts.state(self.starts, normal, 2, device)
            return dreamer.scores(_policy_of_pairs, layers, start, [uniform]).T.flatten()

        return torch.stack([returns(seed) for seed in seeds], 1).cpu().numpy().astype(np.float64)


def _policy_of_pairs(dreamer: Dreamer, layers: list[tuple[Tensor, ...]], _: object) -> DreamPolicy:
    """Each layer is the mean's weights, `v`, and `u` `[2, N, outputs]` with either sign."""
    parts = [(shared[:-1], shared[-1], v[:, :-1], v[:, -1:], u) for shared, v, u in layers]

    def network(x: Tensor) -> Tensor:
        for depth, (weights, bias, v, v_of_bias, u) in enumerate(parts):
            x = (2 * x).sigmoid_().mul_(2).sub_(1) if depth else x  # tanh, but faster
            along = (x * v).sum(-1, keepdim=True).add_(v_of_bias)
            x = (x @ weights).add_(bias).addcmul_(along, u)
        return x

    return lambda state, draws: dreamer.controller.decide(network, dreamer.features(state), draws)


class LowRankEs:
    """`seen` `[S, F]` is what the controller sees at each of the dreamer's starts."""

    def __init__(
        self,
        mean: np.ndarray,
        sigma: float,
        population: int,
        seed: int,
        shape: ControllerShape,
        seen: np.ndarray,
        learning_rate: float,
    ) -> None:
        self.mean, self.sigma, self._pairs, self._seed = mean, sigma, population // 2, seed
        self._shape, self._seen, self._rate = shape, seen, learning_rate
        self._generation, self._moments = 0, np.zeros((2, len(mean)))

    def ask(self) -> Pairs:
        rng, mean = np.random.default_rng([self._seed, self._generation]), self.mean.astype("f")
        starts = rng.integers(len(self._seen), size=self._pairs)
        x, factors = self._seen[starts], []
        for weights in layers_of(self._shape, mean):
            x = np.concatenate([x, np.ones_like(x[:, :1])], 1)
            u = self.sigma * rng.standard_normal((self._pairs, weights.shape[1]), np.float32)
            factors.append((x / np.square(x).sum(1, keepdims=True), u))
            x = np.tanh(x @ weights)
        self._asked = Pairs(self._shape, mean, starts, factors)
        return self._asked

    def tell(self, fitness: np.ndarray) -> None:
        """The step is Adam's, along the mutations weighted by how far each leads its mirror."""
        leads = np.nan_to_num(fitness[::2] - fitness[1::2], posinf=0, neginf=0)
        leads = (leads / (np.abs(leads).mean() or 1)).clip(-_LARGEST_LEAD, _LARGEST_LEAD)
        weights = (leads / len(leads)).astype(np.float32)[:, None]
        towards = np.concatenate([(v.T @ (weights * u)).ravel() for v, u in self._asked.factors])
        self._generation += 1
        decays = np.array(_DECAYS)[:, None]
        self._moments = decays * self._moments + (1 - decays) * np.stack([towards, towards**2])
        usual, square = self._moments / (1 - decays**self._generation)
        step = usual / (np.sqrt(square) + 1e-12) - _WEIGHT_DECAY * self.mean
        self.mean = self.mean + self._rate * step

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean, "moments": self._moments, "generation": self._generation}

    def restore(self, state: dict[str, Any]) -> None:
        self.mean, self._moments = np.array(state["mean"]), np.array(state["moments"])
        self._generation = state["generation"]
