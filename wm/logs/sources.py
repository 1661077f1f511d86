"""Find the reader for each of `data.sources`."""

import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wm.config.schema import DataConfig
from wm.errors import BadInput
from wm.logs import screening
from wm.logs.arrays import read_arrays, read_hdf5, read_minari, read_npz
from wm.logs.log import Log, Logged, check_size
from wm.logs.tables import columns_of, read_csv, read_table, read_workbook
from wm.logs.words import spelt, unite_words, words_in

Reward = Callable[[Any, Any, Any], float]

IN_MEMORY = "<python>"
"""In a config, it stands for a data frame, arrays or a function."""
_PARQUET = (".parquet", ".pq")
_HDF5 = (".hdf5", ".h5")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LOGS = (".csv", ".tsv", ".csv.gz", ".npz", *_PARQUET, *_HDF5, *_WORKBOOKS)


def is_path(source: str) -> bool:
    """The others are objects, and the ids of Minari datasets."""
    named = re.fullmatch(r"[\w-][\w/-]*-v\d+", source) and not Path(source).exists()
    return source != IN_MEMORY and not named


def _files(path: Path) -> tuple[list[Path], list[Path]]:
    """The logs, and a folder's other files. Hidden copies and the episodes of runs are neither."""
    if not path.is_dir():
        if not path.is_file():
            raise BadInput(f"{path} does not exist")
        return [path], []
    every = (x for x in sorted(path.rglob("*")) if x.is_file() and x.name[0] != "~")
    every = (x for x in every if not any(n[0] == "." for n in x.relative_to(path).parts))
    shown = [x for x in every if not x.match("collect/episodes/*.npz")]
    if not (found := [x for x in shown if x.name.lower().endswith(_LOGS) and x.name[0] != "_"]):
        kinds = "CSV, Parquet, workbook, .npz or HDF5 file"
        raise BadInput(f"{path} is not a run, and holds no {kinds}")
    # Of a workbook and its export, the workbook is then the copy.
    found.sort(key=lambda file: file.suffix.lower() in _WORKBOOKS)
    return found, sorted({*shown} - {*found})


def _read_files(path: Path, settings: DataConfig, rewarded: bool) -> Iterator[Log]:
    files, others = _files(path)
    check_size(path, size=sum(file.stat().st_size for file in files))
    for file in files:
        if (suffix := file.suffix.lower()) == ".npz":
            yield read_npz(file, rewarded)
        elif suffix in _HDF5:
            yield read_hdf5(file, rewarded)
        elif suffix in _WORKBOOKS:
            yield from read_workbook(file, columns_of(settings, rewarded), alone=file == path)
        elif suffix in _PARQUET:
            yield read_table(file, str(file), columns_of(settings, rewarded))
        else:
            yield read_csv(file, columns_of(settings, rewarded), settings.encoding)
    if others:
        names = ", ".join(str(file.relative_to(path)) for file in others)
        skipped = f"{len(others):,} file(s) are skipped for their names: {names:.300}"
        yield Log(str(path), notices=[f"{path}: {skipped}. To read one, give it its own --data"])


def _read(source: Any, settings: DataConfig, rewarded: bool) -> Iterator[Log]:
    if isinstance(source, Mapping):
        yield read_arrays(source, "the arrays", rewarded)
    elif hasattr(source, "iterate_episodes") or (isinstance(source, str) and not is_path(source)):
        yield read_minari(source, source if isinstance(source, str) else "the dataset")
    elif not isinstance(source, str):
        if not hasattr(source, "columns"):
            kinds = "a path, a data frame, a dict of arrays or a Minari dataset"
            raise BadInput(f"data should be {kinds}; got {type(source).__name__}")
        yield read_table(source, "the data frame", columns_of(settings, rewarded))
    elif found := [*Path(source).glob("data/metadata.json"), *Path(source).glob("main_data.hdf5")]:
        yield read_minari(found[0].parent, source)
    else:
        yield from _read_files(Path(source), settings, rewarded)


def _rewarded(log: Log, episode: Logged, function: Reward) -> Logged:
    seen = spelt(episode.observations, log.columns.get("observations", ()), log.words)
    acted = spelt(episode.actions, log.columns.get("actions", ()), log.words)
    steps = zip(seen, acted, seen[1:], strict=False)
    try:
        rewards = np.array([np.asarray(function(*step), float).item() for step in steps])
        if not np.isfinite(rewards).all():
            raise ValueError("it gave None, NaN or infinity")
    except Exception as error:
        call = "called with (observation, action, next_observation), it failed"
        raise BadInput(f"{call}: {type(error).__name__}: {error}", "data.reward_function") from None
    return episode._replace(rewards=rewards)


def read_logs(sources: Sequence[Any], settings: DataConfig, reward: Reward | None) -> list[Log]:
    if settings.reward and settings.reward_function:
        raise BadInput("replaces data.reward; give one of them", "data.reward_function")
    if settings.reward_function and not reward:
        try:
            reward = pkgutil.resolve_name(settings.reward_function)
        except Exception as error:
            raise BadInput(f"{type(error).__name__}: {error}", "data.reward_function") from None
    logs, rows = [], 0
    for batch, source in enumerate(sources):
        for log in _read(source, settings, bool(reward)):
            rows += log.steps
            check_size(f"With {log.source}, the data", rows)
            log.batch = batch
            logs.append(log)
    screening.drop_copies(logs)
    screening.drop_other_intervals(logs)
    screening.drop_absurd(logs, [*settings.trusted, *["rewards"] * bool(reward)])
    screening.drop_late_resets(logs, settings.angles)
    screening.warn_of_jumps(logs, settings.angles)
    unite_words(logs)
    for log in logs:
        log.episodes = [_rewarded(log, each, reward) if reward else each for each in log.episodes]
    return logs


def digest_of(logs: list[Log]) -> str:
    """Of what is learned from, so that a file which is only saved otherwise keeps it."""
    return screening.digest_of([[log.episodes for log in logs], words_in(logs)])
