"""Turns an action into a step by drawing the rest: where exactly, what text, which key.

Every strategy uses it, so they all have the same gestures.
"""

from collections.abc import Container, Sequence
from typing import TypeVar

import numpy as np

from wm.gui.screen import ANYWHERE, ITEM, Action, Control, Screen
from wm.gui.steps import Step

T = TypeVar("T")

# None is a path outside the working directory, an address or a command.
_WORDS = ("apple", "Ada Lovelace", "Bob", "a", "notes.txt", "red, green & <blue>", "it's (not")
TEXTS = (*_WORDS, "0", "7", "-1", "3.5", "99999999999", "", " ", "long " * 200, "Grüße, 世界 🙂")
_MOVES = ("Left", "Right", "Up", "Down", "Home", "End", "PgDown", "Tab")
_EDITS = ("Space", "Return", "Del", "Backspace", "F2", "Ctrl+A", "Shift+Left", "Shift+Down")
KEYS = (*_MOVES, *_EDITS, *"ADPWS1")

_STRIDE = 5
"""It shares no factor with the lengths of those."""
_ATTEMPTS = 10
_ON_AN_ITEM = 0.6


def draw_step(
    action: Action,
    screen: Screen,
    avoided: Container[tuple[str, str]],
    turn: int,
    rng: np.random.Generator,
) -> Step:
    """Texts and keys come in turns, so that an action meets them all before any comes again."""
    control, (gesture, _, keys) = action.control, action.gesture.partition(" ")
    items = [c for c in screen.controls if c.kind == ITEM and c.widget == control.widget]
    if control.kind == ANYWHERE:
        return _click_anywhere(control, screen, avoided, rng)
    if control.kind == "view" and items and gesture != "key" and rng.random() < _ON_AN_ITEM:
        control = _pick(items, rng)
    # Only the middle of a control is known to be free of others.
    roams = control.kind in ("canvas", "widget", "slider", "spin box", "text", "view", "scroll bar")
    x, y = _point(control, rng) if roams and gesture != "key" else _middle(control)
    step = _step(gesture, control, x, y)
    match gesture:
        case "type" | "edit":
            step["text"] = TEXTS[turn * _STRIDE % len(TEXTS)]
        case "key" | "shortcut":
            step["keys"] = keys or KEYS[turn * _STRIDE % len(KEYS)]
        case "wheel":
            step["notches"] = _pick((-3, -1, 1, 3), rng)
        case "drag":
            whole = next((c for c in screen.controls if c.name == control.widget), control)
            end = _pick(items, rng) if items and rng.random() < _ON_AN_ITEM else whole
            to_x, to_y = _point(end, rng)
            step["by"] = [to_x - x, to_y - y] if end.kind != "splitter" else [40, 40]
    return step


def _click_anywhere(
    anywhere: Control, screen: Screen, avoided: Container[tuple[str, str]], rng: np.random.Generator
) -> Step:
    """The step names the control that it happens to hit, which must not be a way out."""
    pointed = [c for c in screen.controls if c.kind not in (ANYWHERE, "window", "shortcut")]
    for _ in range(_ATTEMPTS):
        x, y = _point(anywhere, rng)
        hits = (control for control in pointed if control.contains(x, y))
        hit = min(hits, key=lambda control: control.area[2] * control.area[3], default=None)
        if hit is None:
            break
        if (hit.name, "click") not in avoided:
            return _step("click", hit, x, y)
    else:
        x, y = anywhere.area[:2]
    return {"gesture": "click", "position": [x, y]}


def _step(gesture: str, control: Control, x: int, y: int) -> Step:
    left, top, width, height = control.area
    within = [round((x - left + 0.5) / width, 4), round((y - top + 0.5) / height, 4)]
    names = {"widget": control.name, "label": control.label}
    return {"gesture": gesture, **names, "within": within, "position": [x, y]}


def _middle(control: Control) -> tuple[int, int]:
    x, y, width, height = control.area
    return x + (width - 1) // 2, y + (height - 1) // 2


def _point(control: Control, rng: np.random.Generator) -> tuple[int, int]:
    x, y, width, height = control.area
    return x + int(rng.integers(width)), y + int(rng.integers(height))


def _pick(options: Sequence[T], rng: np.random.Generator) -> T:
    return options[int(rng.integers(len(options)))]
