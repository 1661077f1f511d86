"""`wm learn`: the preset `auto`, with the keys that follow from the spaces and the budget."""

import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from wm.paper import assembly
from wm.config import Config, ConfigSource, Layer, layer_of_values, load, stack, validate
from wm.config.document import Node
from wm.config.loading import PRESETS
from wm.data.episodes import can_mirror
from wm.envs import Interface
from wm.envs.objects import PREFIX
from wm.errors import BadInput, DamagedFile
from wm.logs.sources import IN_MEMORY, Reward
from wm.run.pipeline import interface_for
from wm.run.folder import CONFIG, Run, next_numbered
from wm.run.imports import steps_of_runs, with_logs
from wm.run.lineage import changes, settings_of
from wm.run.request import Request, make_request
from wm.run.stage import Record
from wm.run.workers import probe, worker_pool

log = logging.getLogger(__name__)

_LOGS = ["data.sha256"]
_ROUNDS, _ROUNDS_WITH_A_VAE = 100, 24
_NARROW = 64
"""Latents. A wider model is slower, and gets fewer rounds."""
_SIMPLE_BODY = 12
"""Numbers in an observation, with one action. M is wrong sooner about more of either, so dreams are
shorter, and the controller needs more features."""
_FEW_CHOICES = 6
"""Trying more of them in M would take most of a run's time."""
_SHORTEST_ROUND = 400
_PREFILL, _PREFILL_WITH_A_VAE = 0.04, 0.4
"""What an action does shows in pictures only faintly, which M learns best from actions that do not
depend on what is seen."""
_UPDATES_IN_A_ROUND = 200
_WITH_A_VAE = {
    "collect.hold": 8,
    "vae.batches": 3000,
    "vae.batch_size": 64,
    "rnn.hidden_size": 192,
    "rnn.batches": 3000,
    "rnn.batch_size": 32,
    "rnn.sequence_length": 40,
    "rnn.learning_rate": 0.004,
    "rnn.weight_decay": 0.15,
    "rnn.reward_weight": 5,
    "rnn.termination_weight": 20,
    "rnn.discount": 0.98,
    "rnn.value_batches": 1000,
    "controller.hidden_size": 1024,
    "controller.time_limit": 2,
    "controller.temperature": 1,
    "controller.warmup": 32,
    "controller.learning_rate": 0.01,
    "controller.max_generations": 200,
    "loop.generations": 400,
    "loop.learning_rate_factor": 0.5,
    "loop.half_life": 7.5,
    "loop.validation_share": 0.005,
}


def schedule(config: Config, interface: Interface, steps: int) -> dict[str, Any]:
    """By dotted key. A round costs about the same whatever its length, so rounds are limited."""
    limit, width = interface.time_limit, assembly.vae_shape(config.vae, interface).latents / _NARROW
    compresses = assembly.compresses(config, interface)
    rounds = _ROUNDS_WITH_A_VAE if compresses else _ROUNDS / max(1, width) ** 0.5
    prefill = _PREFILL_WITH_A_VAE if compresses else _PREFILL
    length = max(_SHORTEST_ROUND, math.ceil(steps / rounds))
    if limit <= steps / 20:  # A round's end cuts an episode, and its late states would go unseen.
        length = limit * math.ceil(length / limit)
    episodes = min(3, max(1, steps // (20 * limit)))
    first = min(math.ceil(prefill * steps), steps - length - episodes * limit)
    return {
        "loop.round_steps": length,
        "collect.steps": max(first, 2 * length, limit + length),
        "collect.task_steps": length,
        "loop.validation_episodes": episodes,
    }


def effort(config: Config, interface: Interface, may_look_ahead: bool = True) -> dict[str, Any]:
    """The keys that follow from the spaces and from the length of a round."""
    length, compresses = config.loop.round_steps, assembly.compresses(config, interface)
    numbers = assembly.vae_shape(config.vae, interface).latents
    updates = _UPDATES_IN_A_ROUND / length
    values: dict[str, Any] = {"loop.updates_per_step": updates}
    values["loop.vae_updates_per_step"] = updates if compresses else 0
    values["collect.mirror"] = "auto" if can_mirror(interface) else []
    if len(interface.action.categories) == interface.action.size:
        # A mutation counts only if it changes a choice. Such large ones would bias an amount.
        values |= {"loop.exploration": [0, 0.2], "controller.sigma": 1.2}
        values |= {"controller.learning_rate": 0.12}
    elif interface.action.categories:
        values |= {"loop.exploration": [0, 0.5]}
    elif not compresses:
        large = numbers > _SIMPLE_BODY
        # Without new steps to correct M, a wider controller only finds more of its faults.
        if wide := (large or interface.action.size > 1) and not config.offline:
            values |= {"controller.hidden_size": 1024, "controller.sigma": 0.6}
        if wide or large:
            values |= {"controller.time_limit": 3, "loop.generations": 50}
            values["loop.updates_per_step"] *= 1.75
    if compresses:
        values |= _WITH_A_VAE
        values["loop.updates_per_step"] *= 2.25
        if len(interface.action.categories) == interface.action.size:
            # In so short a dream most pairs choose alike, so a usual lead is many mean leads.
            values |= {"loop.exploration": [0.03, 0.17], "controller.largest_lead": 30}
            few = math.prod(interface.action.categories) <= _FEW_CHOICES
            if few and may_look_ahead and config.rnn.form != "feed_forward":
                values |= {"controller.look_ahead": True, "controller.hidden_size": None}
                values["loop.generations"] = 250
    return values


def offline_recipe(rows: int) -> dict[str, Any]:
    """Without new data to come, M is trained at the start, and rounds mostly improve the value."""
    values: dict[str, Any] = {"rnn.batches": int(min(max(rows / 5, 1000), 6000))}
    values |= {"rnn.pessimism": 0.5, "collect.validation_share": 0.1, "loop.max_rounds": 25}
    values["loop.vae_updates_per_step"] = 0
    return values | {"loop.updates_per_step": 0.01, "loop.learning_rate_factor": 0.02}


def default_folder(env_id: str | None, sources: Sequence[str] = ()) -> Path:
    named = str(env_id).rpartition(":")[2] if env_id else Path([*sources, "logs"][0]).stem
    folder = Path("runs") / (re.sub(r"[^\w.-]+", "-", named).strip(".-") or "logs")
    if not env_id and folder.resolve() in (Run(source).path.resolve() for source in sources):
        folder = folder.with_name(f"{folder.name}-offline")
    if str(env_id).startswith(PREFIX) or IN_MEMORY in sources:  # Two of one name may differ.
        folder = next_numbered(folder, "version_{}")
        log.warning("Writing to %s. To resume, pass it as output, with the objects again", folder)
    return folder


def learning_request(
    env_id: str | None,
    steps: Node,
    output: str | Path | None,
    own: Layer,
    config: ConfigSource | None = None,
    debug: bool = False,
    objects: tuple[Sequence[Any], Reward | None] = ((), None),
) -> Request:
    """`config` and then `own` are the user's settings, which replace the recipe's.

    `objects` are data and a reward function that a config cannot name.
    """
    written = load(config or {})
    own = stack([written.layer, own, layer_of_values({"env.id": env_id or "none"}, "ENV_ID")])
    sources = validate(own).data.sources
    if env_id and steps.value is None:
        raise BadInput(f"{steps.origin}: should be a number of real steps")
    if not env_id and (steps.value is not None or not sources):
        raise BadInput("name an environment and its steps, or data to learn from without either")
    own = stack([own, {("loop", "max_steps"): steps}])
    output = output or default_folder(env_id, sources)
    given = f"this environment and {steps.origin} {steps.value}" if env_id else "these data"
    origin = f"{PRESETS / 'auto.yaml'}, for {given}"

    def request(recipe: dict[str, Any]) -> Request:
        if ("loop", "prefill_steps") in own:
            recipe = {key: value for key, value in recipe.items() if key != "collect.steps"}
        layer = stack([layer_of_values(recipe, origin), own])
        made = make_request("auto", layer, output, "loop", debug=debug)
        return replace(made, folders=[*written.folders, *made.folders])

    first = with_logs(request({}), *objects)
    with first.blaming(), worker_pool(first.config.changed(ray=None), first.folders, debug) as pool:
        interface = probe(first.config, pool) if env_id else interface_for(first, pool)

    ahead = ("controller", "look_ahead") not in own or first.config.controller.look_ahead

    def scheduled(rounds: dict[str, Any]) -> Request:
        return request(rounds | effort(request(rounds).config, interface, ahead))

    run = Run(first.output)
    if not env_id:
        final = request(
            effort(first.config, interface, ahead) | offline_recipe(_logged_steps(first))
        )
    else:
        rounds = schedule(first.config, interface, first.config.loop.max_steps or 0)
        final = scheduled(rounds)
        if run.exists() and (begun := _collecting(run)):
            # Whatever the budget is now, a run that keeps its episodes keeps its rounds.
            kept = scheduled({key: run.config().flat()[key] for key in rounds})
            if changes(begun.settings, settings_of(kept.config, "collect")) in ([], _LOGS):
                final = kept
    if not first.logs:
        return final
    return replace(final, config=final.config.changed(data=first.config.data), logs=first.logs)


def _logged_steps(request: Request) -> int:
    """Where the run goes on with its own copy, those of the copy: a source may be gone or grown."""
    config, record = request.config, Run(request.output).stage("collect").finished()
    copied = {"data.sources": list(config.data.sources), "data.sha256": config.data.sha256}
    if record and all(record.settings.get(key) == value for key, value in copied.items()):
        return int(record.summary.get("reused_steps", 0))
    rows = sum(len(episode.rewards) for each in request.logs for episode in each.episodes)
    return rows + steps_of_runs(config)


def _collecting(run: Run) -> Record | None:
    with suppress(DamagedFile):
        return run.stage("collect").read() if (run / CONFIG).is_file() else None
    return None
