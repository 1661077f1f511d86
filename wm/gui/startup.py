"""Starts the user's code inside the application's process: a factory, or a whole program."""

import ast
import importlib
import importlib.util
import operator
import os
import pkgutil
import runpy
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from wm.errors import BadInput
from wm.gui.mouse import DOUBLE_CLICK_MS
from wm.gui.programs import BINDINGS, is_script, package_root, split, syntax
from wm.gui.qt import BINDING, QApplication, Qt, QtGui, QtWidgets, QWidget, destroy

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


def run_program(entry: str, directory: Path, attach: Callable[[], None]) -> None:
    """Run a script, a module or a callable to its end. `attach` follows its QApplication."""
    # Code that can use either binding must take the one that is loaded.
    sys.modules.update(dict.fromkeys(set(BINDINGS) - {BINDING}))  # type: ignore[arg-type]
    os.environ["QT_API"] = BINDING.lower()
    _follow_applications(attach)
    source, name = split(entry)
    sys.argv = [source]
    if not is_script(source):
        _search_first(directory)
    if name:
        _run_callable(entry)
    elif is_script(source):
        _search_first(Path(source).resolve().parent)
        runpy.run_path(source, run_name="__main__")
    else:
        runpy.run_module(source, run_name="__main__", alter_sys=True)


def application_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    ours = Path(__file__).parent
    return [f for f in frames if Path(f.filename).parent != ours and f.filename != "<frozen runpy>"]


def _run_callable(entry: str) -> None:
    """It may return a window, show one, or be a `main` that runs its own event loop."""

    def make_way(kind: type[QApplication], *_: Any, **__: Any) -> QApplication:
        if _ours:  # The callable makes its own after all.
            destroy(_ours.pop())
        return QApplication.__new__(kind)

    # PySide6 refuses a second one in `__new__`, which only a subclass can replace.
    replaceable = type("QApplication", (QApplication,), {"__new__": make_way})
    vars(QtWidgets)["QApplication"] = replaceable
    create = _callable(entry, f"application '{entry}'")
    if QApplication.instance() is None:
        _ours.append(replaceable(sys.argv))
    window = create()
    if isinstance(window, QWidget):
        QWidget.window(window).show()
    if QApplication.instance() and any(map(QWidget.isVisible, QApplication.topLevelWidgets())):
        QApplication.exec()


def _follow_applications(attach: Callable[[], None]) -> None:
    construct = QApplication.__init__

    def construct_and_attach(self: QApplication, *arguments: Any, **options: Any) -> None:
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
    if not is_script(source):
        return importlib.import_module(source)
    path = Path(source)
    above = package_root(path).parent
    relative = (isinstance(node, ast.ImportFrom) and node.level for node in syntax(source))
    if above != path.parent and any(relative):
        _search_first(above)
        parts = path.relative_to(above).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    _search_first(path.parent)
    sys.path.append(str(above))
    loader = SourceFileLoader(path.stem, source)
    spec = importlib.util.spec_from_file_location(path.stem, path, loader=loader)
    assert spec is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    """Its modules also go before their namesakes that we have loaded, as in a fresh Python."""
    sys.path.insert(0, str(folder))
    for name in {each.name for each in pkgutil.iter_modules([str(folder)])} - {"__main__"}:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if (
            spec
            and spec.has_location
            and folder.resolve() not in Path(spec.origin).resolve().parents[:2]
        ):
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]


def _summary(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    frames = [frame for frame in application_frames(error) if "importlib" not in frame.filename]
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text
