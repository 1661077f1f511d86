"""In which states of the widgets each action was tried, and which states it brings about."""

from collections import defaultdict
from collections.abc import Iterator

from wm.gui.screen import TYPED, Fact


class Facts:
    def __init__(self) -> None:
        self.now: set[Fact] = set()
        self._ever: set[Fact] = set()
        self._met: dict[int, set[Fact]] = defaultdict(set)
        self._met_widgets: dict[int, set[str]] = defaultdict(set)
        self._makes: dict[int, set[Fact]] = defaultdict(set)

    def move(self, action: int | None, after: set[Fact]) -> bool:
        """Note what holds after an action, or a start. Returns whether any of it is a first."""
        if action is not None:
            widgets = {widget for widget, _ in self.now}
            self._met[action] |= self.now
            self._met_widgets[action] |= widgets
            if made := {fact for fact in after - self.now if fact[0] in widgets}:
                self._makes[action] |= made
        first = not after <= self._ever
        self.now, self._ever = after, self._ever | after
        return first

    def are_new(self, facts: set[Fact], action: int) -> bool:
        """Whether an action has met one of these widgets, but never in that state."""
        return any(widget in self._met_widgets[action] for widget, _ in facts - self._met[action])

    def new_to_the_text(self, actions: list[int]) -> list[int]:
        """Those that have never run beside what some line of text holds now."""
        typed = {fact for fact in self.now if fact[1] in TYPED}
        return [action for action in actions if not typed <= self._met[action]]

    def preparations(self, triggers: list[int]) -> Iterator[tuple[int, int]]:
        """Each action that could bring a trigger new facts, with the first such trigger."""
        for action, made in self._makes.items():
            if fresh := made - self.now:
                for trigger in triggers:
                    if trigger != action and self.are_new(fresh, trigger):
                        yield action, trigger
                        break
