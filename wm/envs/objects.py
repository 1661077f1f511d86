"""Environments that only this process knows: Python objects, and the ids that it has registered.

They reach the workers by cloudpickle. A run stores their id, and nothing pickled.
"""

import copy
import io
import pickle
import pkgutil
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle

from wm.config import EnvConfig
from wm.errors import BadInput

Factory = Callable[..., Any]

PREFIX = "object/"
_PROCESS = uuid.uuid4().hex
_factories: dict[str, Factory] = {}


class _Travelling(EnvConfig):
    maker: bytes
    """A factory, or an entry of Gymnasium's registry."""
    process: str


def for_workers(settings: EnvConfig) -> EnvConfig:
    """The settings, with what a worker may lack to make their environment."""
    maker: Any = _factories.get(settings.id) or gymnasium.registry.get(settings.id)
    if isinstance(maker, EnvSpec) and str(maker.entry_point).startswith("__main__:"):
        maker = copy.copy(maker)
        maker.entry_point = pkgutil.resolve_name(maker.entry_point)
    if maker:
        with suppress(Exception):  # The worker may know the id too, from importing the script.
            data = cloudpickle.dumps(maker)
            return _Travelling.model_construct(**dict(settings), maker=data, process=_PROCESS)
    return settings


def factory_of(settings: EnvConfig) -> Factory | None:
    """That of an object. For any other id, Gymnasium's registry is brought up to date."""
    if isinstance(settings, _Travelling) and settings.process != _PROCESS:
        maker = cloudpickle.loads(settings.maker)
        if not isinstance(maker, EnvSpec):
            return maker
        gymnasium.registry[settings.id] = maker
    if settings.id.startswith(PREFIX) and settings.id not in _factories:
        raise BadInput(
            f"{settings.id} was a Python object, which a run does not store. Pass it again: "
            "wm.learn(env, steps, output=RUN) resumes, and wm.evaluate(RUN, env=env) tests",
            "env.id",
        )
    return _factories.get(settings.id)


class Lent(gymnasium.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """Its owner does that."""


def is_instance(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "step")


def can_be_copied(env: Any) -> bool:
    """`EzPickle`, as in MuJoCo and Box2D, builds anew, and would lose changes made since."""
    if is_instance(env) and isinstance(getattr(env, "unwrapped", env), EzPickle):
        return False
    try:
        cloudpickle.dumps(env)
        _copy(env)
    except Exception:
        return False
    return True


def as_factory(env: Any, copies: bool) -> Factory:
    """Of an instance: one that makes `copies` of it, or lends the instance itself."""
    if not is_instance(env):
        if not callable(env):
            kinds = "a Gymnasium id, a factory, a class or an instance"
            raise BadInput(f"env should be {kinds}; got {env!r:.80}")
        return env
    if copies or not isinstance(env, gymnasium.Env):
        return partial(_copy, _copy(env)) if copies else lambda: env
    return partial(Lent, env)


def _copy(env: Any) -> Any:
    """Classes stay as they are: loading a notebook's own would cut it off from its globals."""
    classes: dict[int, type] = {}

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, type):
                return None
            classes[id(value)] = value
            return id(value)

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> type:
            return classes[key]

    data = io.BytesIO()
    Writer(data).dump(env)
    data.seek(0)
    return Reader(data).load()


def given_as(env_id: str) -> Any:
    """The factory, class or instance behind an object's id, or None."""
    factory = _factories.get(env_id)
    if isinstance(factory, partial) and factory.func in (_copy, Lent):
        return factory.args[0]
    return factory


def id_of(env: gymnasium.Env[Any, Any]) -> str:
    """It is the same for an instance, its class and its factory."""
    inner = env.unwrapped
    return PREFIX + re.sub(r"[^\w.-]", "-", inner.spec.id if inner.spec else type(inner).__name__)


@contextmanager
def known_as(env_id: str, factory: Factory) -> Iterator[None]:
    _factories[env_id] = factory
    try:
        yield
    finally:
        del _factories[env_id]
