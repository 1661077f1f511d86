"""Lend a factory, a class or an instance to a command, under an id."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from wm.config import EnvConfig
from wm.envs.making import explained_env
from wm.envs.objects import PREFIX, as_factory, can_be_copied, id_of, is_instance, known_as
from wm.errors import BadInput

log = logging.getLogger(__name__)


class Named(NamedTuple):
    id: str
    here: bool = False
    """It cannot leave this process, and may be open only once."""


@contextmanager
def named(env: Any, settings: EnvConfig) -> Iterator[Named]:
    """An id is its own name. A factory is called once to learn that of its environment."""
    if isinstance(env, str):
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
