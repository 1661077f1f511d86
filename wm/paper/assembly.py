"""The one place that reads a config and puts the paper's parts and their options together."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from wm import optimisers
from wm.compute.devices import spread
from wm.config.schema import Config, ControllerConfig, RnnConfig, VaeConfig
from wm.data.episodes import check_mirror
from wm.data.latents import Latents
from wm.envs import Interface
from wm.errors import BadInput
from wm.files import Arrays
from wm.models import ControllerShape, MdnRnn, RnnShape, VaeShape, vae
from wm.models.actions import action_shape
from wm.models.standardiser import StandardiserShape, standardiser_shape
from wm.models.weights import Weights, arrays_of, fill, frozen
from wm.optimisers import Optimiser
from wm.optimisers.cma_es import CmaEs
from wm.paper import forecasts, foresight, pointer
from wm.paper.dream import Dreamer, RnnDynamics, worth_compiling
from wm.paper.fit import Training
from wm.paper.forecasts.model import ForecastRnn, ForecastRnnShape
from wm.paper.forecasts.training import forecast_training
from wm.paper.interfaces import Dynamics
from wm.paper.pointer.model import PointerRnn, PointerRnnShape
from wm.paper.starts import Starts
from wm.pool import Pool, Shared, worker_index
from wm.seeds import Purpose, private_global_random, seed

_LONGEST_PLAIN = 512
"""`vae.form: auto` only standardises an observation of up to so many numbers."""


def vae_shape(settings: VaeConfig, interface: Interface) -> VaeShape:
    plain = standardiser_shape(interface.observation)
    if (
        settings.form == "auto"
        and plain.image_latents + plain.vector + plain.mask <= _LONGEST_PLAIN
    ):
        return plain
    layers = (settings.channels, settings.patch, settings.hidden_size)
    return vae.vae_shape(interface.observation, settings.latent_size, *layers)


def core_shape(settings: RnnConfig, interface: Interface, latents: int) -> RnnShape:
    """M as the settings describe it, without the head that is trained after it."""
    mixture = (settings.number_of_gaussians, settings.shared_components)
    shape = RnnShape(latents, action_shape(interface), settings.hidden_size, *mixture)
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


def dreamer(
    weights: Weights[RnnShape],
    starts: Starts,
    settings: ControllerConfig,
    device: str = "cpu",
    compiled: bool = False,
) -> Dreamer:
    devices = spread(device)
    rnn = frozen(weights).to(devices[worker_index() % len(devices)])
    shape = controller_shape(settings, rnn.shape)
    features = shape.features_of(rnn)
    dynamics: Dynamics = RnnDynamics(rnn, settings.temperature)
    if isinstance(rnn, PointerRnn):
        dynamics = pointer.PointerDynamics(rnn, settings.temperature, features, settings.trust)
    return Dreamer(rnn, dynamics, features, shape, starts, settings, compiled)


def shared_dreamer(
    rnn: Weights[RnnShape], config: Config, device: str, starts: Starts, plain_steps: int = 0
) -> Shared:
    """Evolution's dream, or one of `plain_steps` whose rewards are what the model expects."""
    plain = {"time_limit": plain_steps, "stop_when_total_reward_exceeded": False, "trust": None}
    settings = config.controller.changed(**plain if plain_steps else {})
    compiled = not plain_steps and worth_compiling(rnn.shape, settings, device)
    return Shared("dream", dreamer, rnn, starts, settings, device, compiled)


def optimiser(
    config: Config, mean: np.ndarray, rnn: Weights[RnnShape], latents: Latents, pool: Pool, on: str
) -> Optimiser:
    """`on` is the device of the dreams."""
    settings, shape = config.controller, controller_shape(config.controller, rnn.shape)
    mean = mean.astype(np.float64)  # A copy, which the optimiser may change in place.
    make: optimisers.MakeOptimiser = partial(CmaEs, diagonal_above=settings.diagonal_above)
    if settings.optimiser != "cma":
        make = optimisers.named(settings.optimiser)
    if settings.foresight:
        probes = (frozen(rnn), latents, pool, partial(shared_dreamer, rnn, config, on))
        return foresight.Foresight(config, shape, mean, make, *probes)
    return make(mean, settings.sigma, settings.population_size, seed(config.seed, Purpose.SEARCH))


def head_trainings(
    config: Config, core: Weights[RnnShape], latents: tuple[Latents, Latents], start: Arrays | None
) -> Iterator[tuple[str, Training, MdnRnn]]:
    """For each head that is trained on the fixed M: its name, its training, the whole model.

    A head begins with the weights in `start`, or from scratch.
    """
    if config.rnn.forecasts:
        root = config.seed_of("rnn")
        with private_global_random(seed(root, Purpose.FORECASTS)):
            rnn = ForecastRnn(forecasts.with_forecasts(core.shape, config.rnn.forecasts))
        fill(rnn, (start or arrays_of(rnn)) | core.arrays).requires_grad_(False)
        yield "forecasts", forecast_training(rnn, config.rnn, root, latents, not start), rnn


def extra_work(config: Config, shape: ControllerShape, generations: int) -> tuple[int, int]:
    """The gradient steps and dreamt steps that options add to a training and an evolution."""
    updates = config.rnn.forecast_batches if config.rnn.forecasts else 0
    return updates, foresight.probed_steps(config.controller, shape, generations)


def check(config: Config, interface: Interface) -> None:
    """Refuse parts that fit neither the environment nor each other."""
    latents, settings = vae_shape(config.vae, interface).latents, config.controller
    action = rnn_shape(config.rnn, core_shape(config.rnn, interface, latents)).action
    if config.rnn.forecasts and settings.foresight:
        message = "should be empty with rnn.forecasts, which replaces it"
        raise BadInput(message, "controller.foresight")
    for key, used in {
        "rnn.forecasts": config.rnn.forecasts,
        "controller.foresight": settings.foresight,
    }.items():
        if used and action.categories and (action.amounts or (action.masked and action.size > 1)):
            raise BadInput("goes neither with mixed actions nor with several masked ones", key)
    foresight.check_foresight(settings, action)
    check_mirror(config.collect.mirror, interface)
    optimisers.named(settings.optimiser)


def idle_keys(config: Config, interface: Interface, loaded: bool, loop: bool) -> Iterator[Any]:
    """Those whose effect depends on an option; see `wm.run.idle_keys`."""
    settings, grid = config.controller, config.rnn.pointer_grid
    real, every = settings.objective == "real", settings.foresight_every or 0
    yield not config.rnn.forecasts, "rnn.forecast_batches", "without rnn.forecasts"
    of_learn = "rnn.value_batches rnn.pessimism controller.learning_rate controller.largest_lead"
    yield True, of_learn, "outside `wm learn`"
    of_vae = " ".join(f"vae.{key}" for key in VaeConfig.model_fields if key != "form")
    plain = isinstance(vae_shape(config.vae, interface), StandardiserShape)
    yield plain, f"{of_vae} loop.vae_updates_per_step", "on observations that are only standardised"
    yield not grid, "controller.trust", "without rnn.pointer_grid"
    yield real, "controller.trust", "on evolution with controller.objective real"
    yield not (grid or interface.action.categories), "controller.sample_actions", "on Box actions"
    scaled = settings.sample_actions or settings.hidden_size or settings.optimiser != "cma"
    scaled = scaled or loaded or bool(config.rnn.forecasts or settings.foresight)
    yield (
        len(interface.action.categories) == interface.action.size and not scaled,
        "controller.sigma",
        "on a linear arg max",
    )
    unwarmed = (real or settings.start == "episode_start") and not settings.foresight
    yield unwarmed, "controller.warmup", "unless evolution dreams from recorded states"
    longest = max(settings.max_generations, config.loop.generations * loop)
    yield every >= longest, "controller.foresight_every", "in so few generations"


def advice_on_exploitation(config: Config) -> str:
    usual = "Raise controller.temperature or collect.steps, or lower controller.time_limit."
    return forecasts.ADVICE if config.rnn.forecasts else usual
