"""`wm/QtApp-v0`: see a screenshot, click a pixel, earn the statements that the click reached."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from wm.errors import BadInput, RunFailed
from wm.gui import findings, shrinking
from wm.gui.access import Access
from wm.gui.application import Application
from wm.gui.settings import Cover, Settings
from wm.gui.sources import Statements

Frame = NDArray[np.uint8]
Point = NDArray[np.float32]

RANDOM_CLICK_SHARE = 1 / 8


class QtAppEnv(gymnasium.Env[Frame, Point]):
    """A PySide6 application, offscreen, in a new process for each episode.

    Args:
        factory: "module:callable" or "path/to/file.py:callable"; returns the window.
        cover: the files, folders or module names whose statements count.
        size: [height, width] of the window and the screenshot; by default the window's own.
        timeout: seconds until an unanswered click counts as a hang.
        allow_write: files or folders of the user's that the application may really change.
        allow_network: whether it may reach the network.
        unconfined: whether to go without confinement.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4, "pointer": True}  # noqa: RUF012

    def __init__(
        self,
        factory: str | None = None,
        cover: Cover | None = None,
        size: list[int] | tuple[int, int] | None = None,
        timeout: float = 5.0,
        render_mode: str | None = None,
        allow_write: Cover = (),
        allow_network: bool = False,
        unconfined: bool = False,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise BadInput(f"render_mode must be 'rgb_array', not {render_mode!r}")
        self.render_mode = render_mode
        self._access = Access.checked(allow_write, allow_network, unconfined)
        self._app = Application(Settings.checked(factory, cover, size, timeout), None, self._access)
        try:
            self._statements = Statements(sorted(self._app.files))
            self._app.start()  # A faulty factory fails here, and the screen gets its final size.
            self._app.stop()
        except BaseException:
            self._app.close()
            raise
        height, width, _ = self._app.frame.shape
        self._settings = replace(self._app.settings, size=(height, width))
        self._corner = np.array([width, height], np.float32)
        self.observation_space = Box(0, 255, (height, width, 3), np.uint8)
        self.action_space = Box(np.zeros(2, np.float32), self._corner, dtype=np.float32)
        self._covered: dict[str, set[int]] = {}
        self._count = 0
        self._clicks: list[list[int]] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Frame, Any]:
        super().reset(seed=seed)
        self._covered, self._count, self._clicks = {}, 0, []
        try:
            self._cover(self._app.start().lines)
        except BadInput as error:
            raise RunFailed(f"The application started before, but now: {error}") from None
        return self._app.frame.copy(), self._info()

    def step(self, action: Point) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        if not self._app.running:
            raise gymnasium.error.ResetNeeded("The application is not running: call reset().")
        point = np.asarray(action, np.float64)
        if point.shape != (2,) or np.isnan(point).any():
            raise ValueError(f"an action is a point [x, y], not {action!r}")
        x, y = (int(value) for value in np.clip(point, 0, self._corner - 1))
        self._clicks.append([x, y])
        outcome = self._app.click(x, y)
        reward = self._cover(outcome.lines) / self._statements.total
        info = self._info()
        if outcome.crash is not None:
            info["finding"] = findings.describe(
                outcome.crash, self._clicks, self._settings, self._access
            )
        return self._app.frame.copy(), reward, outcome.ended, False, info

    def render(self) -> Any:
        return self._app.frame.copy() if self.render_mode else None

    def close(self) -> None:
        self._app.close()

    def suggest_action(self, rng: np.random.Generator) -> Point:
        """The widget monkey: a click on a random control, or one time in eight anywhere."""
        area = [0, 0, *(int(side) for side in self._corner)]
        aimed = rng.random() >= RANDOM_CLICK_SHARE
        if aimed and self._app.running and (targets := self._app.targets()):
            area = targets[rng.integers(len(targets))]
        x, y, width, height = area
        return np.array([x + rng.integers(width) + 0.5, y + rng.integers(height) + 0.5], np.float32)

    def covered_lines(self) -> dict[str, list[int]]:
        """The statements covered so far in this episode, by absolute file name."""
        return {file: sorted(lines) for file, lines in sorted(self._covered.items()) if lines}

    def shrink(
        self, finding: dict[str, Any], on_click: Callable[[], None] = lambda: None
    ) -> tuple[dict[str, Any], int]:
        """The finding with few clicks and `reproduced` set, and the clicks that this cost.

        It runs in processes of its own and leaves the current episode as it is.
        """
        with closing(Application(self._settings, None, self._access)) as app:
            return shrinking.shrink(app, finding, on_click)

    def _cover(self, executed: dict[str, list[int]]) -> int:
        """Take in executed lines and return the number of statements that are new."""
        before = self._count
        for file, lines in executed.items():
            covered = self._covered.setdefault(file, set())
            new = self._statements.at(file, lines) - covered
            covered |= new
            self._count += len(new)
        return self._count - before

    def _info(self) -> dict[str, Any]:
        return {"coverage": self._count / self._statements.total}
