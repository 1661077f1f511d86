import sys

import psutil
import pytest
from qt_apps import FOLDER, PANEL, PANEL_KWARGS

from wm.errors import BadInput
from wm.gui.env import QtAppEnv
from wm.gui.sources import source_files


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"factory": None}, "module:callable"),
        ({"factory": "panel"}, "module:callable"),
        ({"factory": "absent.py:Panel"}, "there is no file"),
        ({"factory": "absent:Panel"}, "cannot be imported: ModuleNotFoundError"),
        ({"factory": f"{PANEL}:raising"}, r"raised KeyError: 'no database' \(.*panel.py, line"),
        ({"factory": f"{PANEL}:no_widget"}, "returned GlobalColor, not a QWidget"),
        ({"factory": f"{PANEL}:crashing"}, "failed to start: .*signal 11"),
        ({"cover": []}, "cover must list"),
        ({"cover": [PANEL, "absent"]}, "'absent' matches no Python file"),
        ({"cover": "~absent/code"}, "matches no Python file"),
        ({"size": [448]}, "size must be"),
        ({"size": [448, 0]}, "size must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"allow_write": 1}, "allow_write must list"),
        ({"allow_write": ["absent"]}, "absent cannot be allowed: it does not exist"),
        ({"allow_write": "/"}, "leaves nothing to guard"),
        ({"unconfined": "no"}, "unconfined must be true or false"),
        ({"render_mode": "human"}, "render_mode must be"),
    ],
)
def test_the_constructor_names_the_problem(kwargs, message):
    before = psutil.Process().children()
    with pytest.raises(BadInput, match=message) as raised:
        QtAppEnv(**PANEL_KWARGS | kwargs)
    assert "\n" not in str(raised.value)
    assert psutil.Process().children() == before


def test_a_file_under_cover_that_is_not_python(tmp_path):
    (tmp_path / "old.py").write_text("print 'hello'")
    with pytest.raises(BadInput, match=r"old\.py, which cannot be parsed"):
        QtAppEnv(**PANEL_KWARGS | {"cover": tmp_path})


@pytest.mark.parametrize("module", ["PySide6", "coverage"])
def test_a_missing_package_names_the_extra(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BadInput, match=r"pip install '\.\[gui\]'"):
        QtAppEnv(**PANEL_KWARGS)


def test_a_broken_system_library_names_the_packages(tmp_path, monkeypatch):
    (tmp_path / "libEGL.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(BadInput, match=r"libEGL.*apt-get install libegl1"):
        QtAppEnv(**PANEL_KWARGS)


def test_missing_fonts_name_the_package(tmp_path, monkeypatch):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    with pytest.raises(BadInput, match="apt-get install fonts-dejavu-core"):
        QtAppEnv(**PANEL_KWARGS)


def test_cover_takes_folders_and_modules_without_importing_them(tmp_path, monkeypatch):
    for name in ("app/main.py", "app/.hidden/a.py", "app/env/b.py", "app/env/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    assert source_files(["~/app", "~/app/main.py"]) == [str(tmp_path / "app" / "main.py")]
    assert source_files(["qt_apps"]) == source_files([str(FOLDER)])
    assert source_files(["wm_sample_app.window"])[0].endswith("window.py")
    assert "wm_sample_app" not in sys.modules


def test_cover_follows_links_and_survives_their_cycles(tmp_path):
    (tmp_path / "apps").symlink_to(FOLDER)
    (tmp_path / "again").symlink_to(tmp_path)
    assert source_files([str(tmp_path)]) == source_files([str(FOLDER)])
