"""The one place that reads a config and puts the method's parts together.

Nothing else asks which extension, kernel or optimiser is in use.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from wm import optimisers
from wm.compute.devices import spread
from wm.config.schema import CollectConfig, Config, ControllerConfig, RnnConfig, VaeConfig
from wm.data.episodes import EpisodeStore, check_mirror
from wm.data.latents import Latents
from wm.envs import Interface
from wm.errors import BadInput
from wm.extensions import forecasts, foresight, lookahead, pointer
from wm.extensions.feedforward.dynamics import (
    FastFeedForward,
    FeedForwardDynamics,
)
from wm.extensions.feedforward.fields import smooth_over_picture
from wm.extensions.feedforward.model import FeedForward, FeedForwardShape, feed_forward_shape
from wm.models.standardiser import StandardiserShape, standardiser_shape
from wm.extensions.feedforward.training import feed_forward_training, needs_memory
from wm.paper.forecasts.model import ForecastRnn, ForecastRnnShape
from wm.paper.forecasts.training import forecast_training
from wm.extensions.masks import MaskedDynamics
from wm.paper.pointer.model import PointerRnn, PointerRnnShape
from wm.extensions.symmetry import find_mirror
from wm.extensions.value import FastValue, ValueShape, doubt_of, value_of
from wm.extensions.value.doubt import DoubtingDynamics, doubt_training
from wm.extensions.value.stages import TiledValueDynamics
from wm.extensions.value.training import (
    discount_for,
    dreamt_numbers,
    promise_and_truth,
    value_training,
)
from wm.fast import kernels
from wm.fast.layers import WIDE
from wm.fast.layout import Matrices
from wm.fast.vae import vae_shortcut
from wm.fast.whole import WholeDreamer
from wm.files import Arrays
from wm.gui import observer as gui
from wm.paper import train_vae
from wm.paper.dream import Dreamer, RnnDynamics
from wm.paper.fit import Training
from wm.paper.interfaces import Dynamics, Features, Optimiser, latent_and_memory
from wm.real.policy import ControllerPolicy, Snapshot
from wm.paper.starts import STARTS, Starts
from wm.paper.train_rnn import rnn_training
from wm.models import ActionShape, ControllerShape, MdnRnn, RnnShape, VaeShape
from wm.models.rnn import Batch
from wm.models.weights import Weights, arrays_of, fill, frozen
from wm.optimisers.cma_es import CmaEs
from wm.optimisers.low_rank import LowRankEs, initial, layers_of
from wm.pool import Pool, Shared, worker_index
from wm.seeds import Purpose, generator, private_global_random, seed

log = logging.getLogger(__name__)

observer, save_finding = gui.GuiObserver, gui.save_finding
vae_training = partial(train_vae.vae_training, shortcut=vae_shortcut)
_KEPT_SHAPES = 3
"""A generation has full batches, a last one, and its leaders. Each kind reuses its buffers."""
_RESTRAINT = 0.02


@dataclass(frozen=True)
class FeedForwardWithValue(ValueShape, FeedForwardShape):
    """M as `wm learn` usually makes it."""


def vae_shape(settings: VaeConfig, interface: Interface) -> VaeShape:
    plain = settings.form == "auto" and standardiser_shape(interface.observation)
    return plain or train_vae.vae_shape(settings, interface.observation)


def vae_shape_for(settings: VaeConfig, store: EpisodeStore) -> VaeShape:
    """With the angles that the user has named. It is settled once, where V is first trained."""
    shape = vae_shape(settings, store.interface)
    angles = store.interface.observation.angles
    if isinstance(shape, StandardiserShape):
        return replace(shape, angles=angles)
    if angles:
        log.warning("vae: naming angles has no effect on an observation that a VAE compresses")
    return shape


def compresses(config: Config, interface: Interface) -> bool:
    """Whether V is a VAE."""
    return not isinstance(vae_shape(config.vae, interface), StandardiserShape)


def mirror_for(settings: CollectConfig, store: EpisodeStore) -> list[int]:
    if settings.mirror != "auto":
        return settings.mirror
    if found := find_mirror(store):
        log.info("vae: left and right look alike, so collect.mirror is taken as %s", found)
    return found


def core_shape(settings: RnnConfig, interface: Interface, latents: int) -> RnnShape:
    """M as the settings describe it, without the heads that are trained after it."""
    masked = bool(interface.observation.mask)
    action = ActionShape(interface.action.size, interface.action.categories, masked=masked)
    if settings.form == "feed_forward":
        return feed_forward_shape(latents, action, 2 * settings.hidden_size)
    mixture = (settings.number_of_gaussians, settings.shared_components)
    shape = RnnShape(latents, action, settings.hidden_size, *mixture)
    return pointer.with_pointer(shape, settings.pointer_grid) if settings.pointer_grid else shape


def core_training(
    config: Config,
    interface: Interface,
    vae: VaeShape,
    latents: tuple[Latents, Latents],
    start: Arrays | None,
) -> tuple[RnnShape, Training]:
    """With `rnn.form: auto` the data choose M's form, and weights to `start` from keep theirs."""
    shape = core_shape(config.rnn, interface, vae.latents)
    if config.rnn.form == "auto" and isinstance(vae, StandardiserShape):
        remembers = "lstm.bias_hh_l0" in start if start else needs_memory(latents[0], shape.action)
        if not start:
            log.info("rnn: the observations %s memory", "need" if remembers else "need no")
        if not remembers:
            shape = core_shape(config.rnn.changed(form="feed_forward"), interface, vae.latents)
    if isinstance(shape, FeedForwardShape):
        return shape, feed_forward_training(shape, config, latents, start)
    return shape, rnn_training(shape, config, latents, start)


def rnn_shape(settings: RnnConfig, core: RnnShape) -> RnnShape:
    if settings.discount:
        kind = FeedForwardWithValue if isinstance(core, FeedForwardShape) else ValueShape
        return kind(**vars(core), doubts=bool(settings.pessimism))
    return forecasts.with_forecasts(core, settings.forecasts) if settings.forecasts else core


def controller_shape(settings: ControllerConfig, rnn: RnnShape) -> ControllerShape:
    options = (settings.hidden_size, settings.sample_actions)
    if settings.look_ahead:
        return lookahead.LookingAhead(lookahead.feature_count(rnn), rnn.action, *options)
    if isinstance(rnn, ForecastRnnShape):
        return forecasts.ActionScoring(len(rnn.forecasts), rnn.action, *options)
    if isinstance(rnn, PointerRnnShape):
        return pointer.MapWeighing(rnn.latents + rnn.hidden, rnn.action, *options)
    return ControllerShape(rnn.latents + rnn.hidden, rnn.action, *options)


def stored_shape(kind: type, facts: dict[str, Any]) -> Any:
    """A shape from a file, as the subclass that its facts call for."""
    if facts.get("standardises"):
        kind = StandardiserShape
    elif facts.get("width"):
        kind = FeedForwardWithValue if facts.get("has_value") else FeedForwardShape
    elif facts.get("has_value"):
        kind = ValueShape
    elif facts.get("looks_ahead"):
        kind = lookahead.LookingAhead
    elif facts.get("forecasts") or facts.get("each_action"):
        kind = ForecastRnnShape if kind is RnnShape else forecasts.ActionScoring
    elif kind in (RnnShape, ControllerShape) and facts["action"].get("grid"):
        kind = PointerRnnShape if kind is RnnShape else pointer.MapWeighing
    return TypeAdapter(kind).validate_python(facts)


def features_for(rnn: MdnRnn, controller: ControllerShape) -> Features:
    if isinstance(controller, lookahead.LookingAhead):
        return partial(lookahead.next_memories, rnn)
    return features(rnn)


def features(rnn: MdnRnn) -> Features:
    if isinstance(rnn, ForecastRnn):
        return rnn.advantages
    if isinstance(rnn, PointerRnn):
        return pointer.map_features(rnn.pointer)
    return latent_and_memory


def policy(snapshot: Snapshot) -> ControllerPolicy:
    return ControllerPolicy(snapshot, partial(features_for, controller=snapshot.controller))


def plain_dynamics(rnn: MdnRnn, temperature: float) -> Dynamics:
    """One that suits any batch, and whose states stay valid."""
    if isinstance(rnn, FeedForward):
        return _masked(FeedForwardDynamics(rnn, temperature), rnn)
    return _masked(RnnDynamics(rnn, temperature), rnn)


def _wary(world: Dynamics, rnn: MdnRnn) -> Dynamics:
    return DoubtingDynamics(world, rnn, doubt) if (doubt := doubt_of(rnn)) else world


def _masked(world: Dynamics, rnn: MdnRnn) -> Dynamics:
    return MaskedDynamics(world, rnn.shape.action) if rnn.shape.action.masked else world


def first_with_kernels(config: Config, interface: Interface | None) -> str:
    """The first stage that may use the C kernels."""
    if interface and interface.observation.image_shape and compresses(config, interface):
        return "vae"
    return "rnn" if config.rnn.form != "lstm" or config.rnn.discount else "controller"


def dreamer(
    weights: Weights[RnnShape],
    starts: Starts,
    settings: ControllerConfig,
    device: str = "cpu",
    valued: bool = True,
) -> Dreamer:
    devices = spread(device)
    rnn = frozen(weights).to(devices[worker_index() % len(devices)])
    seen = features_for(rnn, shape := controller_shape(settings, rnn.shape))
    matrices = None if isinstance(rnn, FeedForward) else Matrices(rnn, settings.temperature)
    value = value_of(rnn) if valued else None

    @lru_cache(_KEPT_SHAPES)
    def dynamics(grid: tuple[int, int]) -> Dynamics:
        world = plain_dynamics(rnn, settings.temperature)
        wide = rnn.keep.is_cpu and grid[0] * grid[1] >= WIDE
        if matrices:
            steps = settings.time_limit * grid[0] * grid[1]
            # The kernels have trained the value, so they are worth building anyway.
            kind = kernels(rnn.keep.device, math.inf if value and wide else steps)
            world = _masked(kind(matrices, grid), rnn)
        elif isinstance(rnn, FeedForward) and wide:
            world = _masked(FastFeedForward(rnn, settings.temperature), rnn)
        if isinstance(rnn, PointerRnn):
            return pointer.PointerDynamics(world, rnn.pointer, seen, settings.trust)
        if not value:
            return world
        restraint = _RESTRAINT if shape.action.amounts else 0  # Fine choices need large logits.
        fast = FastValue(value, grid) if wide else None
        return TiledValueDynamics(_wary(world, rnn), value, shape, restraint, fast)

    return WholeDreamer(rnn, dynamics, seen, shape, starts, settings)


def shared_dreamer(
    rnn: Weights[RnnShape], config: Config, device: str, starts: Starts, plain_steps: int = 0
) -> Shared:
    """Evolution's dream, or one of `plain_steps` whose rewards are what the model expects."""
    plain = {"time_limit": plain_steps, "stop_when_total_reward_exceeded": False, "trust": None}
    settings = config.controller.changed(**plain if plain_steps else {})
    return Shared("dream", dreamer, rnn, starts, settings, device, not plain_steps)


def first_controller(
    config: Config, vae: Weights[VaeShape], rnn: RnnShape, latents: Latents
) -> np.ndarray:
    shape, rng = controller_shape(config.controller, rnn), generator(config.seed, Purpose.SEARCH)
    if config.controller.optimiser != "low_rank":
        return shape.initial(rng)
    if config.controller.look_ahead:  # All that it reads is memory, with the one gain of `h`.
        return initial(shape, rnn.gains[-1:], rng)
    parameters = initial(shape, rnn.gains, rng)
    for hidden in layers_of(shape, parameters)[:-1]:
        smooth_over_picture(hidden, vae, latents.columns["mean"][:STARTS], rng)
    return parameters


def optimiser(
    config: Config,
    mean: np.ndarray,
    rnn: Weights[RnnShape],
    latents: Latents,
    starts: Callable[[], Starts],
    pool: Pool,
    on: str,
) -> Optimiser:
    """`on` is the device of the dreams."""
    settings, shape = config.controller, controller_shape(config.controller, rnn.shape)
    mean = mean.astype(np.float64)  # A copy, which the optimiser may change in place.
    common = (mean, settings.sigma, settings.population_size, seed(config.seed, Purpose.SEARCH))
    if settings.optimiser == "low_rank":
        seen = starts().seen_by(features_for(frozen(rnn), shape))
        return LowRankEs(*common, shape, seen, settings.learning_rate, settings.largest_lead)
    make: optimisers.MakeOptimiser = partial(CmaEs, diagonal_above=settings.diagonal_above)
    if settings.optimiser != "cma":
        make = optimisers.imported(settings.optimiser)
    if settings.foresight:
        probes = (frozen(rnn), latents, pool, partial(shared_dreamer, rnn, config, on))
        return foresight.Foresight(config, shape, mean, make, *probes)
    return make(*common)


def head_trainings(
    config: Config,
    interface: Interface,
    core: Weights[RnnShape],
    latents: tuple[Latents, Latents],
    start: Arrays | None,
    parameters: np.ndarray | None = None,
) -> Iterator[tuple[str, Training, MdnRnn]]:
    """For each head that is trained on the fixed M: its name, its training, the whole model.

    A head begins with the weights in `start`, or from scratch. The value is that of the controller
    with these `parameters`, or of unsteady play by none.
    """
    shape, root = rnn_shape(config.rnn, core.shape), config.seed_of("rnn")
    if shape is core.shape:
        return
    with private_global_random(seed(root, Purpose.FORECASTS)):
        rnn = shape.build()
    fill(rnn, (start or arrays_of(rnn)) | core.arrays).requires_grad_(False)
    if isinstance(rnn, ForecastRnn):
        yield "forecasts", forecast_training(rnn, config.rnn, root, latents, not start), rnn
        return
    if (doubt := doubt_of(rnn)) and not start:
        yield "doubt", doubt_training(rnn, doubt, config, latents[0]), rnn
        rnn.requires_grad_(False).cpu()
    value, discount = value_of(rnn), config.rnn.discount
    assert value and discount
    value.discount.fill_(discount_for(interface, latents[0]) if discount == "auto" else discount)
    player = controller_shape(config.controller, shape)
    if parameters is None:  # Nothing of the controller's section may reach the stage's result.
        config = config.changed(controller=ControllerConfig(time_limit=7, temperature=0.01))
        player = controller_shape(config.controller, shape)
        parameters = np.zeros(player.size)
    if isinstance(rnn, FeedForward):
        world = _masked(FastFeedForward(rnn, config.controller.temperature), rnn)
    else:
        world = plain_dynamics(rnn, config.controller.temperature)
    dynamics = _wary(world, rnn)
    controller = (player, parameters, features_for(rnn, player))
    yield "value", value_training(rnn, dynamics, controller, config, latents[0], not start), rnn


def extra_work(config: Config, shape: ControllerShape, generations: int) -> tuple[int, int]:
    """The gradient steps and dreamt steps that extensions add to a training and an evolution."""
    updates = config.rnn.forecast_batches if config.rnn.forecasts else 0
    updates += config.rnn.value_batches if config.rnn.discount else 0
    return updates, foresight.probed_steps(config.controller, shape, generations)


def extra_numbers(config: Config, rnn: RnnShape) -> int:
    """Those that extensions hold in the machine's memory while M's heads are trained."""
    return dreamt_numbers(config, rnn) if config.rnn.discount else 0


def check(config: Config, interface: Interface) -> None:
    """Refuse parts that fit neither the environment nor each other."""
    latents, settings = vae_shape(config.vae, interface).latents, config.controller
    action = (shape := rnn_shape(config.rnn, core_shape(config.rnn, interface, latents))).action
    if settings.look_ahead:
        if config.rnn.form != "lstm" and not (shape.hidden and compresses(config, interface)):
            raise BadInput("needs a memory: set rnn.form to lstm", "controller.look_ahead")
        lookahead.feature_count(shape)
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
    if config.collect.mirror != "auto":
        check_mirror(config.collect.mirror, interface)
    if settings.optimiser not in ("cma", "low_rank"):
        optimisers.imported(settings.optimiser)
    older = {"rnn.forecasts": config.rnn.forecasts, "rnn.pointer_grid": config.rnn.pointer_grid}
    newer = {"rnn.form": config.rnn.form != "lstm", "rnn.discount": config.rnn.discount}
    newer["controller.optimiser"] = settings.optimiser == "low_rank"
    if newer["controller.optimiser"] and settings.foresight:
        raise BadInput("does not go with controller.optimiser low_rank", "controller.foresight")
    newer["controller.look_ahead"] = settings.look_ahead
    if settings.look_ahead and settings.foresight:
        raise BadInput("does not go with controller.look_ahead", "controller.foresight")
    for key, other in product(older, newer):
        if older[key] and newer[other]:
            raise BadInput(f"does not go with this {other}", key)
    if settings.optimiser == "low_rank" and settings.population_size % 2:
        raise BadInput("should be even, as low_rank makes pairs", "controller.population_size")


def idle_keys(config: Config, interface: Interface, loaded: bool, loop: bool) -> Iterator[Any]:
    """Those whose effect depends on an extension; see `wm.run.idle_keys`."""
    settings, grid = config.controller, config.rnn.pointer_grid
    real, every = settings.objective == "real", settings.foresight_every or 0
    yield not config.rnn.forecasts, "rnn.forecast_batches", "without rnn.forecasts"
    yield not config.rnn.discount, "rnn.value_batches rnn.pessimism", "without rnn.discount"
    of_low_rank = "controller.learning_rate controller.largest_lead"
    yield settings.optimiser != "low_rank", of_low_rank, "with this optimiser"
    of_vae = " ".join(f"vae.{key}" for key in VaeConfig.model_fields if key != "form")
    plain = not compresses(config, interface)
    yield plain, f"{of_vae} loop.vae_updates_per_step", "on observations that are only standardised"
    of_lstm = "rnn.number_of_gaussians rnn.shared_components controller.warmup"
    yield config.rnn.form == "feed_forward", of_lstm, "with rnn.form feed_forward"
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


def value_against_truth(rnn: MdnRnn, batch: Batch) -> tuple[float, float, float] | None:
    """On real episodes, what M's value promises, what they gave, and its spread. Or no value."""
    return promise_and_truth(rnn, batch) if value_of(rnn) else None
