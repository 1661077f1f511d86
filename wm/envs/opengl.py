"""Let MuJoCo and pygame draw without a display, and say what is missing where MuJoCo cannot."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import gymnasium

from wm.errors import BadInput

_BACKEND = "MUJOCO_GL"


@contextmanager
def _backend(default: str, name: str = _BACKEND) -> Iterator[None]:
    """A user's own choice holds."""
    chosen = name in os.environ
    os.environ.setdefault(name, default)
    try:
        yield
    finally:
        if not chosen:
            os.environ.pop(name, None)


def _headless() -> bool:
    return sys.platform == "linux" and not os.environ.get("DISPLAY")


def quiet_pygame() -> AbstractContextManager[None]:
    """Without a display, SDL's search for one prints errors."""
    return _backend("dummy", "SDL_VIDEODRIVER") if _headless() else nullcontext()


@contextmanager
def drawing(env_id: str) -> Iterator[None]:
    try:
        with _backend("egl" if _headless() else "glfw"):
            yield
    except Exception as error:
        cause = f"{env_id} cannot draw ({type(error).__name__}: {error})"
        advice = "Without a display, Debian and Ubuntu need: apt install libegl1 libgl1-mesa-dri"
        if _BACKEND in os.environ:
            advice += f". {_BACKEND} is {os.environ[_BACKEND]}: try without it"
        raise BadInput(f"{cause}. {advice}", "env.render") from None


def import_dm_control(env_id: str, renders: bool) -> None:
    """It picks a renderer on import, and may fail there. So it gets none until one is needed."""
    with _backend("disable"):
        importlib.import_module("dm_control.mujoco")
    renderers = sys.modules["dm_control._render"]
    if renders and not isinstance(renderers.Renderer, type):
        with drawing(env_id):
            importlib.reload(renderers)


def without_shadows(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """A wrapper for MuJoCo's tasks. On a CPU, shadows take seven eighths of a frame's time."""
    inner: Any = env.unwrapped
    getattr(inner, "physics", inner).model.vis.quality.shadowsize = 0
    return env
