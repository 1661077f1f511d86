"""What each kind of widget offers a user: its parts, and the gestures that suit them."""

from collections.abc import Iterator
from typing import NamedTuple

from wm.gui import targets
from wm.gui.names import caption
from wm.gui.qt import QPoint, QRect, Qt, QtCore, QtGui, QWidget, created_by_python, own_methods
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
_PROBE = QPoint(24, 8)


class Part(NamedTuple):
    kind: str
    area: QRect
    """In the widget's coordinates."""
    gestures: tuple[str, ...]
    name: str = ""
    """Empty for the widget as a whole."""
    label: str = ""
    action: QtGui.QAction | None = None


def parts(widget: QWidget) -> list[Part]:
    whole = _whole(widget)
    extra = _handled(widget) if created_by_python(widget) else []
    whole = whole._replace(gestures=tuple(dict.fromkeys([*whole.gestures, *extra])))
    return [*([whole] if whole.gestures else []), *_pieces(widget)]


def _handled(widget: QWidget) -> list[str]:
    """The gestures for which the application has code of its own."""
    methods = own_methods(widget)
    gestures = [each for name, some in _HANDLERS.items() if name in methods for each in some]
    return gestures + ["right_click"] * (widget.contextMenuPolicy() in _MENU_POLICIES)


def _whole(widget: QWidget) -> Part:
    area = widget.rect()
    if isinstance(widget, qt.QAbstractScrollArea):
        area = widget.viewport().geometry()
    match widget:
        case qt.QCheckBox() | qt.QRadioButton():
            # PyQt6 shows the style options only of widgets that Python made.
            tick = QRect(0, 0, min(16, area.width()), area.height())
            area = targets.toggle_area(widget) if created_by_python(widget) else tick
            return Part("check box", area, _CLICK)
        case qt.QToolButton():
            return Part("button", area, _CLICK, action=widget.defaultAction())
        case qt.QAbstractButton():
            return Part(_button_kind(widget), area, _CLICK)
        case qt.QGroupBox() if widget.isCheckable() and created_by_python(widget):
            return Part("check box", targets.group_tick(widget), _CLICK)
        case qt.QComboBox() if widget.isEditable():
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
            return Part("field", area, _CLICK if widget.isReadOnly() else ("type", "key Return"))
        case qt.QTextEdit() | qt.QPlainTextEdit():
            reading = ("click", "double_click", "drag")
            return Part("text", area, reading if widget.isReadOnly() else (*reading, "type", "key"))
        case qt.QHeaderView():
            return Part("header", area, ())
        case qt.QAbstractItemView() if widget.window().windowType() == Qt.WindowType.Popup:
            return Part("view", area, ("wheel",))
        case qt.QAbstractItemView():
            return Part("view", area, ("right_click", "drag", "wheel", "key"))
        case qt.QGraphicsView():
            return Part("canvas", area, (*_POINTER, "key"))
        case qt.QSplitterHandle():
            return Part("splitter", area, ("drag",))
    return Part("widget", area, _CLICK if targets.is_link(widget) else ())


def _button_kind(button: qt.QAbstractButton) -> str:
    box = button.parentWidget()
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
            for action in widget.actions():
                if action.isVisible() and action.isEnabled() and not action.isSeparator():
                    name = f'entry "{caption(action.text())}"'
                    yield Part("entry", widget.actionGeometry(action), _CLICK, name, name, action)
        case qt.QToolButton() if widget.popupMode() == widget.ToolButtonPopupMode.MenuButtonPopup:
            arrow = widget.rect().adjusted(widget.width() - 8, 0, 0, 0)
            yield Part("button", arrow, _CLICK, "the arrow", "the arrow")
        case qt.QTabBar():
            for tab in filter(widget.isTabEnabled, range(widget.count())):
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
    port, cells = view.viewport().geometry(), _visible_cells(view)
    in_popup = view.window().windowType() == Qt.WindowType.Popup
    lists_files = isinstance(view.window(), qt.QFileDialog) and view.objectName() != "sidebar"
    edits = view.editTriggers() != view.EditTrigger.NoEditTriggers
    for index, area in cells[:: 1 + max(0, len(cells) - 1) // MAX_ITEMS]:
        rows, above = [index.row() + 1], index.parent()
        while above.isValid():
            rows, above = [above.row() + 1, *rows], above.parent()
        name = f"row {'.'.join(map(str, rows))}, column {index.column() + 1}"
        text = index.data()
        label = f'item "{caption(text)}"' if isinstance(text, str) and text else name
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
    port, cells, y = view.viewport().rect(), {}, 2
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
    port = view.viewport().geometry()
    oldest_first = view.items(view.viewport().rect())[::-1]
    for shape in oldest_first[:MAX_ITEMS]:
        area = view.mapFromScene(shape.sceneBoundingRect()).boundingRect()
        middle = area.adjusted(area.width() // 4, area.height() // 4, 0, 0)
        middle.setSize(area.size() / 2)
        name = f"a {type(shape).__name__}"
        yield Part(ITEM, middle.translated(port.topLeft()) & port, _POINTER[:4], name, name)


def state(widget: QWidget) -> object:
    """What an application's code is likely to branch on, or None."""
    match widget:
        case qt.QAbstractButton() | qt.QGroupBox() if widget.isCheckable():
            return widget.isChecked()
        case qt.QLineEdit():
            text = widget.text()
            return "number" if text.lstrip("-").replace(".", "").isdecimal() else bool(text)
        case qt.QTextEdit() | qt.QPlainTextEdit():
            text_state = widget.document().isEmpty(), widget.document().isModified()
            return *text_state, widget.textCursor().hasSelection()
        case qt.QComboBox() | qt.QTabWidget():
            return min(widget.currentIndex(), 8)
        case qt.QSlider() | qt.QDial() | qt.QSpinBox() | qt.QDoubleSpinBox():
            return widget.value() == widget.minimum(), widget.value() == widget.maximum()
        case qt.QAbstractItemView() if not isinstance(widget, qt.QHeaderView):
            selection = widget.selectionModel()
            chosen = selection is not None and selection.hasSelection()
            current = widget.currentIndex()
            return (
                chosen,
                min(current.row(), 5),
                min(current.column(), 2),
                current.parent().isValid(),
            )
        case qt.QGraphicsView():
            return sorted({(type(shape).__name__, shape.isSelected()) for shape in widget.items()})
    return None
