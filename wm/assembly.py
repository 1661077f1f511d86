"""The one place that reads a config and puts the method's parts together.

Nothing else asks which extension, kernel or optimiser is in use.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from wm import optimisers
from wm.compute.devices import spread
from wm.config.schema import Config, ControllerConfig, RnnConfig
from wm.data.episodes import check_mirror
from wm.data.latents import Latents
from wm.envs import Interface
from wm.errors import BadInput
from wm.extensions import forecasts, foresight, pointer
from wm.extensions.forecasts.model import ForecastRnn, ForecastRnnShape
from wm.extensions.forecasts.training import forecast_training
from wm.extensions.pointer.model import PointerRnn, PointerRnnShape
from wm.fast import kernels
from wm.fast.layout import Matrices
from wm.files import Arrays
from wm.gui import observer as gui
from wm.method.dream import Dreamer
from wm.method.fit import Training
from wm.method.interfaces import Dynamics, Features, Optimiser
from wm.method.policy import ControllerPolicy, Snapshot
from wm.method.starts import Starts
from wm.method.train_vae import vae_shape
from wm.models import ActionShape, ControllerShape, MdnRnn, RnnShape
from wm.models.weights import Weights, arrays_of, fill, frozen_rnn
from wm.optimisers.cma_es import CmaEs
from wm.pool import Pool, Shared, worker_index
from wm.seeds import Purpose, private_global_random, seed

observer, save_finding = gui.GuiObserver, gui.save_finding
_KEPT_SHAPES = 3
"""A generation has full batches, a last one, and its leaders. Each kind reuses its buffers."""


def core_shape(settings: RnnConfig, interface: Interface, latents: int) -> RnnShape:
    """The RNN without the heads that are trained after it."""
    action = ActionShape(interface.action.size, interface.action.categories)
    mixture = (settings.number_of_gaussians, settings.shared_components)
    shape = RnnShape(latents, action, settings.hidden_size, *mixture)
    return pointer.with_pointer(shape, settings.pointer_grid) if settings.pointer_grid else shape


def rnn_shape(settings: RnnConfig, core: RnnShape) -> RnnShape:
    return forecasts.with_forecasts(core, settings.forecasts) if settings.forecasts else core


def controller_shape(settings: ControllerConfig, rnn: RnnShape) -> ControllerShape:
    options = (settings.hidden_size, settings.sample_actions)
    if isinstance(rnn, ForecastRnnShape):
        return forecasts.ActionScoring(len(rnn.forecasts), rnn.action, *options)
    if isinstance(rnn, PointerRnnShape):
        return pointer.MapWeighing(rnn.latents + rnn.hidden, rnn.action, *options)
    return ControllerShape(rnn.latents + rnn.hidden, rnn.action, *options)


def stored_shape(kind: type, facts: dict[str, Any]) -> Any:
    """A shape from a file, as the subclass that its facts call for."""
    if facts.get("forecasts") or facts.get("each_action"):
        kind = ForecastRnnShape if kind is RnnShape else forecasts.ActionScoring
    elif kind in (RnnShape, ControllerShape) and facts["action"].get("grid"):
        kind = PointerRnnShape if kind is RnnShape else pointer.MapWeighing
    return TypeAdapter(kind).validate_python(facts)


def features(rnn: MdnRnn) -> Features:
    if isinstance(rnn, ForecastRnn):
        return rnn.advantages
    if isinstance(rnn, PointerRnn):
        return pointer.map_features(rnn.pointer)
    return lambda state: state.seen


def policy(snapshot: Snapshot) -> ControllerPolicy:
    return ControllerPolicy(snapshot, features)


def dreamer(
    weights: Weights[RnnShape], starts: Starts, settings: ControllerConfig, device: str = "cpu"
) -> Dreamer:
    devices = spread(device)
    rnn = frozen_rnn(weights).to(devices[worker_index() % len(devices)])
    matrices, seen = Matrices(rnn, settings.temperature), features(rnn)

    @lru_cache(_KEPT_SHAPES)
    def dynamics(grid: tuple[int, int]) -> Dynamics:
        fast = kernels(rnn.keep.device, settings.time_limit * grid[0] * grid[1])(matrices, grid)
        if isinstance(rnn, PointerRnn):
            return pointer.PointerDynamics(fast, rnn.pointer, seen, settings.trust)
        return fast

    return Dreamer(rnn, dynamics, seen, controller_shape(settings, rnn.shape), starts, settings)


def shared_dreamer(
    rnn: Weights[RnnShape], config: Config, device: str, starts: Starts, plain_steps: int = 0
) -> Shared:
    """Evolution's dream, or one of `plain_steps` whose rewards are what the model expects."""
    plain = {"time_limit": plain_steps, "stop_when_total_reward_exceeded": False, "trust": None}
    settings = config.controller.changed(**plain if plain_steps else {})
    return Shared("dream", dreamer, rnn, starts, settings, device)


def optimiser(
    config: Config, mean: np.ndarray, rnn: Weights[RnnShape], latents: Latents, pool: Pool, on: str
) -> Optimiser:
    """`on` is the device of the dreams."""
    settings, search_seed = config.controller, seed(config.seed, Purpose.SEARCH)
    mean = mean.astype(np.float64)  # A copy, which the optimiser may change in place.
    make: optimisers.MakeOptimiser = partial(CmaEs, diagonal_above=settings.diagonal_above)
    if settings.optimiser != "cma":
        make = optimisers.imported(settings.optimiser)
    if settings.foresight:
        probes = (frozen_rnn(rnn), latents, pool, partial(shared_dreamer, rnn, config, on))
        return foresight.Foresight(
            config, controller_shape(settings, rnn.shape), mean, make, *probes
        )
    return make(mean, settings.sigma, settings.population_size, search_seed)


def head_trainings(
    config: Config, core: Weights[RnnShape], latents: tuple[Latents, Latents], start: Arrays | None
) -> Iterator[tuple[str, Training, MdnRnn]]:
    """For each head that is trained on the fixed RNN: its name, its training, the whole model.

    A head begins with the weights in `start`, or from scratch.
    """
    shape, root = rnn_shape(config.rnn, core.shape), config.seed_of("rnn")
    if isinstance(shape, ForecastRnnShape):
        with private_global_random(seed(root, Purpose.FORECASTS)):
            rnn = shape.build()
        fill(rnn, (start or arrays_of(rnn)) | core.arrays).requires_grad_(False)
        yield "forecasts", forecast_training(rnn, config.rnn, root, latents, not start), rnn


def extra_work(config: Config, shape: ControllerShape, generations: int) -> tuple[int, int]:
    """The gradient steps and dreamt steps that extensions add to a training and an evolution."""
    updates = config.rnn.forecast_batches if config.rnn.forecasts else 0
    return updates, foresight.probed_steps(config.controller, shape, generations)


def check(config: Config, interface: Interface) -> None:
    """Refuse parts that fit neither the environment nor each other."""
    latents, settings = vae_shape(config.vae, interface.observation).latents, config.controller
    action = rnn_shape(config.rnn, core_shape(config.rnn, interface, latents)).action
    if config.rnn.forecasts and settings.foresight:
        message = "should be empty with rnn.forecasts, which replaces it"
        raise BadInput(message, "controller.foresight")
    foresight.check_foresight(settings, action)
    check_mirror(config.collect.mirror, interface)
    if settings.optimiser != "cma":
        optimisers.imported(settings.optimiser)


def idle_keys(config: Config, interface: Interface, loaded: bool, loop: bool) -> Iterator[Any]:
    """Those whose effect depends on an extension; see `wm.run.idle_keys`."""
    settings, grid = config.controller, config.rnn.pointer_grid
    real, every = settings.objective == "real", settings.foresight_every or 0
    yield not config.rnn.forecasts, "rnn.forecast_batches", "without rnn.forecasts"
    yield not grid, "controller.trust", "without rnn.pointer_grid"
    yield real, "controller.trust", "on evolution with controller.objective real"
    yield not (grid or interface.action.categories), "controller.sample_actions", "on Box actions"
    scaled = settings.sample_actions or settings.hidden_size or settings.optimiser != "cma"
    scaled = scaled or loaded or bool(config.rnn.forecasts or settings.foresight)
    yield interface.action.categories and not scaled, "controller.sigma", "on a linear arg max"
    unwarmed = (real or settings.start == "episode_start") and not settings.foresight
    yield unwarmed, "controller.warmup", "unless evolution dreams from recorded states"
    longest = max(settings.max_generations, config.loop.generations * loop)
    yield every >= longest, "controller.foresight_every", "in so few generations"


def advice_on_exploitation(config: Config) -> str:
    usual = "Raise controller.temperature or collect.steps, or lower controller.time_limit."
    return forecasts.ADVICE if config.rnn.forecasts else usual
