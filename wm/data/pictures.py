"""Frames as pictures for people."""

from collections.abc import Sequence

import numpy as np


def rgb(frames: np.ndarray) -> np.ndarray:
    """`[..., C]` to `[..., 3]`. Of several stacked images, the first is shown."""
    return frames[..., :3] if frames.shape[-1] >= 3 else frames[..., :1].repeat(3, -1)


def grid(rows: Sequence[np.ndarray], gap: int = 1) -> np.ndarray:
    """Rows of frames `[N, H, W, C]` as one picture, with white lines between the frames."""
    margins = ((0, 0), (0, gap), (0, gap), (0, 0))
    strips = [np.hstack(list(np.pad(rgb(row), margins, constant_values=255))) for row in rows]
    return np.vstack(strips)[:-gap, :-gap]


def bars(values: np.ndarray, reach: float = 4.0) -> np.ndarray:
    """One horizontal bar for each of the first values, from the middle out to ±`reach`."""
    values, width, pitch = values[:24], 160, 8
    frame = np.full((max(len(values) * pitch + 2, 64), width, 3), (16, 20, 40), np.uint8)
    top = (len(frame) - len(values) * pitch) // 2
    for index, value in enumerate(values):
        end = round(width / 2 * (1 + float(np.clip(value / reach, -1, 1))))
        left, right = sorted((width // 2, end))
        frame[top + index * pitch + 1 : top + (index + 1) * pitch - 1, left:right] = (255, 170, 40)
    frame[:, width // 2] = (120, 130, 160)
    return frame
