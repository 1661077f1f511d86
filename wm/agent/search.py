"""An evolution strategy for large populations and many thousands of weights.

Candidates come in mirrored pairs, and each pair has a start and a dream of its own, so that one
generation meets hundreds of states. A mutation adds `u v'` to the last layer's weights and bias.
That needs no matrix for each candidate: the layer is one shared product and two thin ones.

`u` is Gaussian noise. `v` is the layer's input at the pair's start, so the mutation shifts the
outputs there by `u`, and is not spent on weights that this dream would hardly use. The layer is
then fitted to the shifts that won. Nothing is differentiated.

A hidden layer keeps its random weights. Fitting it too made the controller of a body with many
sensors drift into the critic's errors, and helped nowhere.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from wm import optimisers
from wm.agent.experience import Experience
from wm.agent.fitness import Candidates, Dreamer, Vectors
from wm.agent.imagine import Outputs
from wm.compute.devices import mixed_precision, upload
from wm.compute.products import linear, second_moments
from wm.compute.replaying import replayed
from wm.models import Controllers, ControllerShape, Model, State
from wm.models.actions import vigour


class Search(Protocol):
    @property
    def mean(self) -> Tensor:
        """The controller's parameters so far."""

    def ask(self) -> Candidates: ...

    def tell(self, fitness: Tensor) -> None: ...


def new_search(dreamer: Dreamer, mean: Tensor, experience: Experience, rng: Generator) -> Search:
    kind = PairedSearch if dreamer.recipe.optimiser == "low_rank" else OtherSearch
    return kind(dreamer, mean, experience, rng)


@dataclass(frozen=True)
class Pairs(Candidates):
    """Candidate 2n is the mean plus mutation n, and candidate 2n + 1 the mean minus it. A pair's
    start is there once for each of its dreams."""

    mean: Tensor
    u: Tensor
    """`[N, O]`"""

    @property
    def _repeats(self) -> int:
        return self.starts.z.shape[1] // len(self.u)

    def split(self, dreams: int) -> list[Candidates]:
        repeats = self._repeats
        size = max(1, dreams // (2 * repeats))
        if size >= len(self.u):
            return [self]
        parts: list[Candidates] = []
        for first in range(0, len(self.u), size):
            own = slice(first * repeats, (first + size) * repeats)
            starts = State(*(x[:, own].clone() for x in (self.starts.z, *self.starts.memory)))
            starts.ahead = None if self.starts.ahead is None else self.starts.ahead[:, own].clone()
            u = self.u[first : first + size].clone()
            parts.append(replace(self, u=u, starts=starts, seed=self.seed + first))
        return parts

    def outputs(self, controller: ControllerShape, model: Model) -> Outputs:
        """The batch is `[2, N * repeats]`: both signs in each dream."""
        mean = Controllers(controller, self.mean[None])
        features = controller.features_of(model)
        u = torch.stack([self.u, -self.u]).repeat_interleave(self._repeats, 1)
        at_start: list[Tensor] = []

        def outputs(state: State) -> Tensor:
            x = mean.hidden(features(state))
            if not at_start:  # The first state is the pair's start, which gives `v`.
                at_start.extend([x, _dot(x, x)])
                return mean.outputs(x) + u
            return mean.outputs(x) + _dot(x, at_start[0]) / at_start[1] * u

        return outputs

    def fitness(self, returns: Tensor) -> Tensor:
        return returns.reshape(2, len(self.u), -1).mean(2).T.ravel()


def _dot(x: Tensor, y: Tensor) -> Tensor:
    """`[..., 1]`, as if both had one more entry of 1, for the bias."""
    return (x * y).sum(-1, keepdim=True).float() + 1


class _Regression:
    """From the shifts that won to a step of the last layer."""

    def __init__(self, dreamer: Dreamer, mean: Tensor, sample: State) -> None:
        self._recipe, self._model = dreamer.recipe, dreamer.model
        self._controller = Controllers(dreamer.controller, mean[None])
        inputs = self._last_inputs(sample)
        choices = sum(dreamer.controller.action.categories)
        outputs = inputs @ dreamer.controller.layers(mean)[-1]
        self.gains = torch.full_like(outputs[0], self._recipe.choice_gain)
        """`[O]`: the unit of each output's mutation."""
        self.gains[choices:] = vigour(outputs[:, choices:].tanh()).mean()
        factor = torch.linalg.cholesky_ex(second_moments(inputs, self._recipe.ridge)).L
        self._inverse = torch.cholesky_inverse(factor).T

    def _last_inputs(self, state: State) -> Tensor:
        """`[R, F + 1]`: the bias is the weight of one more input."""
        features = self._controller.shape.features_of(self._model)
        with mixed_precision(self._model.device):
            inputs = self._controller.hidden(features(state))[0]
        return functional.pad(inputs.float(), (0, 1), value=1)

    def step(self, last: Tensor, starts: State, u: Tensor, fitness: Tensor) -> Tensor:
        """Each pair asks for its better shift at its start, weighted by its lead over its mirror.

        The step is the one change of the `last` layer that comes nearest to all these shifts.
        """
        recipe = self._recipe
        leads = (fitness[::2] - fitness[1::2]).nan_to_num(posinf=0, neginf=0)
        usual = leads.abs().sum() / (leads != 0).sum().clamp(min=1)  # Many pairs choose alike.
        weights = leads / usual.masked_fill(usual == 0, 1)
        weights = weights.clamp(-recipe.largest_lead, recipe.largest_lead).float()
        shifts = weights[:, None] * u / len(leads)
        inputs = self._last_inputs(starts)[:: recipe.dreams_per_candidate]
        step = linear(shifts.T @ inputs, self._inverse).T
        return recipe.search_rate * (step - recipe.search_decay * self.gains * last)


class PairedSearch:
    """The optimiser `low_rank`."""

    def __init__(
        self, dreamer: Dreamer, mean: Tensor, experience: Experience, rng: Generator
    ) -> None:
        self._recipe, self._experience, self._rng = dreamer.recipe, experience, rng
        self.mean = mean.clone()
        self._last = dreamer.controller.layers(self.mean)[-1]  # A view.
        sample = experience.states(experience.draw(rng, self._recipe.regression_starts))
        regression = _Regression(dreamer, mean, sample.as_one_row())
        self._gains, self._step = regression.gains, replayed(regression.step, mean.device)

    def ask(self) -> Pairs:
        recipe, pairs = self._recipe, self._recipe.population // 2
        rows = self._experience.draw(self._rng, pairs)
        starts = self._experience.starts(rows.repeat_interleave(recipe.dreams_per_candidate))
        normal = self._rng.standard_normal((pairs, len(self._gains)), np.float32)
        u = recipe.sigma * self._gains * upload(torch.from_numpy(normal), self.mean.device)
        self._asked = Pairs(starts.as_one_row(), int(self._rng.integers(2**62)), self.mean, u)
        return self._asked

    def tell(self, fitness: Tensor) -> None:
        self._last += self._step(self._last, self._asked.starts, self._asked.u, fitness)


class OtherSearch:
    """CMA-ES or a user's optimiser, on all of the controller's weights."""

    def __init__(
        self, dreamer: Dreamer, mean: Tensor, experience: Experience, rng: Generator
    ) -> None:
        self._recipe, self._experience, self._rng = dreamer.recipe, experience, rng
        self._device = mean.device
        make = optimisers.named(self._recipe.optimiser)
        first = mean.cpu().numpy().astype(np.float64)
        seed = int(rng.integers(2**31))
        self._optimiser = make(first, self._recipe.sigma, self._recipe.population, seed)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(torch.tensor(np.asarray(array), dtype=torch.float32), self._device)

    @property
    def mean(self) -> Tensor:
        return self._tensor(self._optimiser.mean)

    def ask(self) -> Vectors:
        rows = self._experience.draw(self._rng, self._recipe.dreams_per_candidate)
        starts = self._experience.starts(rows).as_one_row()
        return Vectors(starts, int(self._rng.integers(2**62)), self._tensor(self._optimiser.ask()))

    def tell(self, fitness: Tensor) -> None:
        self._optimiser.tell(fitness.cpu().double().numpy())
