"""Ids that Gymnasium knows only once their package has been asked to register them."""

import importlib
import re
import sys
from contextlib import suppress
from typing import Any

import gymnasium

from wm.envs.opengl import import_dm_control
from wm.errors import BadInput, missing_extra

_HIGHWAY = (
    "highway|merge|roundabout|intersection|parking|racetrack|two-way|u-turn|exit|lane-keeping"
)
_FAMILIES = {
    r"dm_control/": ("dm_control", "shimmy"),
    r"MinAtar/": ("minatar.gym",),
    r"Vizdoom": ("vizdoom.gymnasium_wrapper",),
    r"ALE/|\w+NoFrameskip-v[04]$": ("ale_py",),
    r"MiniGrid-|BabyAI-": ("minigrid",),
    r"popgym-": ("popgym",),
    rf"({_HIGHWAY})(-[\w-]+)?-v\d+$": ("highway_env",),
}
_EXTRAS = {"vizdoom": "doom", "Box2D": "box2d", "PySide6": "gui", "mujoco": "mujoco"}
_EXTRAS |= {"dm_control": "dmc", "shimmy": "dmc", "minatar": "minatar", "ale_py": "atari"}
_SIDE = 64
_PACKAGES = {"minigrid": "minigrid", "popgym": "popgym"}
_PACKAGES |= {"highway_env": "highway-env"}


def register_family(env_id: str, renders: bool) -> None:
    if env_id.startswith("dm_control/"):
        import_dm_control(env_id, renders)
    if is_like_atari(env_id) and env_id not in gymnasium.registry:
        with suppress(ImportError):  # It may as well be a misspelt id of another family.
            importlib.import_module("ale_py")
    for pattern, names in _FAMILIES.items():
        if re.match(pattern, env_id) and env_id not in gymnasium.registry:
            modules = [importlib.import_module(name) for name in names]
            if "minatar.gym" in names and "MinAtar/Breakout-v1" not in gymnasium.registry:
                modules[0].register_envs()


def is_like_atari(env_id: str) -> bool:
    """ALE's older ids, such as `Breakout-v4`, have no mark of their own."""
    return bool(re.fullmatch(r"[A-Z][A-Za-z0-9]+-v[04]", env_id))


def pixel_keys(env_id: str) -> dict[str, Any]:
    """What `--pixels` sets. MuJoCo draws no more than is kept, and dm_control's first camera
    follows the body, which its default one does not."""
    size, spec = {"width": _SIDE, "height": _SIDE}, gymnasium.registry.get(env_id)
    if env_id.startswith("dm_control/"):
        kwargs = {f"render_kwargs.{name}": x for name, x in (size | {"camera_id": 0}).items()}
    elif spec and str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        kwargs = size
    else:
        return {"env.render": True}
    keys = {"env.render": True, "env.wrappers": ["wm.envs.opengl:without_shadows"]}
    return keys | {f"env.kwargs.{name}": x for name, x in kwargs.items()}


def own_time_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    """MiniGrid cuts episodes by itself. A BabyAI level's limit may change with its mission."""
    minigrid, inner = sys.modules.get("minigrid.minigrid_env"), env.unwrapped
    fixed = getattr(inner, "fixed_max_steps", True)
    return (
        inner.max_steps if minigrid and isinstance(inner, minigrid.MiniGridEnv) and fixed else None
    )


def missing_family(module: str, env_id: str) -> BadInput | None:
    """What to install, if we know the top-level module that could not be imported."""
    if module in _EXTRAS:
        return BadInput(str(missing_extra(_EXTRAS[module], env_id)), "env.id")
    if module in _PACKAGES:
        return BadInput(f"{env_id} needs a package: pip install {_PACKAGES[module]}", "env.id")
    return None
