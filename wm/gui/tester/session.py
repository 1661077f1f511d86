"""The loop over real steps: choose, perform, learn; and start again when the application ends."""

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wm.errors import BadInput, RunFailed
from wm.gui.application import Application, Outcome
from wm.gui.crashes import Crash
from wm.gui.screen import ANYWHERE, Action, Screen
from wm.gui.sources import Statements
from wm.gui.steps import Step
from wm.gui.tester.arguments import draw_step
from wm.seeds import Purpose, generator

EPISODE_STEPS = 150
"""Then the application starts again, which frees a stuck tester and keeps findings short."""


@dataclass(frozen=True)
class Event:
    """A step and what came of it, or a start of the application."""

    action: Action | None
    step: Step | None
    executed: list[int]
    """Statements, by their place in `Session.statements`."""
    screen: Screen | None
    """None if the application has ended."""
    crash: Crash | None = None


class Strategy(Protocol):
    """All that it knows comes from `learn`, so the same events restore it."""

    def choose(self, actions: list[Action], rng: np.random.Generator) -> Action:
        """One of these actions of the latest screen."""

    def learn(self, event: Event) -> None: ...


MakeStrategy = Callable[[int, int], Strategy]
"""From the seed and the number of statements."""


class Session:
    def __init__(self, app: Application, make_strategy: MakeStrategy, seed: int) -> None:
        self.app, self.seed = app, seed
        self._source = Statements(sorted(app.files))
        self.statements = [(f, line) for f in sorted(app.files) for line in self._source.of(f)]
        self._numbers = {statement: number for number, statement in enumerate(self.statements)}
        self.strategy = make_strategy(seed, len(self.statements))
        self.covered: set[int] = set()
        self.crashes: dict[str, tuple[Crash, list[Step]]] = {}
        """Each distinct crash, with the steps that first led to it."""
        self.steps = self.starts = 0
        self.episode: list[Step] = []
        self.screen: Screen | None = None
        self._tries, self._quits = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        self._avoided: set[tuple[str, str]] = set()

    def advance(self) -> Event:
        """Take one step, or start the application."""
        if self.screen is None or not self.app.running or len(self.episode) >= EPISODE_STEPS:
            event = self._event(None, None, self._start())
        else:
            rng = generator(self.seed, Purpose.COLLECT, self.steps)
            actions = [each for each in self.screen.actions if each.key not in self._avoided]
            action = self.strategy.choose(actions, rng)
            turn = zlib.crc32(ascii((self.seed, action.key)).encode()) + self._tries[action.key]
            step = draw_step(action, self.screen, self._avoided, turn, rng)
            event = self._event(action, step, self.app.perform(step))
        self.absorb(event)
        return event

    def absorb(self, event: Event) -> None:
        """Take in an event, which may be a stored one."""
        if event.action is None or event.step is None:
            self.starts, self.episode = self.starts + 1, []
        else:
            self.steps += 1
            self.episode.append(event.step)
            self._note_way_out(event.action, event)
        if event.crash is not None:
            self.crashes.setdefault(event.crash.name, (event.crash, self.episode[:]))
        self.covered.update(event.executed)
        self.screen = event.screen
        self.strategy.learn(event)

    def return_to_episode(self) -> int:
        """After stored events, bring the application to where they end. Returns the steps taken."""
        if self.screen is None or len(self.episode) >= EPISODE_STEPS:
            return 0
        self._start()
        for count, step in enumerate(self.episode, 1):
            if self.app.perform(step).ended:
                return count
        return len(self.episode)

    def covered_lines(self) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for file, line in (self.statements[number] for number in sorted(self.covered)):
            lines.setdefault(file, []).append(line)
        return lines

    def _note_way_out(self, action: Action, event: Event) -> None:
        """An action that mostly works gets a second chance; one that hangs gets none."""
        key = action.key
        if action.control.kind == ANYWHERE:
            if not (event.step and "widget" in event.step):
                return
            key = event.step["widget"], "click"
        self._tries[key] += 1
        self._quits[key] += event.screen is None and event.crash is None
        hung = event.crash is not None and event.crash.kind == "hang"
        if hung or self._quits[key] >= min(2, self._tries[key] / 2):
            self._avoided.add(key)

    def _start(self) -> Outcome:
        try:
            return self.app.start()
        except BadInput as error:
            if not self.starts:
                raise
            raise RunFailed(f"The application started before, but now: {error}") from None

    def _event(self, action: Action | None, step: Step | None, outcome: Outcome) -> Event:
        ran = ((f, n) for f, lines in outcome.executed.items() for n in self._source.at(f, lines))
        executed = sorted(self._numbers[statement] for statement in ran)
        screen = None if outcome.ended else self.app.screen
        return Event(action, step, executed, screen, outcome.crash)
