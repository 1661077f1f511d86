"""The few directions among a linear controller's weights that are worth searching.

On noisy returns, CMA-ES needs dreams in proportion to the number of weights, and with hundreds it
mostly drifts. So each action is held in dreams from many states, and the differences between their
returns are regressed on `[z, h]`. The search then only mixes those predictions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
import torch

from wm import files
from wm.config import Config, ControllerConfig
from wm.data.latents import Latents
from wm.errors import BadInput
from wm.models import ActionShape, ControllerShape, MdnRnn
from wm.optimisers import MakeOptimiser
from wm.paper.dream import Dreamer
from wm.paper.starts import DreamNoise, Starts, recorded_starts
from wm.pool import Pool, Shared
from wm.seeds import Purpose, generator, seed, seeds

_BATCHES, _DREAMS_IN_A_BATCH = 4, 4096
_STARTS_IN_A_TASK, _MOST_DREAMS_IN_A_TASK = 256, 4096
_RIDGE = 3e-3
_PRINCIPAL_COMPONENTS = 4
_FIRM = 30.0
"""An output that saturates tanh, and wins any draw."""


def check_foresight(settings: ControllerConfig, action: ActionShape) -> None:
    for key in ("foresight_follow", "foresight_every"):
        if getattr(settings, key) and not settings.foresight:
            raise BadInput("needs controller.foresight", f"controller.{key}")
    if settings.foresight and (settings.hidden_size or type(action) is not ActionShape):
        message = "needs a linear controller: no controller.hidden_size and no rnn.pointer_grid"
        raise BadInput(message, "controller.foresight")


def constant_controllers(shape: ControllerShape) -> np.ndarray:
    """Controllers `[N, D]` that each hold one action. The others are compared with the first."""
    outputs = np.eye(shape.widths[-1])
    if shape.action.categories:
        edges = np.cumsum([0, *shape.action.categories])
        rest = outputs[edges[:-1]].sum(0)
        changed = [2 * outputs[i] for low, high in pairwise(edges) for i in range(low + 1, high)]
        biases = rest + np.array([0 * rest, *changed])
    else:
        biases = np.concatenate([0 * outputs[:1], outputs, -outputs])
    return np.pad(_FIRM * biases, ((0, 0), (shape.size - len(outputs), 0))).astype(np.float32)


def probed_steps(settings: ControllerConfig, shape: ControllerShape, generations: int) -> int:
    """The steps dreamt for the predictions of one evolution."""
    if not settings.foresight:
        return 0
    searches = math.ceil(generations / (settings.foresight_every or generations))
    steps = sum(hold + settings.foresight_follow for hold in settings.foresight)
    return searches * steps * len(constant_controllers(shape)) * _BATCHES * _DREAMS_IN_A_BATCH


def readouts(features: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """`[K, F + 1]`: weights and bias of each gain's prediction, of the main components, and of 1.

    `features` are `[N, F]` and `gains` `[N, G]`. A prediction has mean 0 and deviation 1.
    """
    centre = features.mean(0)
    x = features - centre
    covariance = x.T @ x / len(x)
    fitted = np.linalg.solve(covariance + _RIDGE * np.eye(len(centre)), x.T @ gains / len(x))
    main = np.linalg.eigh(covariance)[1][:, -_PRINCIPAL_COMPONENTS:]
    weights = np.concatenate([fitted, main], 1)
    spread = (x @ weights).std(0)
    weights = weights / np.where(spread > 1e-9, spread, np.inf)
    weights[:, fitted.shape[1] :] /= 2
    rows = np.concatenate([weights.T, -(centre @ weights)[:, None]], 1)
    return np.concatenate([rows, np.eye(len(centre) + 1)[-1:]])


def step_unit(shape: ControllerShape, features: np.ndarray, parameters: np.ndarray) -> float:
    """Where the largest output wins, a step counts only in proportion to the outputs' spread."""
    if shape.sample or not shape.action.categories:
        return 1.0
    layer = parameters.reshape(shape.features + 1, -1)
    outputs = features @ layer[:-1] + layer[-1]
    return max(1.0, float(outputs.std(1).mean()) / 2)


@torch.inference_mode()
def held_returns(dreamer: Dreamer, hold: int, current: np.ndarray, dreams: list[int]) -> np.ndarray:
    """`[N, R]`: each action is held for `hold` decisions, and then `current` plays on."""
    constants = constant_controllers(dreamer.controller)
    grid = (len(constants), len(dreams))
    holding, playing = dreamer.policy(constants, grid), dreamer.policy(current, grid)
    players = chain(repeat(holding, hold), repeat(playing))
    returns = dreamer.seeded(lambda *seen: next(players)(*seen), len(constants), dreams)
    return returns.cpu().numpy().astype(np.float64)


@dataclass
class Foresight:
    """An Optimiser that lets another search only how far each output follows each readout."""

    config: Config
    shape: ControllerShape
    first: np.ndarray
    make_inner: MakeOptimiser
    rnn: MdnRnn
    latents: Latents
    pool: Pool
    dreamer: Callable[[Starts, int], Shared]
    """For dreams of so many steps from these starts."""
    generation: int = 0

    def _probe(self, current: np.ndarray, batch: int) -> tuple[np.ndarray, np.ndarray]:
        """Some states' features, and what each other action gains over the first, by horizon."""
        settings, root = self.config.controller, self.config.seed
        rng = generator(root, Purpose.FORESIGHT, batch)
        starts = recorded_starts(self.latents, self.rnn, settings.warmup, rng)
        shared = seeds(root, Purpose.FORESIGHT, batch, count=_DREAMS_IN_A_BATCH)
        gains, actions = [], len(constant_controllers(self.shape))
        size = min(_STARTS_IN_A_TASK, math.ceil(_MOST_DREAMS_IN_A_TASK / actions))
        for hold in settings.foresight:
            dreamer = self.dreamer(starts, hold + settings.foresight_follow)
            tasks = [
                (dreamer, hold, current, shared[n:][:size]) for n in range(0, len(shared), size)
            ]
            returns = np.concatenate(list(self.pool.map(held_returns, tasks)), 1)
            gains.append(np.nan_to_num(returns[1:] - returns[0], posinf=0, neginf=0).T)
        seen = DreamNoise(self.rnn.shape, shared, torch.device("cpu")).start(starts).seen
        return seen[0].double().numpy(), np.concatenate(gains, 1)

    def _begin(self, start: np.ndarray, directions: np.ndarray, search: int) -> None:
        """`directions` are `[K, F + 1]`: readouts that may each feed each output."""
        self._start, self._directions, settings = start, directions, self.config.controller
        root = seed(self.config.seed, Purpose.SEARCH, *([search] if search else []))
        origin = np.zeros(len(directions) * self.shape.outputs)
        self._inner = self.make_inner(origin, settings.sigma, settings.population_size, root)

    def _parameters(self, searched: np.ndarray) -> np.ndarray:
        batch = searched.shape[:-1]
        steps = self._directions.T @ searched.reshape(*batch, len(self._directions), -1)
        return np.asarray(self._start + steps.reshape(*batch, -1))

    @property
    def mean(self) -> np.ndarray:
        return self._parameters(self._inner.mean) if self.generation else self.first

    @property
    def sigma(self) -> float:
        return getattr(self._inner, "sigma", math.nan)

    def ask(self) -> np.ndarray:
        search, since = divmod(self.generation, self.config.controller.foresight_every or 2**62)
        if not since:
            probes = [self._probe(self.mean, search * _BATCHES + n) for n in range(_BATCHES)]
            features, gains = map(np.concatenate, zip(*probes, strict=True))
            unit = step_unit(self.shape, features, self.first)
            self._begin(self.mean, unit * readouts(features, gains), search)
        return self._parameters(np.asarray(self._inner.ask()))

    def tell(self, fitness: np.ndarray) -> None:
        self._inner.tell(fitness)
        self.generation += 1

    def state(self) -> dict[str, Any]:
        inner = {f"inner/{name}": value for name, value in self._inner.state().items()}
        own = {"start": self._start, "directions": self._directions, "generation": self.generation}
        return inner | own

    def restore(self, state: dict[str, Any]) -> None:
        self.generation, every = state["generation"], self.config.controller.foresight_every
        search = (self.generation - 1) // every if every else 0
        self._begin(np.array(state["start"]), np.array(state["directions"]), search)
        self._inner.restore(files.under("inner", state))
