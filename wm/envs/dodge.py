"""`wm/Dodge-v0`: a pixel game in which one frame does not tell where to go."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SIZE = 32
_BALL = 4
_PADDLE_WIDTH, _PADDLE_HEIGHT, _PADDLE_SPEED = 10, 3, 2
_FALL = 2
_DRIFTS = (-4, -3, -2, 2, 3, 4)
_LANDING = SIZE - _PADDLE_HEIGHT - _BALL + 1


class Dodge(gymnasium.Env[np.ndarray, Any]):
    """Balls fall one after another, slanting left or right and bouncing off the walls.

    A ball's slant shows only in its motion, and the player is too slow to step aside at the last
    moment. Actions: 0 stay, 1 left, 2 right. Each step pays 1, and a hit ends the episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.action_space = spaces.Discrete(3)
        self.player = self.x = self.y = self.drift = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self.player = _PADDLE_SPEED * int(self.np_random.integers(3, 10))
        self._throw()
        return self._frame(), {}

    def _throw(self) -> None:
        self.x, self.y = int(self.np_random.integers(SIZE - _BALL + 1)), 0
        self.drift = int(self.np_random.choice(_DRIFTS))

    def _slide(self) -> None:
        self.x += self.drift
        wall = min(max(self.x, 0), SIZE - _BALL)
        if self.x != wall:
            self.x, self.drift = 2 * wall - self.x, -self.drift

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        move = (0, -_PADDLE_SPEED, _PADDLE_SPEED)[action]
        self.player = min(max(self.player + move, 0), SIZE - _PADDLE_WIDTH)
        self._slide()
        self.y += _FALL
        hit = self.y >= _LANDING and -_BALL < self.x - self.player < _PADDLE_WIDTH
        if self.y >= _LANDING and not hit:
            self._throw()
        return self._frame(), 1.0, hit, False, {}

    def _frame(self) -> np.ndarray:
        frame = np.full((SIZE, SIZE, 3), (16, 20, 40), np.uint8)
        frame[-_PADDLE_HEIGHT:, self.player : self.player + _PADDLE_WIDTH] = (70, 200, 255)
        frame[self.y : self.y + _BALL, self.x : self.x + _BALL] = (255, 170, 40)
        return frame

    def render(self) -> Any:
        return self._frame() if self.render_mode == "rgb_array" else None
