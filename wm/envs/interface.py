"""Make a user's environment, and describe how the models talk to it."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from wm.config import CollectConfig, EnvConfig
from wm.envs.actions import action_codec
from wm.envs.families import register_family
from wm.envs.menu import Actions, menu_of
from wm.envs.observations import ObservationCodec, observation_codec
from wm.errors import BadInput, missing_extra
from wm.pool import extended_timeout
from wm.seeds import private_global_random

Env = gymnasium.Env[Any, Any]

DEFAULT_TIME_LIMIT = 1000
_EXTRAS = {"vizdoom": "doom", "Box2D": "box2d", "PySide6": "gui", "mujoco": "mujoco"}
_EXTRAS |= {"dm_control": "dmc", "shimmy": "dmc", "minatar": "minatar"}


@dataclass(frozen=True)
class Interface:
    """All that an agent needs to know about its environment."""

    env_id: str
    observation: ObservationCodec
    action: Actions
    action_repeat: int
    time_limit: int
    """In calls of `step`."""
    render: bool

    @property
    def decisions(self) -> int:
        """The most decisions in an episode."""
        return -(-self.time_limit // self.action_repeat)


def _at_home(value: Any) -> Any:
    if isinstance(value, list):
        return [_at_home(item) for item in value]
    if isinstance(value, dict):
        return {key: _at_home(item) for key, item in value.items()}
    is_path = isinstance(value, str) and value.startswith("~/")
    return str(Path(value).expanduser()) if is_path else value


def make_env(settings: EnvConfig) -> Env:
    """The plain environment, with a time limit."""
    options = _at_home(settings.kwargs)
    if settings.time_limit:
        options["max_episode_steps"] = settings.time_limit
    if settings.render:
        options["render_mode"] = "rgb_array"
    register_family(settings.id, settings.render)
    env = gymnasium.make(settings.id, **{"disable_env_checker": True, **options})
    if not (env.spec and env.spec.max_episode_steps):
        env = gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
    return env


def seeded_env(settings: EnvConfig) -> Env:
    """Every worker builds the same environment, even one whose constructor draws at random."""
    with private_global_random(0):
        return make_env(settings)


@extended_timeout()
@private_global_random(0)
def probe_env(settings: EnvConfig, collect: CollectConfig) -> Interface:
    """Make and reset the environment once, refusing what cannot work."""
    env_id = settings.id
    try:
        env = make_env(settings)
    except BadInput as error:
        raise BadInput(str(error), error.key or "env.kwargs") from None
    except Exception as error:
        raise _explain(error, env_id, bool(settings.kwargs)) from None
    try:
        whole = action_codec(env.action_space)
        action = menu_of(whole, settings.actions) if settings.actions else whole
        if collect.policy == "suggested" and not hasattr(env.unwrapped, "suggest_action"):
            raise BadInput(f"{env_id} has no method suggest_action(rng)", "collect.policy")
        space, (sample, _) = env.observation_space, env.reset(seed=0)
        if settings.render:
            sample = env.render() if "rgb_array" in env.metadata.get("render_modes", ()) else None
            if not isinstance(sample, np.ndarray):
                raise BadInput(f"{env_id} renders no rgb_array frames", "env.render")
            space = spaces.Box(0, 255, sample.shape, np.uint8)
        framing = (settings.observation_key, settings.crop, settings.resize)
        observation = observation_codec(space, sample, *framing)
        observation.encode(sample)
        limit = (env.spec and env.spec.max_episode_steps) or DEFAULT_TIME_LIMIT
    finally:
        env.close()
    return Interface(env_id, observation, action, settings.action_repeat, limit, settings.render)


def _explain(error: Exception, env_id: str, has_kwargs: bool) -> BadInput:
    cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
    module = (getattr(cause, "name", None) or "").partition(".")[0]
    if isinstance(cause, ImportError) and module in _EXTRAS:
        return BadInput(str(missing_extra(_EXTRAS[module], env_id)), "env.id")
    if isinstance(cause, ModuleNotFoundError) and env_id.startswith((f"{module}:", f"{module}.")):
        advice = "put it beside the config, in the working directory or on PYTHONPATH"
        return BadInput(f"no module named '{cause.name}'; {advice}", "env.id")
    if isinstance(error, gymnasium.error.UnregisteredEnv):
        close = difflib.get_close_matches(env_id.rpartition(":")[2], list(gymnasium.registry), 1)
        hint = f"did you mean {close[0]}?" if close else "name your own as module:Id-v0"
        if env_id.startswith("Vizdoom"):
            hint = f"did you mean vizdoom.gymnasium_wrapper:{env_id}?"
        return BadInput(f"unknown environment {env_id}; {hint}", "env.id")
    if isinstance(error, TypeError) and "keyword argument 'render_mode'" in str(error):
        return BadInput(f"{env_id} renders no frames: it takes no render_mode", "env.render")
    key = "env.kwargs" if has_kwargs and isinstance(error, TypeError) else "env.id"
    return BadInput(f"{env_id} cannot be made: {type(error).__name__}: {error}", key)
