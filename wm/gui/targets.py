"""Where a click would reach a control: the choices of the widget monkey."""

from collections.abc import Iterator

from wm.gui.desktop import Desktop
from wm.gui.qt import QAction, QApplication, QPoint, QRect, Qt, QWidget, own_methods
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
            if not (
                QWidget.isVisible(widget)
                and QWidget.isEnabled(widget)
                and window.isAncestorOf(widget)
            ):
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
    while not QWidget.isWindow(widget) and (parent := QWidget.parentWidget(widget)) is not None:
        part = (part & QWidget.rect(widget)).translated(QWidget.pos(widget))
        widget = parent
    return part & QWidget.rect(widget)


def _parts(widget: QWidget) -> Iterator[QRect]:
    """The parts of a widget that react to a click, in its own coordinates."""
    if isinstance(widget, qt.QMenu | qt.QMenuBar):
        yield from map(widget.actionGeometry, entries(widget))
    elif isinstance(widget, qt.QTabBar):
        yield from map(widget.tabRect, tabs(widget))
    elif isinstance(widget, qt.QHeaderView):
        yield from header_sections(widget).values()
    elif isinstance(widget, qt.QAbstractItemView):
        yield from _cells(widget)
    elif isinstance(widget, qt.QCheckBox | qt.QRadioButton):
        yield toggle_area(widget)
    elif isinstance(widget, qt.QAbstractSpinBox):
        yield from _arrows(widget)
    elif isinstance(widget, qt.QGroupBox) and qt.QGroupBox.isCheckable(widget):
        yield group_tick(widget)
    elif isinstance(widget, qt.QTextEdit | qt.QPlainTextEdit | qt.QGraphicsView):
        yield viewport(widget)
    elif isinstance(widget, _WHOLE) or _handles_mouse(widget) or is_link(widget):
        yield QWidget.rect(widget)


def _handles_mouse(widget: QWidget) -> bool:
    """Whether one of the application's own classes defines a mouse handler for this widget."""
    return bool(_MOUSE_HANDLERS & own_methods(widget))


def entries(menu: QWidget) -> list[QAction]:
    live = (a for a in QWidget.actions(menu) if QAction.isVisible(a) and QAction.isEnabled(a))
    return [action for action in live if not QAction.isSeparator(action)]


def tabs(bar: qt.QTabBar) -> list[int]:
    return list(filter(bar.isTabEnabled, range(qt.QTabBar.count(bar))))


def viewport(view: qt.QAbstractScrollArea) -> QRect:
    return QWidget.geometry(qt.QAbstractScrollArea.viewport(view))


def is_link(widget: QWidget) -> bool:
    return isinstance(widget, qt.QLabel) and "href" in qt.QLabel.text(widget)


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
    if not qt.QHeaderView.sectionsClickable(header):
        return {}
    across = qt.QHeaderView.orientation(header) == Qt.Orientation.Horizontal
    length = QWidget.width(header) if across else QWidget.height(header)
    areas = {}
    for section in {header.logicalIndexAt(at) for at in range(0, length, _CELL_PROBE.y())} - {-1}:
        start, size = header.sectionViewportPosition(section), header.sectionSize(section)
        if across:
            areas[section] = QRect(start, 0, size, QWidget.height(header))
        else:
            areas[section] = QRect(0, start, QWidget.width(header), size)
    return areas


def _cells(view: qt.QAbstractItemView) -> Iterator[QRect]:
    """The visible cells, found by probing, since a model may have millions of rows."""
    port = viewport(view)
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
