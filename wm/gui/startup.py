"""Starts the user's code inside the application's process: a factory, or a whole program."""

import importlib
import importlib.util
import operator
import os
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wm.errors import BadInput
from wm.gui.mouse import DOUBLE_CLICK_MS
from wm.gui.programs import BINDINGS, split
from wm.gui.qt import BINDING, QApplication, Qt, QtGui, QWidget, destroy

_ours: list[QApplication] = []  # PyQt6 destroys a QApplication that nothing refers to.


def build_window(factory: str) -> QWidget:
    create = _callable(factory, f"factory '{factory}'")
    if QApplication.instance() is None:
        _ours.append(QApplication(sys.argv))
    _prepare()
    try:
        window = create()
    except (Exception, SystemExit) as error:
        raise BadInput(f"factory '{factory}' raised {_summary(error)}") from None
    if not isinstance(window, QWidget):
        raise BadInput(f"factory '{factory}' returned {type(window).__name__}, not a QWidget")
    return QWidget.window(window)


def run_program(entry: str, attach: Callable[[], None]) -> None:
    """Run a script, a module or a callable to its end. `attach` follows its QApplication."""
    # Code that can use either binding must take the one that is loaded.
    sys.modules.update(dict.fromkeys(set(BINDINGS) - {BINDING}))  # type: ignore[arg-type]
    os.environ["QT_API"] = BINDING.lower()
    _follow_applications(attach)
    source, name = split(entry)
    sys.argv = [source]
    if name:
        _run_callable(entry)
    elif source.endswith(".py"):
        sys.path.insert(0, str(Path(source).parent))
        runpy.run_path(source, run_name="__main__")
    else:
        runpy.run_module(source, run_name="__main__", alter_sys=True)


def application_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    ours = Path(__file__).parent
    return [f for f in frames if Path(f.filename).parent != ours and f.filename != "<frozen runpy>"]


def _run_callable(entry: str) -> None:
    """It may return a window, show one, or be a `main` that runs its own event loop."""
    create = _callable(entry, f"application '{entry}'")
    if QApplication.instance() is None:
        _ours.append(QApplication(sys.argv))
    window = create()
    if isinstance(window, QWidget):
        QWidget.window(window).show()
    if QApplication.instance() and any(map(QWidget.isVisible, QApplication.topLevelWidgets())):
        QApplication.exec()


def _follow_applications(attach: Callable[[], None]) -> None:
    construct = QApplication.__init__

    def construct_and_attach(self: QApplication, *arguments: Any, **options: Any) -> None:
        if _ours:  # A callable makes its own after all.
            destroy(_ours.pop())
        construct(self, *arguments, **options)
        _prepare()
        attach()

    def refuse(*_: Any) -> None:
        raise BadInput("The application makes a QGuiApplication. Only Qt Widgets can be tested.")

    QApplication.__init__ = construct_and_attach  # type: ignore[method-assign]
    QtGui.QGuiApplication.__init__ = refuse  # type: ignore[method-assign,assignment]


def _prepare() -> None:
    if not QtGui.QFontMetrics(QApplication.font()).inFontUcs4(ord("A")):
        advice = "On Debian or Ubuntu, run: apt-get install fonts-dejavu-core"
        raise BadInput(f"Qt finds no fonts, so text would show as boxes. {advice}")
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    QApplication.setCursorFlashTime(0)
    QApplication.setEffectEnabled(Qt.UIEffect.UI_General, False)
    QApplication.setDoubleClickInterval(DOUBLE_CLICK_MS)


def _callable(entry: str, title: str) -> Callable[[], Any]:
    source, name = split(entry)
    sys.argv = [source]
    try:
        return operator.attrgetter(name)(_import(source))
    except (Exception, SystemExit) as error:
        raise BadInput(f"{title} cannot be imported: {_summary(error)}") from None


def _import(source: str) -> Any:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source)
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _summary(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    frames = [frame for frame in application_frames(error) if "importlib" not in frame.filename]
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text
