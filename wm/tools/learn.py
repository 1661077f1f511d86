"""`wm learn`: the preset `auto`, with the keys that follow from the spaces and the budget."""

import logging
import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from wm import assembly
from wm.config import Config, ConfigSource, Layer, layer_of_values, load, stack
from wm.config.document import Node
from wm.config.loading import PRESETS
from wm.envs import Interface
from wm.envs.objects import PREFIX
from wm.errors import BadInput, DamagedFile
from wm.run.folder import CONFIG, Run, next_numbered
from wm.run.lineage import changes, settings_of
from wm.run.request import Request, make_request
from wm.run.stage import Record
from wm.run.workers import probe, worker_pool

log = logging.getLogger(__name__)

_ORIGIN = f"{PRESETS / 'auto.yaml'}, for this environment and budget"
_ROUNDS, _ROUNDS_WITH_A_VAE = 100, 20
_NARROW = 64
"""Latents. A wider model is slower, and gets fewer rounds."""
_SHORTEST_ROUND = 400
_PREFILL = 0.04
_UPDATES_IN_A_ROUND = 200


def schedule(config: Config, interface: Interface, steps: int) -> dict[str, Any]:
    """By dotted key. A round costs about the same whatever its length, so rounds are limited."""
    limit, width = interface.time_limit, assembly.vae_shape(config.vae, interface).latents / _NARROW
    compresses = assembly.compresses(config, interface)
    rounds = _ROUNDS_WITH_A_VAE if compresses else _ROUNDS / max(1, width) ** 0.5
    length = max(_SHORTEST_ROUND, math.ceil(steps / rounds))
    if limit <= steps / 20:  # A round's end cuts an episode, and its late states would go unseen.
        length = limit * math.ceil(length / limit)
    return {
        "loop.round_steps": length,
        "collect.steps": max(math.ceil(_PREFILL * steps), 2 * length, limit + length),
        "collect.task_steps": length,
        "loop.validation_episodes": min(3, max(1, steps // (20 * limit))),
    }


def effort(config: Config, interface: Interface) -> dict[str, Any]:
    """The keys that follow from the spaces and from the length of a round."""
    length, compresses = config.loop.round_steps, assembly.compresses(config, interface)
    values: dict[str, Any] = {"loop.updates_per_step": _UPDATES_IN_A_ROUND / length}
    values["loop.vae_updates_per_step"] = 0
    if interface.action.categories:  # A mutation counts only if it changes a choice.
        values |= {"loop.exploration": 0.1, "controller.sigma": 1.2}
    if compresses:
        values |= {"loop.vae_updates_per_step": _UPDATES_IN_A_ROUND / length}
        values |= {"rnn.sequence_length": 32, "rnn.batch_size": 32, "rnn.batches": 2000}
        values |= {"loop.updates_per_step": 2 * _UPDATES_IN_A_ROUND / length}
        values |= {"loop.generations": 120, "rnn.value_batches": 400, "controller.temperature": 1}
        values |= {"loop.learning_rate_factor": 0.4, "controller.learning_rate": 0.02}
    return values


def learning_request(
    env_id: str,
    steps: Node,
    output: str | Path | None,
    own: Layer,
    config: ConfigSource | None = None,
    debug: bool = False,
) -> Request:
    """`config` and then `own` are the user's settings, which replace the recipe's."""
    written = load(config or {})
    given = layer_of_values({"env.id": env_id}, "ENV_ID")
    if steps.value is None:
        raise BadInput(f"{steps.origin}: should be a number of real steps")
    own = stack([written.layer, own, given | {("loop", "max_steps"): steps}])
    name = re.sub(r"[^\w.-]+", "-", str(env_id).rpartition(":")[2]).strip(".-")
    if not output and str(env_id).startswith(PREFIX):  # Two objects of one class may differ.
        output = next_numbered(Path("runs") / name, "version_{}")
        log.warning("Writing to %s. To resume, pass it as output, with the object again", output)
    output = output or Path("runs") / name

    def request(recipe: dict[str, Any]) -> Request:
        if ("loop", "prefill_steps") in own:
            recipe = {key: value for key, value in recipe.items() if key != "collect.steps"}
        layer = stack([layer_of_values(recipe, _ORIGIN), own])
        made = make_request("auto", layer, output, "loop", debug=debug)
        return replace(made, folders=[*written.folders, *made.folders])

    first = request({})
    with first.blaming(), worker_pool(first.config.changed(ray=None), first.folders, debug) as pool:
        interface = probe(first.config, pool)
    lengths = schedule(first.config, interface, first.config.loop.max_steps or 0)
    run = Run(first.output)
    if run.exists() and (begun := _collecting(run)):
        # Whatever the budget is now, a run that keeps its episodes keeps its rounds.
        kept = {key: run.config().flat()[key] for key in lengths}
        if not changes(begun.settings, settings_of(request(kept).config, "collect")):
            lengths = kept
    return request(lengths | effort(request(lengths).config, interface))


def _collecting(run: Run) -> Record | None:
    with suppress(DamagedFile):
        return run.stage("collect").read() if (run / CONFIG).is_file() else None
    return None
