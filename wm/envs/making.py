"""Make the environment that a config names, with its wrappers and a time limit."""

import difflib
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium

from wm.config import EnvConfig
from wm.envs.families import is_like_atari, missing_family, own_time_limit, register_family
from wm.envs.objects import Factory, Lent, factory_of
from wm.envs.opengl import drawing, quiet_pygame
from wm.errors import BadInput
from wm.seeds import private_global_random

Env = gymnasium.Env[Any, Any]

DEFAULT_TIME_LIMIT = 1000
CUT = "wm.cut"
"""In the `info` of a step at which we cut an episode that declares no time limit."""


def _old_api(env_id: str, sign: str) -> BadInput:
    return BadInput(
        f"{env_id} uses the old gym API: {sign}. In Gymnasium's, `reset(seed=..., options=...)` "
        "returns (observation, info), and `step` returns (observation, reward, terminated, "
        "truncated, info). Port it, or wrap it in shimmy.GymV21CompatibilityV0(env=...)",
        "env.id",
    )


class Limited(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The outermost wrapper. It cuts episodes, and names the old gym API at any layer below."""

    def __init__(self, env: Env, env_id: str, declared: int | None, otherwise: int) -> None:
        super().__init__(env)
        self._id, self._steps = env_id, 0
        self.limit, self.declared = declared or otherwise, bool(declared)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        try:
            result: Any = self.env.reset(seed=seed, options=options)
        except (TypeError, ValueError) as error:
            if not re.search(
                r"reset\(\) got an unexpected keyword|unpack \(expected 2", str(error)
            ):
                raise
            raise _old_api(self._id, f"its `reset` fails with: {error}") from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise _old_api(self._id, "its `reset` returns one value")
        return result

    def step(self, action: Any) -> Any:
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except ValueError as error:
            if "(expected 5, got 4)" not in str(error):
                raise
            raise _old_api(self._id, "its `step` returns four values") from None
        self._steps += 1
        if self._steps >= self.limit and not (terminated or truncated or self.declared):
            info = {**info, CUT: True}
        return observation, reward, terminated, truncated or self._steps >= self.limit, info

    def render(self) -> Any:
        mujoco = self._id.startswith("dm_control/") or hasattr(self.unwrapped, "mujoco_renderer")
        with drawing(self._id) if mujoco else quiet_pygame():
            return self.env.render()


def _at_home(value: Any) -> Any:
    if isinstance(value, list):
        return [_at_home(item) for item in value]
    if isinstance(value, dict):
        return {key: _at_home(item) for key, item in value.items()}
    is_path = isinstance(value, str) and value.startswith("~/")
    return str(Path(value).expanduser()) if is_path else value


def _callable_named(env_id: str) -> Factory | None:
    """`module:name` is an id where the module registers one of that name."""
    module, _, name = env_id.rpartition(":")
    found = getattr(importlib.import_module(module), name, None) if module else None
    return None if any(spec.name == name for spec in gymnasium.registry.values()) else found


def _plain(settings: EnvConfig) -> Env:
    options = _at_home(settings.kwargs)
    register_family(settings.id, settings.render or "render_mode" in options)
    if factory := factory_of(settings) or _callable_named(settings.id):
        if settings.render and "render_mode" in inspect.signature(factory).parameters:
            options["render_mode"] = "rgb_array"
        env = factory(**options)
        for inner in _time_limits(env) if settings.time_limit and not isinstance(env, Lent) else ():
            inner._max_episode_steps = settings.time_limit
        if isinstance(env, gymnasium.Env):
            return env
        if hasattr(env, "step") and not hasattr(env, "num_envs"):
            raise _old_api(settings.id, "it is not a gymnasium.Env")
        raise BadInput(f"should give one gymnasium.Env; got {type(env).__name__}", "env.id")
    if settings.time_limit:
        options["max_episode_steps"] = settings.time_limit
    if settings.render:
        options["render_mode"] = "rgb_array"
    return gymnasium.make(settings.id, **{"disable_env_checker": True, **options})


def _wrapped(env: Env, wrapper: str | dict[str, Any]) -> Env:
    ((name, options),) = wrapper.items() if isinstance(wrapper, dict) else [(wrapper, None)]
    try:
        wrap = pkgutil.resolve_name(
            name if {".", ":"} & set(name) else f"gymnasium.wrappers:{name}"
        )
        # Gymnasium's wrappers insist on tuples, which YAML lacks.
        options = {
            k: tuple(v) if type(v) is list else v for k, v in _at_home(options or {}).items()
        }
        wrapped = wrap(env, **options)
        if not isinstance(wrapped, gymnasium.Env):
            raise TypeError(f"it gave {type(wrapped).__name__}, not an environment")
    except Exception as error:
        env.close()
        raise BadInput(f"{name}: {type(error).__name__}: {error}", "env.wrappers") from None
    return wrapped


def _time_limits(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            yield env
        env = env.env


def make_env(settings: EnvConfig, undeclared: int = DEFAULT_TIME_LIMIT) -> Limited:
    """`undeclared` is the time limit where neither the settings nor the environment have one."""
    env = _plain(settings)
    for wrapper in settings.wrappers:
        env = _wrapped(env, wrapper)
    limits = [settings.time_limit, own_time_limit(env)]
    limits += [inner._max_episode_steps for inner in _time_limits(env)]
    return Limited(env, settings.id, min(filter(None, limits), default=None), undeclared)


def seeded_env(settings: EnvConfig, undeclared: int = DEFAULT_TIME_LIMIT) -> Env:
    """Every worker builds the same environment, even one whose constructor draws at random."""
    try:
        with private_global_random(0):
            return make_env(settings, undeclared)
    except Exception as error:
        if not settings.single_instance:
            error.add_note(f"{error}: if it can be open only once, set env.single_instance=true")
        raise


def explained_env(settings: EnvConfig) -> Limited:
    """For the first attempt, whose failure is the user's to mend."""
    try:
        env = make_env(settings)
        env.observation_space, env.action_space  # noqa: B018
        return env
    except BadInput as error:
        raise BadInput(str(error), error.key or "env.kwargs") from None
    except Exception as error:
        raise _explain(error, settings.id, bool(settings.kwargs)) from None


def _explain(error: Exception, env_id: str, has_kwargs: bool) -> BadInput:
    cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
    module = (getattr(cause, "name", None) or "").partition(".")[0]
    if isinstance(cause, ImportError) and (missing := missing_family(module, env_id)):
        return missing
    if isinstance(cause, ModuleNotFoundError) and env_id.startswith((f"{module}:", f"{module}.")):
        advice = "put it beside the config, in the working directory or on PYTHONPATH"
        return BadInput(f"no module named '{cause.name}'; {advice}", "env.id")
    if isinstance(error, gymnasium.error.UnregisteredEnv):
        close = difflib.get_close_matches(env_id.rpartition(":")[2], list(gymnasium.registry), 1)
        own = "name your own as module:Id-v0 or module:callable"
        hint = f"did you mean {close[0]}?" if close else own
        if is_like_atari(env_id) and not sys.modules.get("ale_py"):
            hint = f"Atari games need the extra `atari`, or pip install ale-py; or else {hint}"
        return BadInput(f"unknown environment {env_id}; {hint}", "env.id")
    if isinstance(error, TypeError) and "gymnasium.Env" in str(error):
        return _old_api(env_id, "it is not a gymnasium.Env")
    if isinstance(error, TypeError) and "keyword argument 'render_mode'" in str(error):
        return BadInput(f"{env_id} renders no frames: it takes no render_mode", "env.render")
    key = "env.kwargs" if has_kwargs and isinstance(error, TypeError) else "env.id"
    return BadInput(f"{env_id} cannot be made: {type(error).__name__}: {error}", key)
