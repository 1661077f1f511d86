"""Warn of keys that a user has set, and that the other settings leave without effect."""

import logging
from collections.abc import Iterator

from wm.config import Config, LoopConfig
from wm.config.loading import PRESETS
from wm.envs import Interface
from wm.envs.explore import explorer_kind
from wm.paper import assembly
from wm.run.lineage import WORLD_MODEL
from wm.run.request import RECIPE, Request

log = logging.getLogger(__name__)


def _cases(request: Request, interface: Interface) -> Iterator[tuple[object, str, str]]:
    """A condition, the keys that it leaves idle, and the words for it."""
    config, limit, looping = request.config, interface.time_limit, request.loop
    collect, evolution, test = config.collect, config.controller, config.evaluation
    kind, loop, logs = explorer_kind(collect, interface.action), config.loop, config.logging
    yield request.debug, "workers worker_timeout ray", "under --debug"
    yield kind != "held", "collect.hold", f"with the {kind} policy"
    yield kind != "correlated", "collect.correlation loop.correlation", f"with the {kind} policy"
    floored = max(collect.task_steps, Config().collect.task_steps) <= limit
    yield floored, "collect.task_steps", f"up to the time limit, {limit}"
    whole = min(config.rnn.sequence_length, Config().rnn.sequence_length) >= interface.decisions
    yield whole, "rnn.sequence_length", "where windows are whole episodes"
    yield (collect.patience or 0) >= limit, "collect.patience", f"from the time limit on, {limit}"
    for_images = "vae.channels vae.patch vae.rare_colour_power"
    yield not interface.observation.image_shape, for_images, "without an image"
    yield not config.vae.kl_weight, "vae.kl_warmup vae.free_bits", "with vae.kl_weight 0"
    yield config.rnn.number_of_gaussians == 1, "rnn.shared_components", "with one Gaussian"
    yield evolution.optimiser != "cma", "controller.diagonal_above", "with another optimiser"
    dreams = "time_limit temperature stop_when_total_reward_exceeded start candidates_per_task"
    dreams = " ".join(f"controller.{key}" for key in dreams.split())
    yield evolution.objective == "real", dreams, "on evolution with controller.objective real"
    validation = "controller.validation_candidates"
    yield looping, f"{validation} controller.validation_episodes", "in `wm loop`"
    yield not evolution.validation_episodes, validation, "without validation episodes"
    loop_keys = " ".join(f"loop.{key}" for key in LoopConfig.model_fields)
    yield not looping and request.last not in WORLD_MODEL, loop_keys, "outside `wm loop`"
    steps = request.written.get(("collect", "steps"))
    replaced = looping and steps and loop.prefill_steps == collect.steps != steps.value
    overridden = looping and loop.prefill_steps != collect.steps
    yield overridden, "loop.prefill_steps", "beside --set collect.steps"
    yield replaced, "collect.steps", "beside loop.prefill_steps"
    yield not loop.validation_episodes, "loop.validation_share", "without validation episodes"
    yield loop.max_rounds == 1, "loop.lag", "in a single round"
    yield loop.round_steps < 2 * limit, "loop.environments", "in rounds of under two time limits"
    yield test.count != test.episodes, "evaluation.episodes", "beside evaluation.amount"
    yield not test.count, "evaluation.stop_mode evaluation.amount", "without test episodes"
    dashboards = logs.comet != "off" or logs.mlflow or logs.wandb != "off"
    yield not dashboards, "logging.project", "without Comet, MLflow or Weights & Biases"
    if config.method == "paper":
        yield from assembly.idle_keys(config, interface, bool(request.loaded), looping)


def warn_of_idle_keys(request: Request, interface: Interface) -> None:
    """Defaults and presets are not the user's doing."""
    defaults, values = Config().flat(), request.config.flat()
    ours = (str(PRESETS), RECIPE)
    own = {".".join(k) for k, x in request.written.items() if not x.origin.startswith(ours)}
    own = {key for key in own if values.get(key) != defaults.get(key)}
    for applies, keys, why in _cases(request, interface):
        if applies and (idle := [key for key in keys.split() if key in own]):
            log.warning("%s: no effect %s", ", ".join(idle), why)
            own -= set(idle)
