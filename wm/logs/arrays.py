"""Episodes from arrays in the D4RL layout, and from Minari datasets."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from wm.errors import BadInput, missing_extra
from wm.logs.log import Log, Logged, check_size
from wm.logs.names import plain

_CONTENTS = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states"),
}
"""The names that libraries use. The first that is there counts."""
_MARKS = {
    "terminals": ("terminals", "terminal", "terminations", "terminated", "is_terminal"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated", "truncateds"),
    "dones": ("dones", "done", "episode_terminals", "is_last"),
    "starts": ("episode_starts", "is_first"),
    "labels": ("episode", "episode_id", "episode_ids", "episode_index"),
}
"""All that are there count."""


def read_npz(path: Path, rewarded: bool) -> Log:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, size=sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            return read_arrays(arrays, str(path), rewarded)
    except (zipfile.BadZipFile, OSError, ValueError, EOFError) as error:
        raise BadInput(f"{path} cannot be read: {error}") from None


def read_hdf5(path: Path, rewarded: bool) -> Log:
    try:
        import h5py
    except ImportError:
        raise missing_extra("logs", "Reading an HDF5 file") from None
    try:
        with h5py.File(path, "r") as arrays:
            return read_arrays(arrays, str(path), rewarded)
    except (OSError, KeyError) as error:
        raise BadInput(f"{path} cannot be read as HDF5: {error}") from None


def _numbers(arrays: Mapping[str, Any], name: str, source: str) -> np.ndarray:
    stored = arrays[name]
    if shape := getattr(stored, "shape", None):  # Before HDF5 unpacks it.
        check_size(source, shape[0], math.prod(shape[1:]))
    try:
        values = np.atleast_1d(stored)
    except ValueError as error:
        raise BadInput(f"{source}: '{name}' is no array: {error}") from None
    if values.dtype.kind not in "biuf":
        raise BadInput(f"{source}: '{name}' holds {values.dtype}, not numbers")
    check_size(source, len(values), values[:1].size)
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise BadInput(f"{source}: {name}{place} is NaN or infinite")
    return values


def _roles(arrays: Mapping[str, Any], source: str, rewarded: bool) -> dict[str, str]:
    """By the name of each array that is used."""
    roles: dict[str, str] = {}
    names = {plain(name): name for name in arrays}
    for role, known in (_CONTENTS | _MARKS).items():
        found = [names[name] for name in known if name in names]
        if not found and role in ("observations", "actions", *["rewards"] * (not rewarded)):
            raise BadInput(f"{source} has no array '{role}'; it has {', '.join(map(str, arrays))}")
        roles |= dict.fromkeys(found if role in _MARKS else found[:1], role)
    return roles


def _ends(marks: list[tuple[str, np.ndarray]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where an episode terminates, and where it ends in any way."""
    flags = {role: np.zeros(count, bool) for role in _MARKS}
    for role, values in marks:
        if role == "labels":
            flags[role][:-1] |= values[1:] != values[:-1]
        elif role == "starts":
            flags[role][:-1] |= values[1:] > 0
        else:
            flags[role] |= values > 0
    over, given = np.any(list(flags.values()), 0), {role for role, _ in marks}
    if "terminals" in given:
        return flags["terminals"], over
    ended = flags["dones"] & ~flags["timeouts"]
    if "timeouts" not in given and ended.any():
        # The longest episodes met a time limit, if there are several, or no others.
        ends = np.flatnonzero(over)
        lengths = np.diff(ends, prepend=-1)
        longest = ends[lengths == lengths.max()]
        ended[longest] &= len(longest) == 1 < len(ends)
    return ended, over


def read_arrays(arrays: Mapping[str, Any], source: str, rewarded: bool) -> Log:
    roles = _roles(arrays, source, rewarded)
    read = {name: _numbers(arrays, name, source) for name in roles}
    given = {role: read[name] for name, role in roles.items()}
    seen = given["observations"]
    for name, role in roles.items():
        values = read[name]
        fits = len(values) == len(seen) and (role == "actions" or values.size == len(seen))
        if not (values.shape == seen.shape if role.endswith("observations") else fits):
            raise BadInput(f"{source}: '{name}' has shape {values.shape}, beside {seen.shape}")
    marks = [(role, read[name].ravel()) for name, role in roles.items() if role in _MARKS]
    ended, broken = _ends(marks, len(seen))
    following = given.get("next_observations")
    if following is not None:
        broken[:-1] |= (following[:-1] != seen[1:]).any(tuple(range(1, seen.ndim)))
    log = Log(source, len(seen), paired=following is not None)
    if unused := ", ".join(f"'{name}'" for name in arrays if name not in roles):
        hint = "" if marks or log.paired else ". Ends of episodes go in 'terminals' or 'timeouts'"
        log.notices.append(f"{source}: {unused:.300} not used{hint}")
    rewards = given.get("rewards", np.zeros(len(seen))).ravel()
    log.add_rows(np.arange(len(seen)), seen, given["actions"], rewards, ended, broken, following)
    return log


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
        log = Log(source, spaces=(seen, acted), paired=True)
        for each in filter(len, dataset.iterate_episodes()):
            steps = (rows(seen, each.observations), rows(acted, each.actions), each.rewards)
            log.episodes.append(Logged(*steps, each.terminations[-1]))
            log.origins.append(log.rows + np.arange(len(each)))
            log.rows += len(each)
    except ImportError:
        raise missing_extra("minari", f"The format of {source}") from None
    except FileNotFoundError:
        raise BadInput(f"{source} is neither a file nor a Minari dataset on this machine") from None
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise BadInput(f"{source} cannot be read as a Minari dataset: {error}") from None
    return log
