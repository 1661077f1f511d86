"""Play a run's dream in a window."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from wm.errors import BadInput
from wm.real.policy import ControllerPolicy
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.tools.dream_env import DreamEnv

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

_SIDE = 640
_BAR = 66
_ARROWS = ("left", "right", "up", "down")
_STEER = {"left": (0, -1), "right": (0, 1), "up": (1, 1), "down": (1, -1)}


class Player:
    """The state of the window. A dream of clicks waits for each; any other runs in time."""

    def __init__(self, path: str | Path, temperature: float | None, keys: Iterable[str]) -> None:
        run = Run.open(path)
        self.env = DreamEnv(path, temperature, "rgb_array")
        self.codec, action = self.env._interface.action, self.env._model.shape.action
        self.clicks = not (action.continuous or action.categories)
        acts = run.summary("selection") or not run.summary(
            "rnn"
        )  # A snapshot's model is dreamt in.
        self.policy = ControllerPolicy(read_snapshot(path)) if acts else None
        self.keys = self._key_map(keys)
        self._coldest = min(0.1, self.env.temperature)
        self.held: list[str] = []
        self.click: np.ndarray | None = None
        self.automatic = self.paused = self.closed = False
        self.last_return: float | None = None
        self._restart()
        height, width, _ = self.env.render().shape
        zoom = _SIDE / max(height, width)
        self.picture = pygame.Rect(0, 0, round(width * zoom), round(height * zoom))
        self.picture.centerx = _SIDE // 2

    def _key_map(self, assignments: Iterable[str]) -> dict[str, tuple[int, float]]:
        """Each key's name, with the entry of the action that it sets and the value."""
        counts = self.codec.categories
        keys: dict[str, tuple[int, float]]
        if not counts:
            keys = {name: effect for name, effect in _STEER.items() if effect[0] < self.codec.size}
            keys |= {str(entry + 1): (entry, 1) for entry in range(min(self.codec.size, 9))}
        elif len(counts) == 1:
            keys = {str(choice): (0, choice) for choice in range(min(counts[0], 10))}
            choices = range(counts[0] > 2, counts[0])
            keys |= {name: (0, choice) for name, choice in zip(_ARROWS, choices, strict=False)}
        else:
            names = zip([*_ARROWS, *"123456789"], enumerate(counts), strict=False)
            keys = {name: (entry, count - 1) for name, (entry, count) in names}
        for assignment in assignments:
            name, _, choice = assignment.rpartition("=")
            if len(counts) != 1 or not (name and choice.isdecimal() and int(choice) < counts[0]):
                raise BadInput(f"--key {assignment}: should be NAME=N, N being a Discrete action")
            keys[name.lower()] = (0, int(choice))
        return keys

    def _restart(self) -> None:
        self.env.reset()
        self.total, self.steps = 0.0, 0

    def handle(self, event: pygame.event.Event) -> None:
        name = pygame.key.name(event.key) if event.type in (pygame.KEYDOWN, pygame.KEYUP) else ""
        if event.type == pygame.QUIT or name == "escape":
            self.closed = True
        elif event.type == pygame.MOUSEBUTTONDOWN and self.picture.collidepoint(event.pos):
            inside = (np.array(event.pos) - self.picture.topleft) / self.picture.size
            self.click = 2 * inside - 1
        elif name in self.keys:
            self.held = [key for key in self.held if key != name]
            self.held += [name] * (event.type == pygame.KEYDOWN)
        elif event.type == pygame.KEYDOWN:
            self.automatic ^= name == "c" and self.policy is not None
            self.paused ^= name == "space"
            change = {"+": 0.1, "=": 0.1, "[+]": 0.1, "-": -0.1, "[-]": -0.1}.get(name)
            if change:
                self.env.temperature = max(self._coldest, round(self.env.temperature + change, 2))
            if name == "r":
                self._restart()

    def action(self) -> np.ndarray | None:
        click, self.click = self.click, None
        if self.automatic and self.policy:
            uniform = self.env.np_random.random((1, self.codec.size), np.float32)
            return self.policy.decide(self.env._state, uniform)[0]
        if self.clicks:
            return click
        action = np.zeros(self.codec.size)
        for entry, value in (self.keys[name] for name in self.held):
            action[entry] = value
        return action

    def advance(self) -> None:
        if self.paused or (action := self.action()) is None:
            return
        _, reward, terminated, truncated, _ = self.env.step(self.codec.to_env(action))
        self.total, self.steps = self.total + reward, self.steps + 1
        if terminated or truncated:
            self.last_return = self.total
            self._restart()

    def draw(self, screen: pygame.Surface, font: pygame.font.Font) -> None:
        screen.fill((24, 27, 33))
        frame = pygame.surfarray.make_surface(self.env.render().swapaxes(0, 1))
        screen.blit(pygame.transform.scale(frame, self.picture.size), self.picture)
        who = "paused" if self.paused else "controller" if self.automatic else "you"
        last = "" if self.last_return is None else f" (last dream {self.last_return:.4g})"
        hand_over = "C: controller    " if self.policy else ""
        lines = [
            f"{who}    temperature {self.env.temperature:g}    step {self.steps}    "
            f"return {self.total:.4g}{last}",
            f"act: {'click' if self.clicks else ', '.join(self.keys)}",
            f"{hand_over}+/-: temperature    R: restart    space: pause    Esc: quit",
        ]
        for row, line in enumerate(lines):
            text = font.render(line, True, (160, 168, 180) if row else (240, 242, 245))
            screen.blit(text, (10, self.picture.bottom + 6 + 20 * row))
        pygame.display.flip()


def open_window(player: Player) -> tuple[pygame.Surface, pygame.font.Font]:
    try:
        pygame.display.init()
        unseen = pygame.display.get_driver() in ("dummy", "offscreen")
        if unseen and "SDL_VIDEODRIVER" not in os.environ:
            raise pygame.error("there is no display")
        screen = pygame.display.set_mode((_SIDE, player.picture.height + _BAR))
    except pygame.error as error:
        raise BadInput(f"wm play cannot open a window: {error}") from None
    pygame.display.set_caption("wm: dreaming")
    pygame.font.init()
    return screen, pygame.font.Font(None, 20)


def play(path: str | Path, temperature: float | None, keys: Iterable[str], fps: float) -> None:
    player, clock = Player(path, temperature, keys), pygame.time.Clock()
    try:
        window = open_window(player)
        while not player.closed:
            for event in pygame.event.get():
                player.handle(event)
            player.advance()
            player.draw(*window)
            clock.tick(fps)
    finally:
        pygame.quit()
