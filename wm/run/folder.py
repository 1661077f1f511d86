"""The run folder as a whole: its format marker, its lock, and what was set aside."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from wm import files
from wm.config import Config, Layer, frozen_defaults, load, stack, validate
from wm.errors import BadInput, DamagedFile
from wm.run.migrations.configs import migrated_layer, with_mirror_found
from wm.run.stage import StageFolder

MARKER = "run.json"
CONFIG = "config.yaml"
RESULTS = "results.json"
REPORT = "report.html"
FINDINGS = "findings"
CACHE = "cache"
_LOCK = ".lock"
_SET_ASIDE = "set-aside"


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        """An existing run, for reading."""
        run = cls(path)
        if not run.exists():
            what = "is not a run folder" if run.path.exists() else "does not exist"
            if inside := sorted([*run.path.glob("seed-*"), *run.path.glob("trial-*")]):
                what += f"; name one inside it, such as {Path(path) / inside[0].name}"
            raise BadInput(f"{path} {what}")
        return run

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def exists(self) -> bool:
        if not (self / MARKER).is_file():
            return False
        try:
            marker = files.read_json(self / MARKER)
        except DamagedFile as error:
            raise BadInput(f'{error}; it should hold {{"wm_format": {files.FORMAT}}}') from None
        if not (isinstance(marker, dict) and isinstance(marker.get("wm_format"), int)):
            return False
        files.check_format(self.path, marker["wm_format"])
        return True

    def check_writable(self) -> None:
        ours = {_LOCK, files.temporary_name(self / MARKER).name}
        try:
            if self.exists() or not self.path.exists():
                return
            if self.path.is_dir() and all(entry.name in ours for entry in self.path.iterdir()):
                return
        except OSError as error:
            raise BadInput(f"{self.path} cannot be a run folder: {error.strerror}") from None
        raise BadInput(f"{self.path} exists and is not a run; choose another folder with -o")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and be its only writer."""
        self.check_writable()
        with locked(self.path):
            if not self.exists() or files.read_json(self / MARKER)["wm_format"] < files.FORMAT:
                files.write_json(self / MARKER, {"wm_format": files.FORMAT})
            yield

    def stored_layer(self) -> Layer:
        """With the keys of the format that wrote it."""
        if not (self / CONFIG).is_file():
            raise BadInput(f"{self / CONFIG} is missing")
        layer = stack([frozen_defaults(), load(self / CONFIG).layer])
        return with_mirror_found(layer, lambda: self.summary("vae"))

    def layer(self) -> Layer:
        return migrated_layer(self.stored_layer())

    def config(self) -> Config:
        return validate(self.layer())

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self / name)

    def summary(self, stage: str) -> dict[str, Any]:
        """What a finished stage reported; empty for any other."""
        record = self.stage(stage).finished()
        return record.summary if record else {}

    def output(self, stage: str, name: str) -> Path:
        if not self.stage(stage).finished():
            raise self.unfinished(f"its {stage} stage")
        return self.stage(stage) / name

    def unfinished(self, what: str) -> BadInput:
        command = "wm loop" if (self / "loop").exists() else "wm run"
        if (self / CONFIG).is_file() and self.config().method == "agent":
            command, what = "wm learn", "its first round"
        return BadInput(f"{self.path} has not finished {what}; `{command}` goes on")

    def earlier(self) -> list[Path]:
        """The folders of results that were set aside, newest first."""
        return sorted((self / _SET_ASIDE).glob("[0-9]*"), reverse=True)

    def set_aside(self, stages: Sequence[str]) -> Path:
        """Move the results and these stages, latest stage first, out of the way."""
        target = next_numbered(self / _SET_ASIDE, "{:04d}")
        with files.writing(target):
            if (self / CONFIG).exists():
                shutil.copyfile(self / CONFIG, target / CONFIG)
            found = [FINDINGS] if "collect" in stages else []
            for name in (RESULTS, REPORT, *found, *reversed(stages)):
                if (self / name).exists():
                    files.rename(self / name, target / name)
        return target


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its holder ends, however it ends."""
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise BadInput(f"{folder} is in use by another wm process") from None
    except OSError as error:
        raise BadInput(f"{folder} cannot be written: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def next_numbered(parent: Path, pattern: str, number: int = 0) -> Path:
    """Create and return the first folder of a numbered series that follows all existing ones."""
    prefix = pattern.partition("{")[0]
    with files.writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        taken = [entry.name.removeprefix(prefix) for entry in parent.glob(f"{prefix}*")]
        number = max([number, *(int(name) + 1 for name in taken if name.isdecimal())])
        while True:
            try:
                (parent / pattern.format(number)).mkdir()
                return parent / pattern.format(number)
            except FileExistsError:
                number += 1
