"""Turn the options of `wm learn` into a request, with the recipe that suits the task."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wm.agent.derive import prefill_steps, recipe_for
from wm.agent.recipe import Recipe
from wm.config import Config, ConfigSource, Layer, layer_of_values, load, stack, validate
from wm.config.document import Key, Node, problem
from wm.config.layers import refusal, unknown_key
from wm.envs import Interface
from wm.envs.objects import PREFIX
from wm.errors import BadInput, DamagedFile
from wm.logs.sources import IN_MEMORY, Reward
from wm.run.folder import CONFIG, Run, next_numbered
from wm.run.imports import steps_of_runs, with_logs
from wm.run.learn.keys import ALIASES, PER_STEP, key_of, updates_in_a_round
from wm.run.lineage import changes, settings_of
from wm.run.pipeline import interface_for
from wm.run.request import RECIPE, Request, make_request
from wm.run.workers import probe, worker_pool

log = logging.getLogger(__name__)

_RUN = {"method": "agent", "evaluation.episodes": 50, "evaluation.time_limit": 27_000}
_RUN |= {"loop.lag": 0, "loop.environments": 1, "loop.clip_every": 0}
"""The keys in which `wm learn` differs from `wm loop`, beside the recipe."""
_ROUNDS_FROM_LOGS = 25
_PREFILL = ("collect.steps", "collect.task_steps")
_SCHEDULE = ("round_steps", "validation_episodes", "validation_steps")
_LENGTHS_OF_THE_TEST = [("evaluation", "episodes"), ("evaluation", "amount")]

Settings = dict[str, Any]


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
    origin = f"{RECIPE}, for {given}"
    chosen, per_step, others = _sorted(own)

    def request(derived: Settings) -> Request:
        if ("loop", "prefill_steps") in others:
            derived = {key: value for key, value in derived.items() if key != "collect.steps"}
        layer = layer_of_values(_RUN | derived, origin)
        layer |= {tuple(key_of(name).split(".")): node for name, node in chosen.items()}
        made = make_request({}, stack([layer, others]), output, "learn", debug=debug)
        return replace(made, folders=[*written.folders, *made.folders])

    first = with_logs(request({}), *objects)
    with first.blaming(), worker_pool(first.config.changed(ray=None), first.folders, debug) as pool:
        interface = probe(first.config, pool) if env_id else interface_for(first, pool)
    settings = {name: node.plain() for name, node in chosen.items()}
    settings.setdefault("long_test", any(key in others for key in _LENGTHS_OF_THE_TEST))
    budget = (first.config.loop.max_steps or 0) if env_id else _logged_steps(first)
    task = (interface, budget, not env_id, per_step)
    with first.blaming():
        final = request(_derived(*task, settings))
        if env_id and (begun := _begun(Run(first.output))):
            # Whatever the budget is now, a run keeps its prefill. Its rounds follow the budget.
            values, same = begun.flat(), begun.loop.max_steps == budget
            kept = {name: values[key_of(name)] for name in _SCHEDULE if same}
            going_on = request(_derived(*task, kept | settings) | {k: values[k] for k in _PREFILL})
            stale = changes(settings_of(begun, "collect"), settings_of(going_on.config, "collect"))
            if set(stale) <= {"data.sha256"}:
                final = going_on
    if not first.logs:
        return final
    return replace(final, config=final.config.changed(data=first.config.data), logs=first.logs)


def _sorted(own: Layer) -> tuple[dict[str, Node], Settings, Layer]:
    """The user's keys: the recipe's settings by name, those given for each step, and the others."""
    names = [field.name for field in fields(Recipe)]
    keys: dict[str, Key] = {}
    per_step, others, config = {}, {}, validate(own)
    agents, defaults = config.changed(method="agent"), Config().flat()
    for key, node in own.items():
        dotted = ".".join(key)
        if key[0] == "agent" and (len(key) != 2 or key[1] not in names):
            raise problem(node.origin, key, unknown_key(key, [("agent", x) for x in names]))
        if key[0] == "agent" or dotted in ALIASES:
            keys[ALIASES.get(dotted, key[-1])] = key  # Of a setting's two keys, the later counts.
        elif dotted in PER_STEP:
            per_step[PER_STEP[dotted]] = getattr(config.loop, key[1])
        elif agents.reads(dotted):
            others[key] = node
        elif node.plain() != defaults[dotted]:
            message = "belongs to the paper's pipeline, `wm run` and `wm loop`, not to `wm learn`"
            raise problem(node.origin, key, message)
    others.pop(("method",), None)
    try:
        Recipe(**{name: own[key].plain() for name, key in keys.items()})
    except ValidationError as error:
        raise refusal(error, own, keys) from None
    return {name: own[key] for name, key in keys.items()}, per_step, others


def _derived(
    interface: Interface, steps: int, offline: bool, per_step: Settings, own: Settings
) -> Settings:
    """The whole recipe and the prefill, by their keys."""
    recipe = recipe_for(interface, steps, own, offline)
    updates = {name: updates_in_a_round(x, recipe.round_steps) for name, x in per_step.items()}
    values = {key_of(name): value for name, value in (asdict(recipe) | updates).items()}
    if offline:
        return values | {"loop.max_rounds": _ROUNDS_FROM_LOGS}
    prefill = (prefill_steps(interface, recipe, steps), recipe.round_steps)
    return values | dict(zip(_PREFILL, prefill, strict=True))


def _logged_steps(request: Request) -> int:
    """Where the run goes on with its own copy, those of the copy: a source may be gone or grown."""
    config, record = request.config, Run(request.output).stage("collect").finished()
    copied = {"data.sources": list(config.data.sources), "data.sha256": config.data.sha256}
    if record and all(record.settings.get(key) == value for key, value in copied.items()):
        return int(record.summary.get("reused_steps", 0))
    rows = sum(len(episode.rewards) for each in request.logs for episode in each.episodes)
    return rows + steps_of_runs(config)


def _begun(run: Run) -> Config | None:
    """The config of a run that has begun to collect."""
    with suppress(DamagedFile):
        if run.exists() and (run / CONFIG).is_file() and run.stage("collect").read():
            return run.config()
    return None
