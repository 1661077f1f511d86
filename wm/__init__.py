"""Train controllers by evolution inside learned world models.

The names in `__all__` are the public API. Everything in the subpackages may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from wm.compute.garbage import uncollected
from wm.errors import BadInput, RunFailed
from wm.registration import register_environments

if TYPE_CHECKING:
    from wm.api import diagnose, evaluate, export, learn, load, train
    from wm.tools.dream_env import DreamEnv, DreamVectorEnv
    from wm.tools.world_model import WorldModel

__all__ = [
    "BadInput",
    "DreamEnv",
    "DreamVectorEnv",
    "RunFailed",
    "WorldModel",
    "diagnose",
    "evaluate",
    "export",
    "learn",
    "load",
    "train",
]

register_environments()


def __getattr__(name: str) -> Any:
    """Import on first use, so that workers and `wm --help` start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'wm' has no attribute '{name}'")
    tools = {"DreamEnv": "dream_env", "DreamVectorEnv": "dream_env", "WorldModel": "world_model"}
    module = f"wm.tools.{tools[name]}" if name in tools else "wm.api"
    with uncollected():
        return getattr(importlib.import_module(module), name)
