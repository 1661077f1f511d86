"""Find the reader for each of `data.sources`."""

import hashlib
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wm.config.schema import DataConfig
from wm.errors import BadInput
from wm.logs.arrays import read_arrays, read_minari, read_npz
from wm.logs.cells import PARQUET
from wm.logs.log import Log, Logged, check_size
from wm.logs.tables import read_table

Reward = Callable[[Any, Any, Any], float]

IN_MEMORY = "<python>"
"""In a config, it stands for a data frame, arrays or a function."""
_TABLES = (".csv", ".tsv", ".csv.gz", *PARQUET)
_WORKBOOKS = (".xlsx", ".xls", ".ods")


def is_path(source: str) -> bool:
    """The others are objects, and the ids of Minari datasets."""
    named = re.fullmatch(r"[\w-][\w/-]*-v\d+", source) and not Path(source).exists()
    return source != IN_MEMORY and not named


def _files(path: Path) -> list[Path]:
    """In a folder, hidden copies and the episodes of runs are no logs."""
    if not path.is_dir():
        if not path.is_file():
            raise BadInput(f"{path} does not exist")
        if path.suffix.lower() in _WORKBOOKS:
            raise BadInput(f"{path} is a workbook; save its sheet as CSV")
        return [path]
    every = (x for x in sorted(path.rglob("*")) if x.is_file() and x.name[0] not in "_~")
    every = (x for x in every if not any(n[0] == "." for n in x.relative_to(path).parts))
    shown = [x for x in every if not x.match("collect/episodes/*.npz")]
    if not (found := [x for x in shown if x.name.lower().endswith((*_TABLES, ".npz"))]):
        raise BadInput(f"{path} is not a run, and holds no CSV, Parquet or .npz file")
    return found + [x for x in shown if x.suffix.lower() in _WORKBOOKS]


def _read(source: Any, settings: DataConfig, rewarded: bool) -> Iterator[Log]:
    if isinstance(source, Mapping):
        yield read_arrays(source, "the arrays", rewarded)
    elif hasattr(source, "iterate_episodes") or (isinstance(source, str) and not is_path(source)):
        yield read_minari(source, source if isinstance(source, str) else "the dataset")
    elif not isinstance(source, str):
        if not hasattr(source, "columns"):
            kinds = "a path, a data frame, a dict of arrays or a Minari dataset"
            raise BadInput(f"data should be {kinds}; got {type(source).__name__}")
        yield read_table(source, "the data frame", settings, rewarded)
    elif found := [*Path(source).glob("data/metadata.json"), *Path(source).glob("main_data.hdf5")]:
        yield read_minari(found[0].parent, source)
    else:
        files = _files(Path(source))
        check_size(source, size=sum(file.stat().st_size for file in files))
        for file in files:
            if file.suffix.lower() == ".npz":
                yield read_npz(file, rewarded)
            elif file.suffix.lower() in _WORKBOOKS:
                yield Log(str(file), [], left_out=[f"{file} is a workbook, and is left out"])
            else:
                yield read_table(file, str(file), settings, rewarded)


def _rewarded(episode: Logged, function: Reward) -> Logged:
    steps = zip(episode.observations, episode.actions, episode.observations[1:], strict=False)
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
    for log in (log for source in sources for log in _read(source, settings, bool(reward))):
        rows += sum(len(episode.rewards) for episode in log.episodes)
        check_size(f"With {log.source}, the data", rows)
        log.episodes = [_rewarded(each, reward) if reward else each for each in log.episodes]
        logs.append(log)
    return logs


def digest_of(logs: list[Log]) -> str:
    """Of what is learned from, so that a file which is only saved otherwise keeps it."""
    digest = hashlib.sha256()

    def update(value: Any) -> None:
        if isinstance(value, Mapping | tuple | list):
            for each in value.values() if isinstance(value, Mapping) else value:
                update(each)
        else:
            digest.update(np.asarray(value).tobytes())

    update([log.episodes for log in logs])
    return digest.hexdigest()
