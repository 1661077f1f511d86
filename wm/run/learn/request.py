"""Turn the options of `wm learn` into a request, with the recipe that suits the task."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wm.agent.derive import prefill_steps, recipe_for
from wm.agent.recipe import Recipe
from wm.config import Config, ConfigSource, Layer, layer_of_values, load, stack, validate
from wm.config.document import Key, Node, problem
from wm.config.layers import refusal, unknown_key
from wm.envs import Interface
from wm.envs.families import pixel_keys
from wm.envs.objects import PREFIX
from wm.errors import BadInput, DamagedFile
from wm.logs.sources import IN_MEMORY, Reward
from wm.run.folder import CONFIG, Run, next_numbered
from wm.run.imports import steps_of_runs, with_logs
from wm.run.learn.keys import ALIASES, PER_STEP, RECIPE_FIELDS, key_of, updates_in_a_round
from wm.run.lineage import changes, settings_of
from wm.run.migrations.runs import only_names_angles
from wm.run.pipeline import interface_for
from wm.run.provenance import module_folders
from wm.run.request import RECIPE, Request, make_request
from wm.run.workers import probe, worker_pool

log = logging.getLogger(__name__)

LONGEST_TEST = 27_000
"""The steps of an episode that declares no limit. Published results on Atari allow as many."""
_RUN = {"method": "agent", "evaluation.episodes": 50, "evaluation.time_limit": LONGEST_TEST}
_RUN |= {"loop.lag": 0, "loop.environments": 1, "loop.clip_every": 0}
"""The keys in which `wm learn` differs from `wm loop`, beside the recipe."""
_PREFILL = ("collect.steps", "collect.task_steps", "collect.hold", "collect.correlation")
_SCHEDULE = ("round_steps", "validation_episodes", "validation_steps")
_OTHER_METHODS = (
    "rnn.forecasts",
    "rnn.pointer_grid",
    "controller.foresight",
    "controller.objective",
)
"""To ignore one of these would be to do something else than what was asked for."""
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
    pixels: bool = False,
) -> Request:
    """`config` and then `own` are the user's settings, which replace the recipe's.

    `objects` are data and a reward function that a config cannot name.
    """
    written = load(config or {})
    base = written.layer
    if stored := _run_of(config):
        output = output or stored.path
        reads = stored.config().reads
        base = {key: node for key, node in stored.layer().items() if reads(".".join(key))}
    own = _with_task(stack(map(_with_long_test, (base, own))), env_id, steps)
    if pixels:
        if (asked := validate(own)).offline:
            raise BadInput("--pixels needs an environment, which renders them")
        own = stack([layer_of_values(pixel_keys(asked.env.id), "--pixels"), own])
    asked = validate(own)
    if not output:
        output = default_folder(None if asked.offline else asked.env.id, asked.data.sources)
        output = output.with_name(output.name + "-pixels" * pixels)
    budget = own["loop", "max_steps"]
    task = "these data" if asked.offline else f"this environment and {budget.origin} {budget.value}"
    chosen, per_step, others = sorted_keys(own)

    def request(derived: Settings) -> Request:
        if asked.loop.prefill_steps:
            derived = {key: value for key, value in derived.items() if key != "collect.steps"}
        layer = layer_of_values(_RUN | derived, f"{RECIPE}, for {task}")
        layer |= {tuple(key_of(name).split(".")): node for name, node in chosen.items()}
        made = make_request({}, stack([layer, others]), output, "learn", debug=debug)
        folders = [*written.folders, *made.folders]
        if not stored:
            return replace(made, folders=folders)
        # A run's config lists every key, so only those beside it are the user's doing.
        beside = {key: node for key, node in made.written.items() if node is not base.get(key)}
        return replace(made, folders=[*folders, *module_folders(stored)], written=beside)

    begun = _begun(Run(output))
    values = begun.flat() if begun else {}
    # Until the recipe is derived, these stand in, so that a run recognises its copy of the data.
    collected = {key: value for key, value in values.items() if key.startswith("collect.")}
    first = with_logs(request(collected), *objects)
    with first.blaming(), worker_pool(first.config.changed(ray=None), first.folders, debug) as pool:
        interface = interface_for(first, pool) if asked.offline else probe(first.config, pool)
    settings = {name: node.plain() for name, node in chosen.items()}
    count = _logged_steps(first) if asked.offline else asked.loop.max_steps or 0
    derived = partial(_derived, interface, count, asked, per_step)
    with first.blaming():
        final = request(derived(settings))
        if begun:
            # Whatever the recipe is now, a run keeps its prefill. Its rounds follow the budget.
            prefill = {key: values[key] for key in _PREFILL}
            rounds = {x: values[key_of(x)] for x in _SCHEDULE if begun.loop.max_steps == count}
            going_on = request(derived(rounds | settings) | prefill)
            if _same_prefill(begun, going_on.config):
                final = going_on
    final = replace(final, interface=interface)
    if not first.logs:
        return final
    return replace(final, config=final.config.changed(data=first.config.data), logs=first.logs)


def _run_of(config: ConfigSource | None) -> Run | None:
    """The run of `wm learn` whose own config this is."""
    if isinstance(config, str | Path) and Path(config).name == CONFIG:
        run = Run(Path(config).parent)
        if run.exists() and run.config().method == "agent":
            return run
    return None


def _with_long_test(layer: Layer) -> Layer:
    """A length of the test that a user has set switches it on."""
    if not any(key in layer for key in _LENGTHS_OF_THE_TEST):
        return layer
    return layer_of_values({"agent.long_test": True}, "evaluation.episodes") | layer


def _with_task(own: Layer, env_id: str | None, steps: Node) -> Layer:
    """What the command leaves out, a config may give. Data without steps mean no environment,
    unless the config is a run's."""
    config = validate(own)
    only_data = config.data.sources and steps.value is None and config.method != "agent"
    from_config = ("env", "id") in own and not only_data
    if env_id or not from_config:
        own = stack([own, layer_of_values({"env.id": env_id or "none"}, "ENV_ID")])
    offline = own["env", "id"].value == "none"
    if offline and (steps.value is not None or not config.data.sources):
        raise BadInput("name an environment and its steps, or data to learn from without either")
    if offline or steps.value is not None:
        return stack([own, {("loop", "max_steps"): steps}])
    if not config.loop.max_steps:
        raise BadInput(f"{steps.origin}: should be a number of real steps")
    return own


def _same_prefill(begun: Config, now: Config) -> bool:
    had = settings_of(begun, "collect")
    wanted = settings_of(now, "collect") | {"data.sha256": had["data.sha256"]}
    return not changes(had, wanted) or only_names_angles(had, wanted)


def sorted_keys(own: Layer) -> tuple[dict[str, Node], Settings, Layer]:
    """The user's keys: the recipe's settings by name, those given for each step, and the others."""
    config = validate(own)
    agents = config.changed(method="agent")
    defaults = Config().flat()
    keys: dict[str, Key] = {}
    per_step: Settings = {}
    others: Layer = {}
    for key, node in own.items():
        dotted = ".".join(key)
        if key[0] == "agent" and key not in RECIPE_FIELDS:
            message = unknown_key(key, RECIPE_FIELDS).replace("`wm config`", "`wm config learn`")
            raise problem(node.origin, key, message)
        if key[0] == "agent" or dotted in ALIASES:
            keys[ALIASES.get(dotted, key[-1])] = key  # Of a setting's two keys, the later counts.
        elif dotted in PER_STEP:
            per_step[PER_STEP[dotted]] = getattr(config.loop, key[1])
        elif agents.reads(dotted):
            others[key] = node
        elif node.plain() != defaults[dotted]:
            if dotted in _OTHER_METHODS:
                message = "belongs to the paper's pipeline, `wm run` and `wm loop`"
                raise problem(node.origin, key, message)
            log.warning("%s: no effect in `wm learn`", dotted)
    others.pop(("method",), None)
    try:
        Recipe(**{name: own[key].plain() for name, key in keys.items()})
    except ValidationError as error:
        raise refusal(error, own, keys) from None
    return {name: own[key] for name, key in keys.items()}, per_step, others


def _derived(
    interface: Interface, steps: int, asked: Config, per_step: Settings, own: Settings
) -> Settings:
    """The whole recipe and the prefill, by their keys."""
    recipe = recipe_for(interface, steps, own, asked.offline, asked.plant)
    updates = {name: updates_in_a_round(x, recipe.round_steps) for name, x in per_step.items()}
    values = {key_of(name): value for name, value in (asdict(recipe) | updates).items()}
    if asked.offline:
        return values | {"loop.max_rounds": recipe.rounds}
    values["collect.steps"] = prefill_steps(interface, recipe, steps)
    if asked.plant.limits and asked.data.sources and not asked.plant.baseline:
        values["collect.steps"] = 1  # The data's controller must be cloned before it can play.
    values["collect.task_steps"] = recipe.round_steps
    return values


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
