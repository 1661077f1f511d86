"""What a tester sees of an application: its controls, and the gestures that each one takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

Area = tuple[int, int, int, int]
"""x, y, width and height on the screen."""
TYPED = ("nothing typed", "a number typed", "text typed")
"""The states of a line of text."""
Fact = tuple[str, str]
"""A widget's name and its rough state: this one is ticked, that one is empty."""


class Control(NamedTuple):
    """A widget, or a part of one: an item, a tab, a menu entry."""

    name: str
    """The same in each instance of the application, wherever the control is placed."""
    label: str
    """What a person would call it."""
    kind: str
    widget: str
    """The name of the widget that it is, or is part of."""
    window: str
    own: bool
    """The application can notice it. Of a standard dialog it learns only the answer."""
    command: str
    """Shared by a menu entry, a tool button and a shortcut that do the same; else empty."""
    area: Area
    gestures: tuple[str, ...]
    """Those of `steps.ARGUMENTS`. One for particular keys is followed by them: 'key Return'."""

    @classmethod
    def of(cls, values: list[Any]) -> "Control":
        return cls._make([*values[:-2], tuple(values[-2]), tuple(values[-1])])

    def contains(self, x: int, y: int) -> bool:
        left, top, width, height = self.area
        return left <= x < left + width and top <= y < top + height


class Action(NamedTuple):
    control: Control
    gesture: str

    @property
    def key(self) -> tuple[str, str]:
        return self.control.name, self.gesture


ANYWHERE = "anywhere"
"""The kind of the control that spans all windows."""
ACCEPT, REJECT = "accept", "reject"
"""The kinds of the controls that answer a dialog."""
ITEM = "item"
"""The kind of the parts that come and go with the data: cells, headers, shapes on a canvas."""


@dataclass(frozen=True)
class Screen:
    controls: tuple[Control, ...] = ()
    facts: tuple[Fact, ...] = ()

    @classmethod
    def of(cls, message: dict[str, Any]) -> "Screen":
        return cls(tuple(map(Control.of, message["controls"])), tuple(map(tuple, message["facts"])))

    @cached_property
    def identity(self) -> frozenset[str]:
        """Two screens are the same if they differ only in their items and their facts."""
        return frozenset(control.name for control in self.controls if control.kind != ITEM)

    @cached_property
    def actions(self) -> list[Action]:
        return [Action(control, each) for control in self.controls for each in control.gestures]
