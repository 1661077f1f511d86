"""What each kind of widget offers a user: its parts, and the gestures that suit them."""

from collections.abc import Iterator
from typing import NamedTuple

from wm.gui import targets
from wm.gui.names import caption, short
from wm.gui.qt import QAction, QPoint, QRect, Qt, QtCore, QWidget, created_by_python, own_methods
from wm.gui.qt import QtWidgets as qt
from wm.gui.screen import ACCEPT, ITEM, REJECT

MAX_ITEMS = 64
"""Of one view at a time. The wheel and clicks anywhere reach the others."""

_CLICK = ("click",)
_POINTER = ("click", "double_click", "right_click", "drag", "wheel")
_GAME_KEYS = ("Left", "Right", "Up", "Down", "Space", "Return", "Del", "+", "-")
_KEYBOARD = ("key", *(f"key {key}" for key in _GAME_KEYS))
_HANDLERS = {
    "mousePressEvent": ("click", "right_click"),
    "mouseReleaseEvent": _CLICK,
    "mouseDoubleClickEvent": ("double_click",),
    "mouseMoveEvent": ("drag",),
    "wheelEvent": ("wheel",),
    "contextMenuEvent": ("right_click",),
    "keyPressEvent": _KEYBOARD,
    "keyReleaseEvent": _KEYBOARD,
}
_MENU_POLICIES = (Qt.ContextMenuPolicy.CustomContextMenu, Qt.ContextMenuPolicy.ActionsContextMenu)
_WITH_ARROW = qt.QToolButton.ToolButtonPopupMode.MenuButtonPopup
_PROBE = QPoint(24, 8)


class Part(NamedTuple):
    kind: str
    area: QRect
    """In the widget's coordinates."""
    gestures: tuple[str, ...]
    name: str = ""
    """Empty for the widget as a whole."""
    label: str = ""
    action: QAction | None = None


def parts(widget: QWidget) -> list[Part]:
    whole = _whole(widget)
    extra = _handled(widget) if created_by_python(widget) else []
    whole = whole._replace(gestures=tuple(dict.fromkeys([*whole.gestures, *extra])))
    return [*([whole] if whole.gestures else []), *_pieces(widget)]


def _handled(widget: QWidget) -> list[str]:
    """The gestures for which the application has code of its own."""
    methods = own_methods(widget)
    gestures = [each for name, some in _HANDLERS.items() if name in methods for each in some]
    return gestures + ["right_click"] * (QWidget.contextMenuPolicy(widget) in _MENU_POLICIES)


def _whole(widget: QWidget) -> Part:
    area, read_only = QWidget.rect(widget), QWidget.property(widget, "readOnly")
    if isinstance(widget, qt.QAbstractScrollArea):
        area = targets.viewport(widget)
    match widget:
        case qt.QCheckBox() | qt.QRadioButton():
            # PyQt6 shows the style options only of widgets that Python made.
            tick = QRect(0, 0, min(16, area.width()), area.height())
            area = targets.toggle_area(widget) if created_by_python(widget) else tick
            return Part("check box", area, _CLICK)
        case qt.QToolButton():
            return Part("button", area, _CLICK, action=qt.QToolButton.defaultAction(widget))
        case qt.QAbstractButton():
            return Part(_button_kind(widget), area, _CLICK)
        case qt.QGroupBox() if qt.QGroupBox.isCheckable(widget) and created_by_python(widget):
            return Part("check box", targets.group_tick(widget), _CLICK)
        case qt.QComboBox() if qt.QComboBox.isEditable(widget):
            return Part("combo box", area.adjusted(area.width() - 14, 0, 0, 0), ("click", "wheel"))
        case qt.QComboBox():
            return Part("combo box", area, ("click", "wheel"))
        case qt.QAbstractSpinBox():
            arrows = area.adjusted(area.width() - 12, 0, 0, 0)
            return Part("spin box", arrows, ("click", "wheel"))
        case qt.QScrollBar():
            return Part("scroll bar", area, _CLICK)
        case qt.QAbstractSlider():
            return Part("slider", area, ("click", "drag", "key"))
        case qt.QLineEdit():
            return Part("field", area, _CLICK if read_only else ("type", "key Return"))
        case qt.QTextEdit() | qt.QPlainTextEdit():
            reading = ("click", "double_click", "drag")
            return Part("text", area, reading if read_only else (*reading, "type", "key"))
        case qt.QHeaderView():
            return Part("header", area, ())
        case qt.QAbstractItemView() if _in_popup(widget):
            return Part("view", area, ("wheel",))
        case qt.QAbstractItemView():
            return Part("view", area, ("right_click", "drag", "wheel", "key"))
        case qt.QGraphicsView():
            return Part("canvas", area, (*_POINTER, "key"))
        case qt.QSplitterHandle():
            return Part("splitter", area, ("drag",))
    return Part("widget", area, _CLICK if targets.is_link(widget) else ())


def _in_popup(widget: QWidget) -> bool:
    return QWidget.windowType(QWidget.window(widget)) == Qt.WindowType.Popup


def _button_kind(button: qt.QAbstractButton) -> str:
    box = QWidget.parentWidget(button)
    if isinstance(box, qt.QDialogButtonBox):
        role = box.buttonRole(button)
        if role == box.ButtonRole.RejectRole:
            return REJECT
        if role.name in ("AcceptRole", "YesRole", "NoRole", "DestructiveRole"):
            return ACCEPT
    return "button"


def _pieces(widget: QWidget) -> Iterator[Part]:
    match widget:
        case qt.QMenu() | qt.QMenuBar():
            for action in targets.entries(widget):
                name = f'entry "{caption(QAction.text(action))}"'
                yield Part("entry", widget.actionGeometry(action), _CLICK, name, name, action)
        case qt.QToolButton() if qt.QToolButton.popupMode(widget) == _WITH_ARROW:
            arrow = QWidget.rect(widget).adjusted(QWidget.width(widget) - 8, 0, 0, 0)
            yield Part("button", arrow, _CLICK, "the arrow", "the arrow")
        case qt.QTabBar():
            for tab in targets.tabs(widget):
                name = f'tab "{caption(widget.tabText(tab))}"'
                yield Part("tab", widget.tabRect(tab), _CLICK, name, name)
        case qt.QHeaderView():
            for section, area in sorted(targets.header_sections(widget).items()):
                name = f"section {section + 1}"
                yield Part(ITEM, area, _CLICK, name, name)
        case qt.QAbstractItemView():
            yield from _items(widget)
        case qt.QGraphicsView():
            yield from _shapes(widget)


def _items(view: qt.QAbstractItemView) -> Iterator[Part]:
    port, cells = targets.viewport(view), _visible_cells(view)
    in_popup = _in_popup(view)
    lists_files = (
        isinstance(QWidget.window(view), qt.QFileDialog) and QWidget.objectName(view) != "sidebar"
    )
    edits = qt.QAbstractItemView.editTriggers(view) != view.EditTrigger.NoEditTriggers
    for index, area in cells[:: 1 + max(0, len(cells) - 1) // MAX_ITEMS]:
        rows, above = [index.row() + 1], index.parent()
        while above.isValid():
            rows, above = [above.row() + 1, *rows], above.parent()
        name = f"row {'.'.join(map(str, rows))}, column {index.column() + 1}"
        text = index.data()
        label = f'item "{short(text)}"' if isinstance(text, str) and text else name
        gestures: tuple[str, ...] = _CLICK if in_popup else ("click", "double_click")
        if edits and not in_popup and index.flags() & Qt.ItemFlag.ItemIsEditable:
            gestures = (*gestures, "edit")
        kind = "choice" if in_popup else ITEM
        if lists_files:
            if index.column():
                continue
            kind, name, gestures = ACCEPT, label, ("double_click",)
        yield Part(kind, area.translated(port.topLeft()) & port, gestures, name, label)


def _visible_cells(view: qt.QAbstractItemView) -> list[tuple[QtCore.QModelIndex, QRect]]:
    """Found by probing, since a model may have millions of rows."""
    port, cells, y = targets.viewport(view), {}, 2
    while y < port.height():
        x, bottoms = 2, []
        while x < port.width():
            index = view.indexAt(QPoint(x, y))
            if index.isValid():
                area = view.visualRect(index)
                cells[area.x(), area.y()] = index, area
                bottoms.append(area.bottom())
                x = max(x, area.right() + 3 - _PROBE.x())
            x += _PROBE.x()
        y = max(y + _PROBE.y(), min(bottoms, default=0) + 3)
    return list(cells.values())


def _shapes(view: qt.QGraphicsView) -> Iterator[Part]:
    port = targets.viewport(view)
    oldest_first = qt.QGraphicsView.items(view, QRect(QPoint(), port.size()))[::-1]
    for shape in oldest_first[:MAX_ITEMS]:
        area = view.mapFromScene(qt.QGraphicsItem.sceneBoundingRect(shape)).boundingRect()
        middle = area.adjusted(area.width() // 4, area.height() // 4, 0, 0)
        middle.setSize(area.size() / 2)
        name = f"a {type(shape).__name__}"
        yield Part(ITEM, middle.translated(port.topLeft()) & port, _POINTER[:4], name, name)
