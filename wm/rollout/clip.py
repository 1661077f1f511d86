"""Film one real episode."""

import importlib.util
import io
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wm.agent.agent import Agent, Policy
from wm.config.schema import EnvConfig
from wm.data.pictures import rgb
from wm.envs.interface import Env, Interface, make_env
from wm.errors import BadInput, missing_extra
from wm.pool import patience
from wm.rollout.real import Budget, play

_PILLOW = {".gif": "gif", ".webp": "webp", ".png": "png"}
_SIDES = (256, 480)


def check_clip_name(path: Path) -> None:
    if path.suffix.lower() not in (*_PILLOW, ".mp4"):
        raise BadInput(f"--video {path}: the name should end in .gif, .webp, .png or .mp4")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise missing_extra("video", "An .mp4 clip")


def film(
    plain: Env,
    settings: EnvConfig,
    interface: Interface,
    policy: Policy,
    seed: int,
    suffix: str,
    most_steps: int = 1000,
) -> tuple[bytes, int] | None:
    """The clip and the steps that it took, or None when there is nothing to see.

    It shows rendered frames where the environment has them, else the images that the agent sees.
    """
    renders = "rgb_array" in plain.metadata.get("render_modes", ())
    if not (renders or interface.observation.image_shape):
        return None
    frames: list[Image.Image] = []
    with patience():
        env = make_env(settings.id, settings.kwargs, settings.time_limit, renders)

    def watch(observation: Any) -> None:
        pixels = env.render() if renders else interface.observation.encode(observation)["image"]
        frame = Image.fromarray(rgb(np.atleast_3d(np.asarray(pixels))))
        zoom = np.clip(max(frame.size), *_SIDES) / max(frame.size)
        size = (
            2 * max(1, round(frame.width * zoom / 2)),
            2 * max(1, round(frame.height * zoom / 2)),
        )
        frames.append(frame.resize(size, Image.Resampling.BOX))

    with closing(env):
        play(env, interface, Agent(interface, policy), seed, Budget(most_steps), watch)
    with patience():
        fps = min(env.metadata.get("render_fps") or 30, 50)
        return _encoded(frames, fps, suffix.lower()), len(frames) - 1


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
