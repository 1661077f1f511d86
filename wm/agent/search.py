"""An evolution strategy for large populations and thousands of weights.

Candidates come in mirrored pairs, and each pair has a start and a dream of its own, so that one
generation meets hundreds of states. A mutation adds `u v'` to the last layer's weights and bias.
That needs no matrix for each candidate: the layer is one shared product and two thin ones.

`u` is Gaussian noise. `v` is the layer's input at the pair's start, so the mutation shifts the
outputs there by `u`, and is not spent on weights that this dream would hardly use. The mean then
moves towards the better half of each pair. Nothing is differentiated.

A hidden layer keeps its random weights: mutating it too adds more noise than a fitness can sort.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wm.compute.devices import upload, using_threads
from wm.fast.compiler import bound, compiled
from wm.fast.networks import PairedNetwork
from wm.fast.whole import WholeDreamer
from wm.paper.dream import Dreamer, DreamPolicy
from wm.paper.interfaces import Population
from wm.paper.starts import NOISE_BLOCK, noise_sizes
from wm.models import ControllerShape, Network

_WEIGHT_DECAY = 0.03
_DAMPING = 0.03
"""In mean variances. It limits the step in directions along which the starts hardly differ,
and makes float32 enough for the fit."""
_BIAS = 0.7


def layers_of(shape: ControllerShape, parameters: np.ndarray) -> list[np.ndarray]:
    """Views `[inputs + 1, outputs]`."""
    sizes = [(inputs + 1, outputs) for inputs, outputs in pairwise(shape.widths)]
    ends = pairwise(accumulate((rows * columns for rows, columns in sizes), initial=0))
    return [parameters[slice(*own)].reshape(size) for own, size in zip(ends, sizes, strict=True)]


def initial(shape: ControllerShape, gains: list[float], rng: np.random.Generator) -> np.ndarray:
    """With random biases, since tanh units without them can only make odd functions."""
    parameters = shape.initial(rng)
    for layer in layers_of(shape, parameters)[:-1]:
        layer[:-1] *= np.array(gains)[:, None]
        layer[-1] = rng.normal(0, _BIAS, layer.shape[1])
    return parameters


@dataclass(frozen=True)
class Pairs(Population):
    """Candidate 2n is the mean plus mutation n, and candidate 2n + 1 the mean minus it."""

    shape: ControllerShape
    mean: np.ndarray
    starts: np.ndarray
    """`[N]`: each pair's row in the dreamer's starts."""
    v: np.ndarray
    """`[N, inputs + 1]`"""
    u: np.ndarray
    """`[N, outputs]`"""

    def __len__(self) -> int:
        return 2 * len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        """A slice keeps pairs together: one that its end would part stays whole."""
        if isinstance(index, slice):
            own = slice(*((end + 1) // 2 for end in index.indices(len(self))[:2]))
            return replace(self, starts=self.starts[own], v=self.v[own], u=self.u[own])
        (pair, minus), candidate = divmod(index, 2), self.mean.copy()
        layers_of(self.shape, candidate)[-1] += (-1) ** minus * np.outer(self.v[pair], self.u[pair])
        return candidate

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array([self[index] for index in range(len(self))], dtype)

    def dreamt(self, dreamer: Dreamer, seeds: Sequence[int]) -> np.ndarray:
        """A pair's start is its own whatever the seed, which gives only the noise."""
        rnn, count, device = dreamer.rnn.shape, len(self.starts), dreamer.rnn.keep.device
        if not count:
            return np.zeros((0, len(seeds)))
        arrays = (*layers_of(self.shape, self.mean), self.v, np.array([self.u, -self.u]))
        weights = [upload(torch.from_numpy(x), device) for x in arrays]
        whole = isinstance(dreamer, WholeDreamer) and dreamer.whole(PairedNetwork, (2, count))
        scores = whole or partial(dreamer.scores, _policy_of_pairs)

        def returns(seed: int) -> Tensor:
            rng = np.random.default_rng(np.array([seed, self.starts[0]], np.uint32))
            normal = rng.standard_normal((count, rnn.latents), np.float32)
            size = (dreamer.settings.time_limit, sum(noise_sizes(rnn)), count)
            uniform, firsts = rng.random(size, np.float32), range(0, size[0], NOISE_BLOCK)
            blocks = (
                upload(torch.from_numpy(uniform[x : x + NOISE_BLOCK]), device) for x in firsts
            )
            return scores(weights, dreamer.starts.state(self.starts, normal, 2, device), blocks)

        each = np.array([returns(seed).cpu().numpy() for seed in seeds], np.float64)
        return each.T.reshape(len(self), -1)


def _policy_of_pairs(dreamer: Dreamer, weights: list[Tensor], grid: tuple[int, int]) -> DreamPolicy:
    tiled = isinstance(dreamer, WholeDreamer) and dreamer.network(PairedNetwork, weights, grid)
    network = tiled or _network_of_pairs(weights)
    return lambda state, draws: dreamer.controller.decide(network, dreamer.features(state), draws)


def _network_of_pairs(weights: list[Tensor]) -> Network:
    """From the mean's layers, `v`, and `u` with either sign. Dreams are columns, for speed."""
    *hidden, last, v, u = weights
    v, u = v.T.contiguous(), u.movedim(-1, 0).contiguous()
    if hidden:  # The layers take in tanh(x) = 2 sigmoid(2x) - 1, since a sigmoid is faster.
        hidden = [2 * hidden[0]]
        last, v = (torch.cat([2 * x[:-1], x[-1:] - x[:-1].sum(0)]) for x in (last, v))

    def network(seen: Tensor) -> Tensor:
        x = seen.flatten(0, 1).T
        for layer in hidden:
            x = torch.addmm(layer[-1:].T, layer[:-1].T, x).sigmoid_()
        along = (x.unflatten(1, (2, -1)) * v[:-1, None]).sum(0).add_(v[-1])
        outputs = torch.addmm(last[-1:].T, last[:-1].T, x).view(u.shape)
        return outputs.addcmul_(along, u).permute(1, 2, 0)

    return network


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
        largest_lead: float,
    ) -> None:
        self.mean, self.sigma, self._pairs, self._seed = mean, sigma, population // 2, seed
        self._shape, self._seen, self._rate = shape, seen, learning_rate
        self._largest_lead, self._generation = largest_lead, 0

    @cached_property
    def _inputs(self) -> np.ndarray:
        """`[S, inputs + 1]`: those of the last layer."""
        one_more = partial(np.pad, pad_width=((0, 0), (0, 1)), constant_values=1)
        x = one_more(self._seen.astype(np.float32, copy=False))
        for layer in layers_of(self._shape, self.mean.astype(np.float32))[:-1]:
            x = x @ one_more(layer)  # It is large, so the rest is done in place.
            if compiled():
                bound("squash", x.size, torch.from_numpy(x))()
            else:
                np.tanh(x, out=x)
            x[:, -1] = 1
        return x

    @cached_property
    @using_threads(1)
    def _fit(self) -> np.ndarray:
        """The damped inverse of the inputs' second moments, as in a ridge regression."""
        moments = torch.from_numpy(self._inputs.T @ self._inputs).div_(len(self._inputs))
        moments.diagonal().add_(_DAMPING * moments.diagonal().mean())
        return torch.cholesky_inverse(torch.linalg.cholesky_ex(moments).L).numpy()

    def ask(self) -> Pairs:
        rng = np.random.default_rng([self._seed, self._generation])
        starts = rng.integers(len(self._inputs), size=self._pairs)
        u = self.sigma * rng.standard_normal((self._pairs, self._shape.outputs), np.float32)
        self._at_starts = x = self._inputs[starts]
        v = np.square(x)
        np.divide(x, v.sum(1, keepdims=True), out=v)
        self._asked = Pairs(self._shape, self.mean.astype(np.float32), starts, v, u)
        return self._asked

    def tell(self, fitness: np.ndarray) -> None:
        """Each pair calls for its better shift at its start, as loudly as it leads its mirror.

        The step is the one change of weights that comes nearest to all these calls.
        """
        leads = np.nan_to_num(fitness[::2] - fitness[1::2], posinf=0, neginf=0)
        leads = (leads / (np.abs(leads).mean() or 1)).clip(-self._largest_lead, self._largest_lead)
        calls = (leads / len(leads)).astype(np.float32)[:, None] * self._asked.u
        step = self._fit @ (self._at_starts.T @ calls)
        self.mean, self._generation = self.mean.copy(), self._generation + 1
        last = layers_of(self._shape, self.mean)[-1]
        last += self._rate * (step - _WEIGHT_DECAY * last)

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean, "generation": self._generation}

    def restore(self, state: dict[str, Any]) -> None:
        self.mean, self._generation = np.array(state["mean"]), state["generation"]
