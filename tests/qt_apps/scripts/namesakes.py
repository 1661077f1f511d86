"""A script whose objects keep values under the names of Qt's methods, and a deleted widget."""

import sys

from PySide6 import QtCore, QtGui
from PySide6 import QtWidgets as qt

app = qt.QApplication(sys.argv)
window, bar, scene = qt.QWidget(), qt.QMenuBar(), qt.QGraphicsScene()
kinds = "QPushButton QCheckBox QToolButton QGroupBox QComboBox QSpinBox QSlider QLineEdit QLabel"
widgets = [getattr(qt, kind)() for kind in f"{kinds} QTextEdit QPlainTextEdit".split()]
tabs, table, shape = qt.QTabBar(), qt.QTableWidget(1, 1), qt.QGraphicsRectItem(0, 0, 20, 20)
widgets += [bar, tabs, table, qt.QGraphicsView(scene)]
layout = qt.QGridLayout(window)
for number, widget in enumerate(widgets):
    layout.addWidget(widget, *divmod(number, 4))
tabs.addTab("&Tab")
table.setItem(0, 0, qt.QTableWidgetItem("R&D"))
scene.addItem(shape)
menu, action = qt.QMenu("File", window), QtGui.QAction("Save")
action.setShortcut(QtGui.QKeySequence("Ctrl+S"))
menu.addAction(action)
bar.addMenu(menu)
shortcut = QtGui.QShortcut(QtGui.QKeySequence("F5"), window)
window.gone = qt.QLabel(window)
window.gone.deleteLater()
QtCore.QCoreApplication.sendPostedEvents(None, QtCore.QEvent.Type.DeferredDelete)
window.show()

NAMES = """accessibleName actions associatedObjects buddy close contextMenuPolicy count currentIndex
defaultAction document editTriggers focusPolicy geometry height isActiveWindow isCheckable isChecked
isEditable isEnabled isReadOnly isSelected isSeparator isVisible isWindow items key lineEdit maximum
minimum objectName parent parentWidget placeholderText popupMode pos property rect selectionModel
shortcut size text textCursor title toolTip value viewport width window windowTitle windowType"""
for each in (window, menu, action, shortcut, shape, *widgets):
    vars(each).update(dict.fromkeys(NAMES.split(), 640))
app.exec()
