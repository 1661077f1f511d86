"""Ids that Gymnasium knows only once their package has been asked to register them."""

import importlib
import os

import gymnasium


def register_family(env_id: str, renders: bool) -> None:
    if env_id.startswith("dm_control/"):
        if not renders:
            os.environ.setdefault("MUJOCO_GL", "disable")  # Or it fails without a display.
        importlib.import_module("dm_control")
        importlib.import_module("shimmy")
    elif env_id.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()
