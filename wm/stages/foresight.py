"""The few directions among a linear controller's weights that are worth searching.

On noisy returns, CMA-ES needs dreams in proportion to the number of weights, and with hundreds it
mostly drifts. So each action is held in dreams from many states, and the differences between their
returns are regressed on `[z, h]`. The search then only mixes those predictions.
"""

import math
from itertools import pairwise

import numpy as np

from wm.config.schema import ControllerConfig
from wm.errors import BadInput
from wm.models.actions import ActionShape
from wm.models.controller import ControllerShape
from wm.models.weights import frozen_rnn
from wm.pool import Shared
from wm.rollout.dream import Chance, Dreamer, DreamRules
from wm.rollout.starts import recorded_starts
from wm.seeds import Purpose, generator, seeds
from wm.stages.dreams import controller_shape
from wm.stages.job import Job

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
    if settings.foresight and (settings.hidden_size or action.grid):
        message = "needs a linear controller: no controller.hidden_size and no rnn.pointer_grid"
        raise BadInput(message, "controller.foresight")


def holders(shape: ControllerShape) -> np.ndarray:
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
    legs = math.ceil(generations / (settings.foresight_every or generations))
    steps = sum(hold + settings.foresight_follow for hold in settings.foresight)
    return legs * steps * len(holders(shape)) * _BATCHES * _DREAMS_IN_A_BATCH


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


def _probe(
    job: Job, shape: ControllerShape, current: np.ndarray, batch: int
) -> tuple[np.ndarray, np.ndarray]:
    """Some states' features, and what each other action gains over the first at each horizon."""
    settings, root, rnn = job.config.controller, job.config.seed, job.world.rnn
    rng = generator(root, Purpose.FORESIGHT, batch)
    starts = recorded_starts(job.latents(), frozen_rnn(rnn), settings.warmup, rng)
    shared = seeds(root, Purpose.FORESIGHT, batch, count=_DREAMS_IN_A_BATCH)
    gains, parameters = [], holders(shape)
    size = min(_STARTS_IN_A_TASK, math.ceil(_MOST_DREAMS_IN_A_TASK / len(parameters)))
    chunks = [shared[first : first + size] for first in range(0, len(shared), size)]
    for steps in settings.foresight:
        rules = DreamRules(
            steps + settings.foresight_follow, settings.temperature, handover=(steps, current)
        )
        dreamer = Shared("dream", Dreamer, rnn, shape, starts, rules, str(job.dream_device))
        tasks = [(dreamer, parameters, chunk) for chunk in chunks]
        returns = np.concatenate(list(job.pool.map(Dreamer.__call__, tasks)), 1)
        gains.append(np.nan_to_num(returns[1:] - returns[0], posinf=0, neginf=0).T)
        job.heed()
    z, h, _ = Chance(rnn.shape, shared).begin(starts)
    return np.concatenate([z, h], 1, dtype=float), np.concatenate(gains, 1)


def step_unit(shape: ControllerShape, features: np.ndarray, parameters: np.ndarray) -> float:
    """Where the largest output wins, a step counts only in proportion to the outputs' spread."""
    if shape.sample or not shape.action.categories:
        return 1.0
    layer = parameters.reshape(shape.features + 1, -1)
    outputs = features @ layer[:-1] + layer[-1]
    return max(1.0, float(outputs.std(1).mean()) / 2)


def directions(job: Job, first: np.ndarray, current: np.ndarray, leg: int) -> np.ndarray | None:
    """`[K, F + 1]`: readouts that may each feed each output. None: all weights are searched.

    The evolution began at the parameters `first`, and its search number `leg` begins at `current`.
    """
    if not job.config.controller.foresight:
        return None
    shape = controller_shape(job.config.controller, job.world.rnn.shape)
    probes = [_probe(job, shape, current, leg * _BATCHES + batch) for batch in range(_BATCHES)]
    features, gains = map(np.concatenate, zip(*probes, strict=True))
    return step_unit(shape, features, first) * readouts(features, gains)
