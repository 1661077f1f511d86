"""Film one real episode."""

import importlib.util
import io
import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from wm.config import EnvConfig
from wm.data.pictures import rgb
from wm.envs import Env, Interface, Policy
from wm.envs.making import make_env
from wm.envs.objects import for_workers
from wm.errors import BadInput, explained, missing_extra
from wm.pool import Shared, extended_timeout
from wm.real.play import Rules, play
from wm.run.job import Job

_PILLOW = {".gif": "gif", ".webp": "webp", ".png": "png"}
_SIDES = (256, 480)


class Clip(NamedTuple):
    steps: int
    data: bytes = b""
    failure: str = ""
    """Why there are no data."""


def check_clip_name(path: Path) -> None:
    if path.suffix.lower() not in (*_PILLOW, ".mp4"):
        raise BadInput(f"--video {path}: the name should end in .gif, .webp, .png or .mp4")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise missing_extra("video", "An .mp4 clip")


class Camera:
    """An EpisodeObserver of rendered frames, or else of the images that the agent sees."""

    def __init__(self, interface: Interface, renders: bool, env: Env) -> None:
        self._env, self._codec, self._frames = env, interface.observation, list[Image.Image]()
        self._renders = renders
        self._failure = ""

    def see(self, observation: Any, reward: float | None, info: dict[str, Any]) -> None:
        """A frame that fails is left out."""
        try:
            self._frames.append(self._frame(observation))
        except Exception as error:
            self._failure = _in_a_line(error)

    def _frame(self, observation: Any) -> Image.Image:
        pixels = self._env.render() if self._renders else self._codec.encode(observation)["image"]
        frame = Image.fromarray(rgb(np.atleast_3d(np.asarray(pixels))))
        zoom = np.clip(max(frame.size), *_SIDES) / max(frame.size)
        width, height = (2 * max(1, round(side * zoom / 2)) for side in frame.size)
        return frame.resize((width, height), Image.Resampling.BOX)

    def notes(self) -> dict[str, Any]:
        return {"frames": self._frames, "failure": self._failure}


def _in_a_line(error: Exception) -> str:
    return str(explained(error) or f"{type(error).__name__}: {error}").strip().splitlines()[-1]


def _renders(env: Env) -> bool:
    return "rgb_array" in env.metadata.get("render_modes", ())


def film(job: Job, policy: Shared, steps: int, seed: int, suffix: str) -> Clip | None:
    """None when there is nothing to see."""
    pool, rules = job.pool, job.rules(steps=steps)
    renders = pool.result(pool.submit(_renders, job.env))
    if not (renders or rules.interface.observation.image_shape):
        return None
    settings = for_workers(job.config.env.changed(render=renders))
    closer = Shared("env", int) if settings.single_instance else None
    return pool.result(pool.submit(_film, settings, rules, policy, seed, suffix, closer))


def _film(
    settings: EnvConfig, rules: Rules, policy: Policy, seed: int, suffix: str, _closer: object
) -> Clip | None:
    """`_closer` may take the slot of the worker's open environment, which closes that.

    It raises nothing, since the pool would then play the episode again, and at last end the run.
    """
    steps = 0
    try:
        with extended_timeout():
            env = make_env(settings)
        with closing(env):
            renders = env.render_mode == "rgb_array"
            if not (renders or rules.interface.observation.image_shape):
                return None
            filmed = replace(rules, observer=partial(Camera, rules.interface, renders))
            (played,) = play([env], filmed, policy, [seed])
            steps = played.steps
        if not played.notes["frames"]:
            return Clip(steps, failure=played.notes["failure"])
        with extended_timeout():
            fps = min(env.metadata.get("render_fps") or 30, 50)
            return Clip(steps, _encoded(played.notes["frames"], fps, suffix.lower()))
    except Exception as error:
        return Clip(steps, failure=_in_a_line(error))


def _encoded(frames: list[Image.Image], fps: float, suffix: str) -> bytes:
    if suffix in _PILLOW:
        buffer = io.BytesIO()
        options = {"append_images": frames[1:], "duration": round(1000 / fps), "loop": 0}
        frames[0].save(buffer, _PILLOW[suffix], save_all=True, **options)
        return buffer.getvalue()
    import imageio_ffmpeg

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")
        writer = imageio_ffmpeg.write_frames(str(path), frames[0].size, fps=fps, macro_block_size=2)
        writer.send(None)
        for frame in frames:
            writer.send(frame.tobytes())
        writer.close()
        return path.read_bytes()
