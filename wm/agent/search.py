"""An evolution strategy for large populations and thousands of weights.

Candidates come in mirrored pairs, and each pair has a start and a dream of its own, so that one
generation meets hundreds of states. A mutation adds `u v'` to the last layer's weights and bias.
That needs no matrix for each candidate: the layer is one shared product and two thin ones.

`u` is Gaussian noise. `v` is the layer's input at the pair's start, so the mutation shifts the
outputs there by `u`, and is not spent on weights that this dream would hardly use. The mean then
moves towards the better half of each pair. Nothing is differentiated.

A hidden layer keeps its random weights: mutating it too adds more noise than a fitness can sort.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from wm import optimisers
from wm.agent.fitness import Candidates, Dreamer, Vectors
from wm.agent.imagine import Policy
from wm.agent.recipe import Recipe
from wm.compute.devices import mixed_precision
from wm.compute.products import linear
from wm.models import ControllerShape, State


class Search(Protocol):
    @property
    def mean(self) -> np.ndarray:
        """The controller's parameters so far."""

    def ask(self) -> Candidates: ...

    def tell(self, fitness: np.ndarray) -> None: ...


def new_search(dreamer: Dreamer, rng: Generator) -> Search:
    return (PairedSearch if dreamer.recipe.optimiser == "low_rank" else OtherSearch)(dreamer, rng)


def start_count(controller: ControllerShape, recipe: Recipe) -> int:
    wanted = recipe.starts_per_feature * controller.widths[-2]
    return min(max(recipe.fewest_starts, wanted), recipe.most_starts)


@dataclass(frozen=True)
class Pairs:
    """Candidate 2n is the mean plus mutation n, and candidate 2n + 1 the mean minus it."""

    layer: np.ndarray
    """`[F + 1, O]`: the mean's last layer."""
    u: np.ndarray
    """`[N, O]`"""
    starts: np.ndarray
    """`[N * repeats]`: each pair's, once for each of its dreams."""
    seed: int

    def split(self, dreams: int) -> list[Candidates]:
        repeats = len(self.starts) // len(self.u)
        size = max(1, dreams // (2 * repeats))
        starts = self.starts.reshape(-1, repeats)
        return [
            Pairs(self.layer, self.u[n : n + size], starts[n : n + size].ravel(), self.seed + n)
            for n in range(0, len(self.u), size)
        ]

    def policy(self, dreamer: Dreamer) -> Policy:
        """The batch is `[2, N * repeats]`: both signs in each dream."""
        layer = dreamer.tensor(self.layer)
        repeats = len(self.starts) // len(self.u)
        weight, bias = layer[:-1].T.contiguous(), layer[-1]
        u = dreamer.tensor(np.stack([self.u, -self.u]).repeat(repeats, 1))
        at_start: list[Tensor] = []

        def outputs(state: State) -> Tensor:
            x = dreamer.first.hidden(dreamer.features(state))
            if not at_start:  # The first state is the pair's start, which gives `v`.
                at_start.extend([x, _dot(x, x)])
            along = _dot(x, at_start[0]) / at_start[1]
            return linear(x, weight, bias).float() + along * u

        return outputs

    def fitness(self, returns: np.ndarray) -> np.ndarray:
        return returns.reshape(2, len(self.u), -1).mean(2).T.ravel()


def _dot(x: Tensor, y: Tensor) -> Tensor:
    """`[..., 1]`, as if both had one more entry of 1, for the bias."""
    return (x * y).sum(-1, keepdim=True).float() + 1


class PairedSearch:
    """The optimiser `low_rank`."""

    def __init__(self, dreamer: Dreamer, rng: Generator) -> None:
        self._recipe, self._rng = dreamer.recipe, rng
        self.mean = dreamer.parameters.copy()
        self._layer = dreamer.controller.layers(self.mean)[-1]  # A view.
        self._inputs = _last_inputs(dreamer)
        sample = _with_ones(self._inputs[: self._recipe.regression_starts]).T.contiguous()
        moments = linear(sample, sample) / sample.shape[1]
        moments.diagonal().add_(self._recipe.ridge * moments.diagonal().mean())
        self._regression = torch.cholesky_inverse(torch.linalg.cholesky_ex(moments).L).T

    def ask(self) -> Pairs:
        recipe, pairs = self._recipe, self._recipe.population // 2
        self._starts = self._rng.integers(len(self._inputs), size=pairs)
        self._u = recipe.sigma * self._rng.standard_normal((pairs, len(self._layer.T)), np.float32)
        starts = self._starts.repeat(recipe.dreams_per_candidate)
        return Pairs(self._layer.copy(), self._u, starts, int(self._rng.integers(2**62)))

    def tell(self, fitness: np.ndarray) -> None:
        """Each pair asks for its better shift at its start, weighted by its lead over its mirror.

        The step is the one change of weights that comes nearest to all these shifts.
        """
        recipe = self._recipe
        leads = np.nan_to_num(fitness[::2] - fitness[1::2], posinf=0, neginf=0)
        leads = leads / (np.abs(leads).mean() or 1)
        weights = leads.clip(-recipe.largest_lead, recipe.largest_lead) / len(leads)
        shifts = torch.from_numpy(weights.astype(np.float32) * self._u.T)
        inputs = self._inputs.index_select(0, torch.from_numpy(self._starts)).float()
        wanted = torch.cat([shifts @ inputs, shifts.sum(1, keepdim=True)], 1)
        step = linear(wanted, self._regression).T.numpy()
        self._layer += recipe.search_rate * (step - recipe.search_decay * self._layer)


def _with_ones(inputs: Tensor) -> Tensor:
    """The bias is the weight of one more input."""
    return functional.pad(inputs.float(), (0, 1), value=1)


def _last_inputs(dreamer: Dreamer) -> Tensor:
    """`[S, F]`: those of the controller's last layer at each start, on the CPU."""
    with mixed_precision(dreamer.model.device):
        seen = map(dreamer.features, dreamer.starts.batches())
        parts = [dreamer.first.hidden(features)[0].cpu() for features in seen]
    return torch.cat(parts)


class OtherSearch:
    """CMA-ES or a user's optimiser, on all of the controller's weights."""

    def __init__(self, dreamer: Dreamer, rng: Generator) -> None:
        self._recipe = dreamer.recipe
        self._rng = rng
        self._count = len(dreamer.starts.mean)
        make = optimisers.named(self._recipe.optimiser)
        mean = dreamer.parameters.astype(np.float64)
        seed = int(rng.integers(2**31))
        self._optimiser = make(mean, self._recipe.sigma, self._recipe.population, seed)

    @property
    def mean(self) -> np.ndarray:
        return self._optimiser.mean

    def ask(self) -> Vectors:
        starts = self._rng.integers(self._count, size=self._recipe.dreams_per_candidate)
        parameters = np.asarray(self._optimiser.ask(), np.float32)
        return Vectors(parameters, starts, int(self._rng.integers(2**62)))

    def tell(self, fitness: np.ndarray) -> None:
        self._optimiser.tell(fitness)
