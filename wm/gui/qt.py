"""The Qt binding that the application uses, PySide6 or PyQt6, under one set of names.

Applications keep values under the names of Qt's methods (`self.width = 640`). So a method without
arguments is called on their objects through Qt's class: `QWidget.width(widget)`.
"""

import os
from typing import TYPE_CHECKING, Any

BINDING = os.environ.get("WM_QT_BINDING", "PySide6")

if TYPE_CHECKING or BINDING == "PySide6":
    from PySide6 import QtCore, QtGui, QtTest, QtWidgets
    from shiboken6 import createdByPython as created_by_python
    from shiboken6 import isValid as is_valid
    from shiboken6 import ownedByPython as owned_by_python

    def destroy(application: Any) -> None:
        application.shutdown()
else:
    from PyQt6 import QtCore, QtGui, QtTest, QtWidgets, sip

    created_by_python, owned_by_python, destroy = sip.ispycreated, sip.ispyowned, sip.delete

    def is_valid(wrapper: Any) -> bool:
        return not sip.isdeleted(wrapper)


__all__ = ["QtGui", "created_by_python", "destroy", "is_valid", "owned_by_python"]

Qt = QtCore.Qt
QAction = QtGui.QAction
QApplication = QtWidgets.QApplication
QPoint = QtCore.QPoint
QRect = QtCore.QRect
QShortcut = QtGui.QShortcut
QTest = QtTest.QTest
QWidget = QtWidgets.QWidget


def own_methods(instance: object) -> set[str]:
    """What the application's own classes define for a Qt object."""
    classes = type(instance).__mro__[:-1]
    qt = ("PySide6", "Shiboken", "PyQt6", "sip")
    return {name for c in classes if c.__module__.split(".")[0] not in qt for name in vars(c)}


def preload() -> None:
    """Build the Qt classes that the binding would otherwise build on first use, in each episode."""
    for namespace in (QtCore, QtGui, QtWidgets, Qt):
        for name in dir(namespace):
            getattr(namespace, name, None)
