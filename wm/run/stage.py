"""One stage's folder: what it was made from, how far it got, and its checkpoints."""

import logging
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from wm import files
from wm.errors import DamagedFile
from wm.files import Arrays

log = logging.getLogger(__name__)

RECORD = "stage.json"
_CHECKPOINTS = ("last.safetensors", "previous.safetensors")


@dataclass(frozen=True)
class Record:
    settings: dict[str, Any]
    upstream: str
    """The digest of the stage before."""
    done: bool = False
    progress: int = 0
    seconds: float = 0.0
    outputs: dict[str, str] = field(default_factory=dict)
    """Each output file's SHA-256."""
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return files.digest([self.upstream, self.outputs])


_RECORD = TypeAdapter(Record)


class StageFolder:
    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path, name or path.name
        self._clock = time.monotonic()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def part(self, name: str, upstream: str) -> "StageFolder":
        """Begin or resume later work of this stage. What built on another `upstream` is dropped."""
        part = StageFolder(self / name, f"{self.name}/{name}")
        try:
            record = part.read()
        except DamagedFile as error:
            log.warning("%s; making it again", error)
            record = None
        if not record or record.upstream != upstream:
            shutil.rmtree(part.path, ignore_errors=True)
        part.begin({}, upstream)
        return part

    def read(self) -> Record | None:
        """The record, or None when the stage has not begun."""
        if not (self / RECORD).exists():
            return None
        try:
            return _RECORD.validate_python(files.read_json(self / RECORD))
        except ValidationError:
            raise files.damaged(self / RECORD, "it is not a stage's record") from None

    def finished(self) -> Record | None:
        record = self.read()
        return record if record and record.done else None

    def write(self, record: Record) -> None:
        files.write_json(self / RECORD, asdict(record))

    def begin(self, settings: dict[str, Any], upstream: str) -> None:
        record = self.read() or Record(settings, upstream)
        self.write(replace(record, settings=settings, done=False))
        self._clock = time.monotonic()

    def _update(self, **changes: Any) -> None:
        record, now = self.read(), time.monotonic()
        assert record, "the stage has begun"
        self.write(replace(record, seconds=record.seconds + now - self._clock, **changes))
        self._clock = now

    def finish(self, outputs: Iterable[str], summary: dict[str, Any]) -> None:
        digests = {name: files.file_digest(self / name) for name in outputs}
        self._update(done=True, outputs=digests, summary=summary)

    def damaged_outputs(self, record: Record) -> list[Path]:
        outputs = record.outputs.items()
        return [self / name for name, sha in outputs if files.file_digest(self / name) != sha]

    def verified(self) -> Record | None:
        """As `finished`, but damaged outputs are named and the stage is reopened."""
        record = self.finished()
        if record and (damaged := self.damaged_outputs(record)):
            for path in damaged[:5]:
                log.warning("%s; making it again", files.damaged(path, "it has changed"))
            self.write(replace(record, done=False))
            return None
        return record

    def due(self, seconds: float) -> bool:
        """Has that much work gone unsaved?"""
        return time.monotonic() - self._clock >= seconds

    def note_progress(self, progress: int) -> None:
        self._update(progress=progress)

    def save(self, progress: int, arrays: Arrays, facts: Any) -> None:
        """Write a checkpoint. The one before stays, in case this one gets damaged."""
        last, previous = (self / name for name in _CHECKPOINTS)
        self.note_progress(progress)
        if last.exists():
            with files.writing(previous):
                files.rename(last, previous)
        files.write_arrays(last, arrays, facts)

    def restore(self) -> tuple[Arrays, Any] | None:
        """The newest checkpoint that is whole."""
        for path in (self / name for name in _CHECKPOINTS):
            if path.exists():
                try:
                    return files.read_arrays(path)
                except DamagedFile as error:
                    log.warning("%s; going on from what was saved before it", error)
                    with files.writing(path):
                        files.rename(path, path.with_suffix(".damaged"))
        return None

    def drop_checkpoints(self) -> None:
        for name in _CHECKPOINTS:
            (self / name).unlink(missing_ok=True)

    def copy_from(self, donor: "StageFolder") -> None:
        """Episodes are large and never rewritten in place, so they are linked where possible."""

        def link_or_copy(source: str, target: str) -> None:
            if source.endswith(".npz"):
                with suppress(OSError):
                    return os.link(source, target)
            shutil.copyfile(source, target)

        temporary = files.temporary_name(self.path)
        with files.writing(self.path):
            shutil.rmtree(temporary, ignore_errors=True)
            shutil.copytree(donor.path, temporary, copy_function=link_or_copy)
            files.rename(temporary, self.path)
