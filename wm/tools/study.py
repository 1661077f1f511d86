"""A sweep's Optuna study on disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy

from wm import files
from wm.errors import BadInput
from wm.run.folder import Run, locked

STUDY = "study.db"
_MARKER = ".wm-sweep"
_STUDY: Any = {"study_name": "wm", "direction": "maximize"}
_OURS = "select 1 from studies natural join study_user_attributes where study_name = 'wm'"


def _is_a_sweep(folder: Path) -> bool:
    """The first release left no marker. A stranger's database is only read."""
    if (folder / _MARKER).exists():
        return True
    if not (folder / STUDY).is_file():
        return False
    uri = f"{(folder / STUDY).as_uri()}?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        if database.execute(f"{_OURS} and key = 'settings'").fetchone():
            return True
    return any(Run(trial).exists() for trial in folder.glob("trial-*"))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause: Any = error
        while cause.__cause__ and not isinstance(cause, sqlite3.Error):
            cause = cause.__cause__
        if getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise files.damaged(path, cause) from None
        with files.writing(path):
            raise OSError(str(cause)) from None


@contextmanager
def opened(folder: Path) -> Iterator[optuna.Study]:
    """Create the folder if need be, and be its only writer."""
    ours = {".lock", files.temporary_name(folder / _MARKER).name}
    empty = folder.is_dir() and all(path.name in ours for path in folder.iterdir())
    if folder.exists() and not (empty or _is_a_sweep(folder)):
        raise BadInput(f"{folder} exists and is not a sweep; choose another with -o")
    with locked(folder), _explained(folder / STUDY):
        files.write_bytes(folder / _MARKER, b"")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # The URL only names the dialect: SQLAlchemy 2.0 cannot escape a path in one.
        connect = partial(sqlite3.connect, folder / STUDY, check_same_thread=False)
        storage = optuna.storages.RDBStorage(f"sqlite:///{STUDY}", {"creator": connect})
        yield optuna.create_study(storage=storage, load_if_exists=True, **_STUDY)
