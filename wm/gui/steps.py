"""A step is one gesture on one control, as JSON: how it is checked, aimed and put into words."""

from collections.abc import Callable
from typing import Any

from wm.errors import BadInput
from wm.gui.screen import Screen

Step = dict[str, Any]
"""`gesture` and its argument; `position`; and for a control `widget`, `label` and `within`."""

ARGUMENTS = {
    **dict.fromkeys(["click", "double_click", "right_click", "close"]),
    **{"drag": "by", "wheel": "notches", "type": "text", "edit": "text"},
    **{"key": "keys", "shortcut": "keys"},
}
MAX_TEXT = 100_000
MAX_PIXELS = 10_000

_QUOTED = 40


def locate(step: Step, screen: Screen) -> list[int] | None:
    """Where the step's control is now. Its name or its label may have changed, but not both."""

    def likeness(control: Any) -> int:
        return 2 * (control.label == step.get("label")) + (control.name == step.get("widget"))

    control = max(screen.controls, key=likeness, default=None)
    if control is None or not likeness(control):
        return None
    (x, y, width, height), (across, down) = control.area, step["within"]
    return [x + min(int(across * width), width - 1), y + min(int(down * height), height - 1)]


def in_words(step: Step) -> str:
    where = step.get("label") or "the point ({}, {})".format(*step["position"])
    match step["gesture"]:
        case "drag":
            return "Drag {} by ({}, {}) pixels".format(where, *step["by"])
        case "wheel":
            return f"Turn the wheel {'up' if step['notches'] > 0 else 'down'} over {where}"
        case "type" | "edit" if not step["text"]:
            return f"Clear {where}"
        case "type" | "edit":
            text = step["text"]
            rest = f"... ({len(text):,} characters)" if len(text) > _QUOTED else ""
            return f'Type "{text[:_QUOTED]}"{rest} into {where}'
        case "key":
            return f"Press {step['keys']} in {where}"
        case "shortcut":
            return f"Press {step['keys']} for {where}"
    return f"{step['gesture'].replace('_', '-').capitalize()} {where}"


def printable(text: str) -> str:
    """An application's text for a terminal, a page or XML: control characters become escapes."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def check(step: Any) -> None:
    """Raise BadInput unless this can be performed."""
    gesture = step.get("gesture") if isinstance(step, dict) else None
    if not (isinstance(gesture, str) and gesture in ARGUMENTS):
        raise BadInput(f"each step needs a gesture, one of {', '.join(ARGUMENTS)}")
    named = ["widget", "label", "within"] if step.keys() & {"widget", "label"} else []
    for key in filter(None, ["position", ARGUMENTS[gesture], *named]):
        form, fits = _FORMS[key]
        if not fits(step.get(key)):
            raise BadInput(f"a step's {key} must be {form}")


def _whole(value: Any) -> bool:
    return type(value) is int and abs(value) <= MAX_PIXELS


def _share(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def _pair(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and len(value) == 2 and all(map(fits, value))


def _text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= MAX_TEXT


_FORMS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(["position", "by"], (f"[x, y], up to {MAX_PIXELS} pixels", _pair(_whole))),
    **dict.fromkeys(["widget", "label", "text", "keys"], (f"up to {MAX_TEXT} characters", _text)),
    "notches": (f"a whole number, up to {MAX_PIXELS}", _whole),
    "within": ("two numbers from 0 to 1", _pair(_share)),
}
