"""Lend Python objects, which no config can name, to a command."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from wm.config import EnvConfig, Layer, layer_of_values
from wm.envs.making import explained_env
from wm.envs.objects import PREFIX, as_factory, can_be_copied, id_of, is_instance, known_as
from wm.errors import BadInput
from wm.logs.sources import IN_MEMORY, Reward

log = logging.getLogger(__name__)


class Named(NamedTuple):
    id: str | None
    here: bool = False
    """It cannot leave this process, and may be open only once."""


@contextmanager
def named(env: Any, settings: EnvConfig) -> Iterator[Named]:
    """An id is its own name. A factory is called once to learn that of its environment."""
    if env is None or isinstance(env, str):
        yield Named(env)
        return
    lent = is_instance(env) and settings.single_instance
    if not lent and not can_be_copied(env):
        lent = True
        log.warning("The environment cannot be copied, so one instance and one process do all work")
    factory = as_factory(env, copies=not lent)
    with known_as(unnamed := f"{PREFIX}env", factory):
        try:
            made = explained_env(settings.changed(id=unnamed))
        except BadInput as error:
            raise BadInput(str(error).replace(unnamed, "env")) from None
        with closing(made):
            env_id = id_of(made)
    with known_as(env_id, factory):
        yield Named(env_id, lent)


def plant_layer(values: dict[str, Any]) -> tuple[Layer, Any]:
    """The config's section `plant`, and the baseline if that cannot hold it."""
    baseline = values["baseline"]
    if isinstance(baseline, str | Path | None):
        values, baseline = values | {"baseline": baseline and str(baseline)}, None
    else:
        values = values | {"baseline": IN_MEMORY}
    if isinstance(changes := values.get("max_change"), Mapping):
        values["max_change"] = [f"{name}={change}" for name, change in changes.items()]
    given = {f"plant.{key}": x for key, x in values.items() if x is not None and x is not False}
    given = {key: x.tolist() if hasattr(x, "tolist") else x for key, x in given.items()}
    return layer_of_values(given, "wm.learn"), baseline


def data_layer(data: Any, columns: dict[str, Any]) -> tuple[Layer, tuple[list[Any], Reward | None]]:
    """The config's section `data`, and the sources and the reward function that it cannot hold."""
    values = {key: x.tolist() if hasattr(x, "tolist") else x for key, x in columns.items()}
    if isinstance(values.get("angles"), list | tuple):  # Those of arrays are places.
        values["angles"] = list(map(str, values["angles"]))
    reward = None
    for key in ("reward", "reward_function"):
        if callable(values.get(key)):
            reward, values["reward_function"] = values.pop(key), IN_MEMORY
    sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
    objects = [source for source in sources if not isinstance(source, str | Path)]
    if sources:
        values["sources"] = [str(x) if isinstance(x, str | Path) else IN_MEMORY for x in sources]
    return layer_of_values({"data": values} if values else {}, "wm.learn"), (objects, reward)
