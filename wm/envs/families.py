"""Ids that Gymnasium knows only once their package has been asked to register them."""

import importlib
import os
import re

import gymnasium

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
_EXTRAS |= {"dm_control": "dmc", "shimmy": "dmc", "minatar": "minatar"}
_PACKAGES = {"ale_py": "ale-py", "minigrid": "minigrid", "popgym": "popgym"}
_PACKAGES |= {"highway_env": "highway-env"}


def register_family(env_id: str, renders: bool) -> None:
    if env_id.startswith("dm_control/") and not renders:
        os.environ.setdefault("MUJOCO_GL", "disable")  # Or it fails without a display.
    for pattern, names in _FAMILIES.items():
        if re.match(pattern, env_id) and env_id not in gymnasium.registry:
            modules = [importlib.import_module(name) for name in names]
            if "minatar.gym" in names and "MinAtar/Breakout-v1" not in gymnasium.registry:
                modules[0].register_envs()


def missing_family(module: str, env_id: str) -> BadInput | None:
    """What to install, if we know the top-level module that could not be imported."""
    if module in _EXTRAS:
        return BadInput(str(missing_extra(_EXTRAS[module], env_id)), "env.id")
    if module in _PACKAGES:
        return BadInput(f"{env_id} needs a package: pip install {_PACKAGES[module]}", "env.id")
    return None
