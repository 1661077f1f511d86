"""The application's windows, stacked into one picture as a window manager would show them."""

from dataclasses import dataclass

from wm.gui.qt import (
    QApplication,
    QPoint,
    QRect,
    Qt,
    QtCore,
    QtGui,
    QWidget,
    is_valid,
    owned_by_python,
)

_BACKGROUND = QtGui.QColor(96, 96, 96)
_BORDER = QtGui.QColor(64, 64, 64)


@dataclass(frozen=True)
class Layer:
    """A window and its place in the picture. One that would not fit is scaled down."""

    window: QWidget
    area: QRect
    scale: float

    @property
    def is_popup(self) -> bool:
        return QWidget.windowType(self.window) == Qt.WindowType.Popup

    def to_window(self, point: QPoint) -> QPoint:
        offset = point - self.area.topLeft()
        return QPoint(int((offset.x() + 0.5) / self.scale), int((offset.y() + 0.5) / self.scale))

    def to_picture(self, rect: QRect) -> QRect:
        scaled = QRect(rect.topLeft() * self.scale, rect.size() * self.scale)
        return scaled.translated(self.area.topLeft()) & self.area


class Desktop:
    def __init__(self, main: QWidget | None, size: QtCore.QSize) -> None:
        self._main = main
        self._size = size
        # Ids, since a reference would keep a dropped window alive.
        self._order = [] if main is None else [int(QWidget.winId(main))]
        self._wrappers: dict[int, QWidget] = {}

    def layers(self) -> list[Layer]:
        """The visible windows, bottom first: by age, then the modal one, then popups."""
        visible = {
            int(QWidget.winId(window)): window
            for window in QApplication.topLevelWidgets()
            if QWidget.isVisible(window)
            and QWidget.windowType(window) != Qt.WindowType.ToolTip
            and not window.testAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
            and not QWidget.size(window).isEmpty()
        }
        # When the Python wrapper of a window that Qt made is collected, PySide6 invalidates the
        # wrappers obtained through it, which the mouse or the application may still hold.
        known = (self._wrappers | visible).items()
        self._wrappers = {
            n: each for n, each in known if is_valid(each) and not owned_by_python(each)
        }
        # Qt lists windows in no fixed order, but numbers them as it creates them.
        new = sorted(visible.keys() - self._order)
        self._order = [number for number in self._order if number in visible] + new
        modal = QApplication.activeModalWidget()
        layers = [self._place(visible[number]) for number in self._order]
        return sorted(layers, key=lambda layer: (layer.is_popup, _belongs(layer.window, modal)))

    def windows(self) -> list[QWidget]:
        return [layer.window for layer in self.layers()]

    def clickable_layers(self) -> list[Layer]:
        """The open popups, or else the windows that no modal dialog blocks, bottom first."""
        layers = self.layers()
        if popups := [layer for layer in layers if layer.is_popup]:
            return popups
        modal = QApplication.activeModalWidget()
        return [layer for layer in layers if modal is None or _belongs(layer.window, modal)]

    def layer_at(self, point: QPoint) -> Layer | None:
        """The window that takes input at this point."""
        layers = reversed(self.clickable_layers())
        return next((layer for layer in layers if layer.area.contains(point)), None)

    def extent(self) -> QRect:
        """The part of the picture that holds windows."""
        extent = QRect()
        for layer in self.layers():
            extent |= layer.area
        return extent

    def screenshot(self) -> QtGui.QImage:
        layers = self.layers()
        if len(layers) == 1 and QWidget.size(layers[0].window) == self._size:
            return _pixels(layers[0].window)
        image = QtGui.QImage(self._size, QtGui.QImage.Format.Format_RGB32)
        image.fill(_BACKGROUND)
        with QtGui.QPainter(image) as painter:
            painter.setRenderHint(QtGui.QPainter.RenderHint.SmoothPixmapTransform)
            painter.setPen(_BORDER)
            for layer in layers:
                painter.drawImage(layer.area, _pixels(layer.window))
                if layer.window is not self._main and not layer.is_popup:
                    painter.drawRect(layer.area.adjusted(-1, -1, 0, 0))
        return image

    def _place(self, window: QWidget) -> Layer:
        width, height = self._size.width(), self._size.height()
        scale = min(1.0, width / QWidget.width(window), height / QWidget.height(window))
        area = QRect(QWidget.geometry(window).topLeft(), QWidget.size(window) * scale)
        left, top = min(area.x(), width - area.width()), min(area.y(), height - area.height())
        area.moveTo(max(0, left), max(0, top))
        return Layer(window, area, scale)


def _belongs(window: QWidget, modal: QWidget | None) -> bool:
    """Whether a window is the modal dialog or was opened from it."""
    if modal is None:
        return False
    return window is modal or any(child is window for child in modal.findChildren(type(window)))


def _pixels(window: QWidget) -> QtGui.QImage:
    """What Qt has already painted, which is several times cheaper than painting it again."""
    painted = QApplication.primaryScreen().grabWindow(QWidget.winId(window))
    return (painted if painted.size() == QWidget.size(window) else QWidget.grab(window)).toImage()
