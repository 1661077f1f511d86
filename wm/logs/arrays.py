"""Episodes from arrays in the D4RL layout, and from Minari datasets."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from wm.errors import BadInput, missing_extra
from wm.logs.log import Log, Logged, check_size, episodes_of_rows

_OPTIONAL = ("rewards", "terminals", "timeouts", "next_observations")


def read_npz(path: Path, rewarded: bool) -> Log:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, size=sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            return read_arrays(arrays, str(path), rewarded)
    except (zipfile.BadZipFile, OSError, ValueError, EOFError) as error:
        raise BadInput(f"{path} cannot be read: {error}") from None


def _numbers(arrays: Mapping[str, Any], name: str, source: str) -> np.ndarray:
    if name not in arrays:
        raise BadInput(f"{source} has no array '{name}'; it has {', '.join(map(str, arrays))}")
    try:
        values = np.atleast_1d(arrays[name])
    except ValueError as error:
        raise BadInput(f"{source}: '{name}' is no array: {error}") from None
    if values.dtype.kind not in "biuf":
        raise BadInput(f"{source}: '{name}' holds {values.dtype}, not numbers")
    check_size(source, len(values), values[:1].size)
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise BadInput(f"{source}: {name}{place} is NaN or infinite")
    return values


def read_arrays(arrays: Mapping[str, Any], source: str, rewarded: bool) -> Log:
    names = ["observations", "actions", *["rewards"] * (not rewarded)]
    names += [name for name in _OPTIONAL if name in arrays]
    given = {name: _numbers(arrays, name, source) for name in names}
    seen = given["observations"]
    for name, values in given.items():
        flat = name in _OPTIONAL[:3] and values.size != len(seen)
        if (
            len(values) != len(seen)
            or flat
            or (name == _OPTIONAL[3] and values.shape != seen.shape)
        ):
            raise BadInput(f"{source}: '{name}' has shape {values.shape}, beside {seen.shape}")
    rewards, ended, cut = (given.get(name, np.zeros(len(seen))).ravel() for name in _OPTIONAL[:3])
    following, broken = given.get("next_observations"), cut > 0
    if following is not None and len(seen):
        broken[:-1] |= (following[:-1] != seen[1:]).any(tuple(range(1, seen.ndim)))
    rows = (seen, given["actions"], rewards, ended > 0, broken, following)
    return Log(source, list(episodes_of_rows(*rows)) if len(seen) else [])


def read_minari(dataset: Any, source: str) -> Log:
    """A dataset, its folder, or the id of one on this machine. Nothing is downloaded."""
    try:
        import minari
    except ImportError:
        raise missing_extra("minari", f"{source} is no file, and a Minari dataset") from None

    def rows(space: spaces.Space[Any], values: Any) -> Any:
        nested = isinstance(space, spaces.Dict | spaces.Tuple)
        return list(iterate(batch_space(space), values)) if nested else np.asarray(values)

    try:
        if isinstance(dataset, Path | str):
            load = minari.MinariDataset if isinstance(dataset, Path) else minari.load_dataset
            dataset = load(dataset)
        seen, acted = dataset.observation_space, dataset.action_space
        check_size(source, dataset.total_steps, int(np.prod(seen.shape or ())))
        episodes = [
            Logged(
                rows(seen, e.observations), rows(acted, e.actions), e.rewards, e.terminations[-1]
            )
            for e in dataset.iterate_episodes()
            if len(e)
        ]
    except FileNotFoundError:
        raise BadInput(f"{source} is neither a file nor a Minari dataset on this machine") from None
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise BadInput(f"{source} cannot be read as a Minari dataset: {error}") from None
    return Log(source, episodes, (seen, acted))
