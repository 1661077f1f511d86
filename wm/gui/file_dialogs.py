"""Keeps Qt's file dialogs inside the episode's temporary folders.

A few random clicks in one are enough to reach the real file system and overwrite a file.
"""

from pathlib import Path

from wm.gui.qt import QtGui, QtWidgets, QWidget

QFileDialog = QtWidgets.QFileDialog


def leave_sample_files() -> None:
    """Give a dialog that opens files something to open."""
    picture = QtGui.QImage(32, 32, QtGui.QImage.Format.Format_RGB32)
    picture.fill(0x3D8B5F)
    for folder in (Path.home(), Path.cwd()):
        (folder / "notes.txt").write_text("Two lines\nof text\n")
        for name in ("picture.png", "picture.jpg"):
            picture.save(str(folder / name))


class FileDialogFence:
    """Build it before the application runs, which may change the working directory."""

    def __init__(self) -> None:
        self._home = Path.home().resolve()
        self._allowed = (self._home, Path.cwd().resolve())

    def enforce(self, windows: list[QWidget]) -> bool:
        """Send each dialog that has strayed back home. Returns whether any had."""
        for window in windows:
            if window.inherits("QPrintDialog"):  # It completes its file's name from the real disk.
                for field in window.findChildren(QtWidgets.QLineEdit, "filename"):
                    field.setCompleter(None)  # type: ignore[arg-type]
        dialogs = (window for window in windows if isinstance(window, QFileDialog))
        strayed = [dialog for dialog in dialogs if not self._inside(dialog)]
        for dialog in strayed:
            name = next((Path(file).name for file in QFileDialog.selectedFiles(dialog)), "")
            dialog.setDirectory(str(self._home))
            if QFileDialog.acceptMode(dialog) == QFileDialog.AcceptMode.AcceptSave:
                dialog.selectFile(name)
        return bool(strayed)

    def _inside(self, dialog: QFileDialog) -> bool:
        # The "Computer" view, above the root, has no path of its own and reports ".".
        names = (QFileDialog.directory(dialog).path(), *QFileDialog.selectedFiles(dialog))
        paths = map(Path, filter(None, names))
        roots = self._allowed
        return all(p.is_absolute() and any(map(p.resolve().is_relative_to, roots)) for p in paths)
