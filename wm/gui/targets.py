"""Where a click would reach a control: the choices of the widget monkey."""

from collections.abc import Iterator

from wm.gui.desktop import Desktop
from wm.gui.qt import QApplication, QPoint, QRect, Qt, QWidget, own_methods
from wm.gui.qt import QtWidgets as qt

QStyle = qt.QStyle

_WHOLE = qt.QAbstractButton | qt.QAbstractSlider | qt.QComboBox | qt.QLineEdit
_MOUSE_HANDLERS = {"mousePressEvent", "mouseReleaseEvent"}
_CELL_PROBE = QPoint(24, 8)  # item views are probed on a grid finer than their cells


def click_targets(desktop: Desktop) -> list[list[int]]:
    """[x, y, width, height] in the picture of each visible, enabled control, sorted."""
    targets = []
    layers = desktop.clickable_layers()
    for depth, layer in enumerate(layers):
        window = layer.window
        for widget in [window, *window.findChildren(QWidget)]:
            if not (widget.isVisible() and widget.isEnabled() and window.isAncestorOf(widget)):
                continue
            for part in _parts(widget):
                shown = in_window(part, widget)
                area = layer.to_picture(shown)
                hidden = any(above.area.contains(area.center()) for above in layers[depth + 1 :])
                front = window.childAt(shown.center())
                if not (area.isEmpty() or hidden) and (front is None or widget.isAncestorOf(front)):
                    targets.append([area.x(), area.y(), area.width(), area.height()])
    return sorted(targets)


def in_window(part: QRect, widget: QWidget) -> QRect:
    """A part of a widget in its window's coordinates, clipped by each ancestor."""
    while not widget.isWindow() and (parent := widget.parentWidget()) is not None:
        part = (part & widget.rect()).translated(widget.pos())
        widget = parent
    return part & widget.rect()


def _parts(widget: QWidget) -> Iterator[QRect]:
    """The parts of a widget that react to a click, in its own coordinates."""
    if isinstance(widget, qt.QMenu | qt.QMenuBar):
        for action in widget.actions():
            if action.isVisible() and action.isEnabled() and not action.isSeparator():
                yield widget.actionGeometry(action)
    elif isinstance(widget, qt.QTabBar):
        yield from (widget.tabRect(i) for i in range(widget.count()) if widget.isTabEnabled(i))
    elif isinstance(widget, qt.QHeaderView):
        yield from header_sections(widget).values()
    elif isinstance(widget, qt.QAbstractItemView):
        yield from _cells(widget)
    elif isinstance(widget, qt.QCheckBox | qt.QRadioButton):
        yield toggle_area(widget)
    elif isinstance(widget, qt.QAbstractSpinBox):
        yield from _arrows(widget)
    elif isinstance(widget, qt.QGroupBox) and widget.isCheckable():
        yield group_tick(widget)
    elif isinstance(widget, qt.QTextEdit | qt.QPlainTextEdit | qt.QGraphicsView):
        yield widget.viewport().geometry()
    elif isinstance(widget, _WHOLE) or _handles_mouse(widget) or is_link(widget):
        yield widget.rect()


def _handles_mouse(widget: QWidget) -> bool:
    """Whether one of the application's own classes defines a mouse handler for this widget."""
    return bool(_MOUSE_HANDLERS & own_methods(widget))


def is_link(widget: QWidget) -> bool:
    return isinstance(widget, qt.QLabel) and "href" in widget.text()


def toggle_area(button: qt.QCheckBox | qt.QRadioButton) -> QRect:
    """The indicator and its label, without the dead space that a layout adds beside them."""
    option = qt.QStyleOptionButton()
    button.initStyleOption(option)
    parts, ticks = QStyle.SubElement, isinstance(button, qt.QCheckBox)
    element = parts.SE_CheckBoxClickRect if ticks else parts.SE_RadioButtonClickRect
    return QApplication.style().subElementRect(element, option, button)


def group_tick(group: qt.QGroupBox) -> QRect:
    option = qt.QStyleOptionGroupBox()
    group.initStyleOption(option)
    box, tick = QStyle.ComplexControl.CC_GroupBox, QStyle.SubControl.SC_GroupBoxCheckBox
    return QApplication.style().subControlRect(box, option, tick, group)


def _arrows(box: qt.QAbstractSpinBox) -> Iterator[QRect]:
    option = qt.QStyleOptionSpinBox()
    box.initStyleOption(option)
    style = QApplication.style()
    for arrow in (QStyle.SubControl.SC_SpinBoxUp, QStyle.SubControl.SC_SpinBoxDown):
        yield style.subControlRect(QStyle.ComplexControl.CC_SpinBox, option, arrow, box)


def header_sections(header: qt.QHeaderView) -> dict[int, QRect]:
    if not header.sectionsClickable():
        return {}
    across = header.orientation() == Qt.Orientation.Horizontal
    length = header.width() if across else header.height()
    areas = {}
    for section in {header.logicalIndexAt(at) for at in range(0, length, _CELL_PROBE.y())} - {-1}:
        start, size = header.sectionViewportPosition(section), header.sectionSize(section)
        if across:
            areas[section] = QRect(start, 0, size, header.height())
        else:
            areas[section] = QRect(0, start, header.width(), size)
    return areas


def _cells(view: qt.QAbstractItemView) -> Iterator[QRect]:
    """The visible cells, found by probing, since a model may have millions of rows."""
    port = view.viewport().geometry()
    cells: dict[tuple[int, int], QRect] = {}
    for y in range(2, port.height(), _CELL_PROBE.y()):
        x = 2
        while x < port.width():
            index = view.indexAt(QPoint(x, y))
            if index.isValid():
                cell = view.visualRect(index)
                cells[cell.x(), cell.y()] = cell
                x = max(x, cell.right() + 2 - _CELL_PROBE.x())
            x += _CELL_PROBE.x()
    yield from (cell.translated(port.topLeft()) & port for cell in cells.values())
