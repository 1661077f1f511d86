"""Reads the widget tree into a `screen.Screen`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from wm.gui.desktop import Desktop, Layer
from wm.gui.names import caption, given_names, shown_text, window_name
from wm.gui.parts import Part, parts
from wm.gui.qt import QAction, QRect, QShortcut, QtWidgets, QWidget, created_by_python
from wm.gui.screen import ACCEPT, ANYWHERE, REJECT, Area, Control
from wm.gui.states import state
from wm.gui.targets import in_window


def read_screen(desktop: Desktop) -> dict[str, Any]:
    """The controls that take input now, and the facts of all visible windows."""
    controls, facts = [], []
    layers, takers = desktop.layers(), desktop.clickable_layers()
    for layer in layers:
        title = window_name(layer.window)
        widgets = list(_named_widgets(layer.window, title))
        for widget, name, _ in widgets:
            if _tells(widget) and (value := state(widget)) is not None:
                facts.append((name, str(value)))
        if layer in takers:
            above = [each.area for each in takers[takers.index(layer) + 1 :]]
            found = [*_widget_controls(layer, title, widgets), *_window_controls(layer, title)]
            controls += [each for each in found if not _hidden(each, above)]
    area = _area(desktop.extent())
    top = (window_name(takers[-1].window), _own(takers[-1].window)) if takers else ("", False)
    name = f"anywhere over {top[0]}"
    anywhere = Control(name, "", ANYWHERE, name, *top, "", area, ("click",))
    return {"controls": [*_numbered(controls), anywhere], "facts": facts}


def _named_widgets(window: QWidget, title: str) -> Iterator[tuple[QWidget, str, str]]:
    """Each visible widget, its name, and what to call it. Hidden namesakes keep their numbers."""
    widgets = [window, *filter(window.isAncestorOf, window.findChildren(QWidget))]
    given, seen = given_names(widgets), Counter[str]()
    for widget in widgets:
        text, known = shown_text(widget), given.get(id(widget)) or QWidget.objectName(widget)
        name = f"{type(widget).__name__} {known or text}".strip()
        seen[name] += 1
        if QWidget.isVisible(widget):
            name += f" #{seen[name]}" if seen[name] > 1 else ""
            if widget is window:
                yield widget, title, title
            else:
                label = f"{type(widget).__name__} {text}" if text else name
                yield widget, f"{name} in {title}", f"{label} in {title}"


def _widget_controls(
    layer: Layer, title: str, widgets: list[tuple[QWidget, str, str]]
) -> Iterator[Control]:
    window = layer.window
    for widget, name, label in widgets:
        offered: list[Part] = []
        with suppress(RuntimeError):  # The binding has lost track of one of Qt's objects.
            offered = parts(widget) if QWidget.isEnabled(widget) else []
        if not offered:
            continue
        own, shown = _own(widget) or _tells(widget), in_window(QWidget.rect(widget), widget)
        corner = widget.mapTo(window, QWidget.rect(widget).topLeft())
        for part in offered:
            area = part.area.translated(corner) & shown
            front = window.childAt(area.center())
            placed = layer.to_picture(area)
            if placed.isEmpty() or not (front is None or widget.isAncestorOf(front)):
                continue
            of = (f"{part.name} of ", f"{part.label} of ") if part.name else ("", "")
            yield Control(
                name=of[0] + name,
                label=of[1] + label,
                kind=part.kind,
                widget=name,
                window=title,
                own=own or part.kind in (ACCEPT, REJECT),
                command=_command(part.action),
                area=_area(placed),
                gestures=part.gestures,
            )


def _window_controls(layer: Layer, title: str) -> Iterator[Control]:
    """Closing the window, and its shortcuts."""
    window, area = layer.window, _area(QRect(layer.area.center(), layer.area.center()))
    gestures = ("shortcut Esc",) if layer.is_popup else ("close",)
    name = f"the window {title}" if not layer.is_popup else f"closing {title}"
    yield Control(name, name, "window", name, title, _own(window), "", area, gestures)
    if layer.is_popup:
        return
    shortcuts: dict[str, tuple[str, str, QAction | QShortcut]] = {}
    for holder in [window, *window.findChildren(QWidget)]:
        in_reach = isinstance(holder, QtWidgets.QMenu) or _shown_in(window, holder)
        for action in QWidget.actions(holder) if in_reach else []:
            if QAction.isEnabled(action) and (keys := QAction.shortcut(action).toString()):
                shortcuts[keys] = f'"{caption(QAction.text(action))}"', _command(action), action
    for shortcut in window.findChildren(QShortcut):
        in_reach = QShortcut.isEnabled(shortcut) and _shown_in(window, QShortcut.parent(shortcut))
        if in_reach and (keys := QShortcut.key(shortcut).toString()):
            shortcuts[keys] = "its shortcut", "", shortcut
    for keys, (text, command, source) in shortcuts.items():
        names = f"{keys} in {title}", f"{text} in {title}"
        own = created_by_python(source) or _own(window)
        yield Control(*names, "shortcut", name, title, own, command, area, (f"shortcut {keys}",))


def _tells(widget: QWidget) -> bool:
    """Whether the application can read its state: its own widgets, and the field of a dialog or
    of an editable list."""
    owners = QtWidgets.QFileDialog | QtWidgets.QInputDialog | QtWidgets.QComboBox
    asked = isinstance(QWidget.parentWidget(widget), owners)
    return created_by_python(widget) or (asked and isinstance(widget, QtWidgets.QLineEdit))


def _shown_in(window: QWidget, widget: object) -> bool:
    return isinstance(widget, QWidget) and QWidget.isVisible(widget) and window.isAncestorOf(widget)


def _own(widget: QWidget) -> bool:
    """Qt makes the inner widgets of the application's own, and all in its standard dialogs."""
    window = QWidget.window(widget)
    if isinstance(window, QtWidgets.QFileDialog | QtWidgets.QColorDialog | QtWidgets.QFontDialog):
        return False
    if created_by_python(window):
        return True
    parent = QWidget.parentWidget(window)
    return not isinstance(window, QtWidgets.QDialog) and parent is not None and _own(parent)


def _command(action: QAction | None) -> str:
    if action is None:
        return ""
    keys = QAction.shortcut(action).toString()
    # A tool bar and its button make two.
    shared = keys or len(QAction.associatedObjects(action)) > 2
    return f"{QAction.text(action)} {keys}" if shared else ""


def _hidden(control: Control, above: list[QRect]) -> bool:
    return any(area.contains(QRect(*control.area).center()) for area in above)


def _numbered(controls: list[Control]) -> Iterator[Control]:
    seen = Counter[str]()
    for control in controls:
        seen[control.name] += 1
        count = seen[control.name]
        yield control if count == 1 else control._replace(name=f"{control.name} #{count}")


def _area(rect: QRect) -> Area:
    return rect.x(), rect.y(), rect.width(), rect.height()
