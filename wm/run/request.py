"""Turn a config and the command's options into one validated request, before any work starts."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wm.config import ConfigSource, Layer, frozen_defaults, layer_of_values, load, stack, validate
from wm.config.document import problem
from wm.config.schema import Config, PlantConfig, asked_of_the_agent
from wm.envs import Interface
from wm.errors import BadInput
from wm.logs.log import Log
from wm.logs.sources import is_path
from wm.run.folder import CONFIG, Run, next_numbered
from wm.run.lineage import STAGES, WORLD_MODEL, changes, settings_of, stage_of
from wm.run.provenance import module_folders

log = logging.getLogger(__name__)

RECIPE = "the recipe of `wm learn`"
"""The origin of its values."""


@dataclass(frozen=True)
class Request:
    config: Config
    layer: Layer
    written: Layer
    """The config and the overrides, without what another run or the prefill replaces."""
    folders: list[Path]
    """Where a user's environment module may lie."""
    output: Path
    numbered: bool = False
    """`output` is a parent, in which the run gets a new `version_N` folder."""
    last: str = STAGES[-1]
    donors: tuple[Path, ...] = ()
    loaded: Run | None = None
    debug: bool = False
    loop: bool = False
    callback: Callable[[dict[str, Any]], Any] | None = None
    logs: list[Log] = field(default_factory=list)
    reward: Callable[..., Any] | None = None
    """`data.reward_function`, where it was passed as a function."""
    baseline: Any = None
    """`plant.baseline`, where it was passed as an object."""
    interface: Interface | None = None
    """The one that the recipe of `wm learn` was derived for."""
    workers: int | None = None
    """For a run beside others: so many spawned workers, whatever the config says."""

    def run(self) -> Run:
        if not self.numbered:
            return Run(self.output)
        folder = next_numbered(self.output, "version_{}")
        log.info("Writing to %s. To resume after an interruption, name it with -o", folder)
        return Run(folder)

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Add the file and line to an error that names a config key."""
        try:
            yield
        except BadInput as error:
            if not error.key:
                raise
            key = tuple(error.key.split("."))
            inside = [at for at in self.layer if at[: len(key)] == key]
            # Of the entries of env.kwargs, blame the one that the message quotes.
            inside = [at for at in inside if f"'{at[-1]}'" in str(error)] or inside
            raise problem(self.layer[inside[0]].origin if inside else "", key, str(error)) from None


def make_request(
    source: ConfigSource,
    overrides: Layer,
    output: str | Path | None = None,
    command: str | None = None,
    from_run: str | Path | None = None,
    load_run: str | Path | None = None,
    debug: bool = False,
) -> Request:
    """`command` is the stage to make, with whatever it lacks before it.

    None means all of them, `loop` all of them with a loop after the first controller, and `learn`
    the agent's.
    """
    written = load(source)
    options = written.legacy_options
    parent = options.save_dir if options and output is None else None
    folder = Path(output or parent or Path("runs") / written.name).expanduser()
    layer = stack([written.layer, overrides])
    config = validate(layer)
    if command != "learn":
        _refuse_the_agents_keys(config, layer)
    loops = command in ("loop", "learn")
    prefill: Layer = {}
    if loops and config.loop.prefill_steps:
        prefill = {("collect", "steps"): layer["loop", "prefill_steps"]}
        config = validate(layer := stack([layer, prefill, overrides]))
    loaded = Run.open(load_run) if load_run else None
    donor = Run.open(from_run) if from_run else None
    if options and options.source and not donor:
        try:
            donor = Run.open(options.source)
            donor.output("rnn", "")
        except BadInput as error:
            raise BadInput(f"{options.source_origin}: {error}") from None
    if options and not (donor or loaded):
        raise BadInput(f"{options.source_origin}: rnn_parameters.rnn_dir should name a trained run")
    if donor := donor or loaded:
        if donor.config().method == "agent":
            advice = f"To learn from its episodes, give --data {donor.path}"
            raise BadInput(f"{donor.path} is a run of `wm learn`, and lends no stages. {advice}")
        earlier = WORLD_MODEL[: WORLD_MODEL.index(command) if command in WORLD_MODEL else None]
        layer = _on_stages_of(donor, earlier, written.layer | prefill, overrides)
        if donor.summary("loop").get("chosen"):
            if loaded:
                raise BadInput(
                    f"--load: the controller in {load_run} reads a world model that its loop has "
                    "changed. Raise its loop's budget to go on with it"
                )
            log.warning("%s lends the world model of its prefill, not its loop's", donor.path)
    config = validate(layer := stack([_defaults_of(Run(folder)), layer]))
    config = validate(layer := stack([layer, _implied(config)]))
    if loaded:
        theirs = loaded.config()
        for stage in WORLD_MODEL:
            if keys := changes(settings_of(theirs, stage), settings_of(config, stage)):
                why = f"another world model ({keys[0]} differs in its {stage} stage)"
                raise BadInput(f"--load: the controller in {load_run} reads {why}")
    return Request(
        config,
        layer,
        stack([written.layer, overrides]),
        [*written.folders, Path.cwd(), *(module_folders(donor) if donor else [])],
        folder,
        numbered=parent is not None,
        last=command if command in WORLD_MODEL else STAGES[-1],
        donors=(donor.path,) if donor else (),
        loaded=loaded,
        debug=debug or bool(options and options.debug),
        loop=loops,
    )


def _refuse_the_agents_keys(config: Config, layer: Layer) -> None:
    asking = [key for key in layer if key[0] == "agent"]
    plain = PlantConfig().model_dump()
    asking += [k for k in layer if k[0] == "plant" and getattr(config.plant, k[1]) != plain[k[1]]]
    asking += [("method",)] * (config.method == "agent")
    asking += [tuple(key.split(".")) for key in asked_of_the_agent(config)]
    for key in asking:
        raise problem(layer[key].origin, key, "is for `wm learn`, which takes this config with -c")


def _implied(config: Config) -> Layer:
    layer: Layer = {}
    if config.env.single_instance:
        layer = layer_of_values({"workers": 1, "loop.environments": 1}, "env.single_instance")
    if config.offline:
        values: dict[str, Any] = {"collect.steps": 1, "evaluation.episodes": 0}
        values |= {f"{section}.validation_episodes": 0 for section in ("controller", "loop")}
        values |= {"controller.objective": "dream", "loop.clip_every": 0, "loop.max_steps": None}
        layer |= layer_of_values(
            values | {"evaluation.stop_mode": "episodes", "evaluation.amount": None}, "env.id"
        )
    paths = (Path(x).expanduser().absolute() if is_path(x) else x for x in config.data.sources)
    if sources := list(map(str, paths)):
        layer |= layer_of_values({"data.sources": sources}, "--data")
    if (baseline := config.plant.baseline) and (path := Path(baseline).expanduser()).exists():
        layer |= layer_of_values({"plant.baseline": str(path.absolute())}, "--baseline")
    return layer


def _defaults_of(run: Run) -> Layer:
    """Where a default has changed since a run began with it, the run keeps the old one."""
    today, frozen = Config(method="agent").flat() | Config().flat(), frozen_defaults()
    changed = [key for key in frozen if frozen[key].plain() != today[".".join(key)]]
    stored = run.layer() if changed and (run / CONFIG).is_file() and run.exists() else {}
    return {k: stored[k] for k in changed if k in stored and stored[k].plain() == frozen[k].plain()}


def _on_stages_of(donor: Run, earlier: tuple[str, ...], written: Layer, overrides: Layer) -> Layer:
    """The donor's settings replace the file's for the stages that it lends; `--set` beats both."""
    theirs, named = donor.config(), (written | overrides).get(("env", "id"))
    if named and named.value != theirs.env.id:
        message = f"is {named.value}, but {donor.path} was trained on {theirs.env.id}"
        raise problem(named.origin, ("env", "id"), message)
    lent = [stage for stage in earlier if donor.stage(stage).finished()]
    if not lent:
        raise BadInput(f"{donor.path} has no finished stage that this command could build on")
    values = theirs.model_dump(include={"env", "data", *lent})
    for stage in lent:
        values[stage]["seed"] = theirs.seed_of(stage)
    kept = {key: node for key, node in written.items() if stage_of(".".join(key)) not in lent}
    layer = stack([layer_of_values(values, str(donor / CONFIG)), kept])
    lost = [k for k in written if k not in layer or layer[k].plain() != written[k].plain()]
    replaced = [".".join(key) for key in lost if key not in kept]
    if replaced:
        log.info("%s: as in %s, not as in the config", ", ".join(replaced), donor.path)
    return stack([layer, overrides])
