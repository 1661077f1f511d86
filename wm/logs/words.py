"""Categories in words. Logs hold a word's place in the alphabet; models see a number for each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from wm.envs import Interface
from wm.errors import BadInput
from wm.logs.log import Log, Words
from wm.logs.names import places_of, plain


def unite_words(logs: list[Log]) -> None:
    """Give all logs the same words: those that their steps use, in the order of the alphabet."""
    logs = [log for log in logs if log.episodes]
    for name in dict.fromkeys(name for log in logs for name in log.words):
        for log in (log for log in logs if name not in log.words):
            raise BadInput(f"'{name}' holds words in other sources, but not in {log.source}")
        role = "actions" if name in logs[0].columns["actions"] else "observations"
        column = logs[0].columns[role].index(name)
        spellings: dict[str, str] = {}
        for log in logs:
            used = np.unique(np.concatenate([getattr(x, role)[:, column] for x in log.episodes]))
            for word in (log.words[name][int(place)] for place in used):
                spellings.setdefault(plain(word), word)
        places = {key: place for place, key in enumerate(sorted(spellings))}
        for log in logs:
            new = np.array([places.get(plain(word), -1) for word in log.words[name]])
            log.change(role, partial(_renumbered, column, new))
            log.words[name] = tuple(spellings[key] for key in places)


def _renumbered(column: int, new: np.ndarray, rows: np.ndarray) -> np.ndarray:
    rows = rows.copy()
    rows[:, column] = new[rows[:, column].astype(int)]
    return rows


def words_in(logs: list[Log]) -> Words:
    return next((log.words for log in logs if log.episodes), {})


def one_hot(rows: np.ndarray, names: Sequence[str], words: Words) -> np.ndarray:
    """`[..., names]`, with a number for each word in place of a column of categories."""
    if not set(names) & set(words):
        return rows
    columns = [rows[..., number, None] for number in range(len(names))]
    pairs = zip(names, columns, strict=True)
    wide = [own == np.arange(len(words[name])) if name in words else own for name, own in pairs]
    return np.concatenate(wide, -1)


def spelt(rows: np.ndarray, names: Sequence[str], words: Words) -> np.ndarray:
    """`[..., names]`, with the words in place of their numbers."""
    if not set(names) & set(words):
        return rows
    shown = rows.astype(object)
    for number, name in enumerate(names):
        if name in words:
            shown[..., number] = np.array(words[name], object)[rows[..., number].astype(int)]
    return shown


def _numbers(values: Any, name: str, words: Words, source: str) -> np.ndarray:
    if name not in words:
        return np.asarray(values, float)
    places = {plain(word): place for place, word in enumerate(words[name])}
    cells = np.asarray(values, object)
    for cell in (cell for cell in cells.flat if plain(str(cell)) not in places):
        known = ", ".join(words[name])
        raise BadInput(f"{source}: '{name}' should be one of {known}; got {cell!r:.40}")
    return np.reshape([float(places[plain(str(cell))]) for cell in cells.flat], cells.shape)


def in_order(names: Sequence[str], values: Any, source: str, words: Words) -> Any:
    """A data frame's columns, a mapping's entries, or rows with words, as numbers `[..., names]`.

    Anything else stays.
    """
    if names and hasattr(values, "keys"):
        keys = list(values.keys())
        own = [values[keys[n]] for n in places_of(names, keys, source)]
    elif set(names) & set(words):
        cells = np.asarray(values, object)
        if len(names) == 1 and cells.shape[-1:] != (1,):
            cells = cells[..., None]
        if cells.shape[-1:] != (len(names),):
            raise BadInput(f"{source} should have a value for each of {', '.join(names)}")
        own = list(np.moveaxis(cells, -1, 0))
    else:
        return values
    try:
        pairs = zip(own, names, strict=True)
        return np.stack([_numbers(column, name, words, source) for column, name in pairs], -1)
    except (ValueError, TypeError) as error:
        raise BadInput(f"{source} cannot be read as numbers: {error}") from None


def observed(interface: Interface, values: Any, source: str) -> Any:
    """Observations in the columns of the table that was learned from, as the models take them."""
    if not (names := interface.observation_columns):
        return values
    words = dict(interface.words)
    return one_hot(in_order(names, values, source, words), names, words)


def acted(interface: Interface, action: np.ndarray) -> Any:
    """Our form of an action as the user's: with words, where the table had some."""
    names, words = interface.action_columns, dict(interface.words)
    own = interface.action.to_env(action)
    if not set(names) & set(words):
        return own
    pairs = zip(names, own if len(names) > 1 else [own], strict=True)
    shown = tuple(words[name][value] if name in words else value for name, value in pairs)
    return shown if len(shown) > 1 else shown[0]
