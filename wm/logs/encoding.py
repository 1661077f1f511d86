"""Turn logs into stored episodes, for an environment's interface or for one of their own."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from wm.config import Config
from wm.config.schema import DataConfig
from wm.data.episodes import Episode
from wm.envs import Interface, Menu, Observation
from wm.envs.actions import action_codec
from wm.envs.menu import Actions, menu_of, whole_of
from wm.envs.reading import observation_codec
from wm.errors import BadInput, RunFailed
from wm.logs.log import Log, Logged, Words
from wm.logs.names import places_of
from wm.logs.words import one_hot, words_in

log = logging.getLogger(__name__)

FEWEST_STEPS = 50
_LONGEST, _FEWEST_PIECES, _SHORTEST_PIECE = 1000, 20, 25
_MOST_CHOICES = 12
_MOST_CLIPPED = 0.25
_SLACK = 1e-4
"""The share of its range by which rounding may take an action outside its bounds."""
_SAMPLES = 64


def _episodes(logs: list[Log]) -> list[Logged]:
    """With a number for each word of an observed category."""
    return [
        episode._replace(
            observations=one_hot(episode.observations, each.columns["observations"], each.words)
        )
        if each.words
        else episode
        for each in logs
        for episode in each.episodes
    ]


def _longest_piece(episodes: list[Logged]) -> int:
    """Long episodes are cut up, so that some pieces can be held out."""
    lengths = [len(episode.rewards) for episode in episodes]
    share = max(sum(lengths) // _FEWEST_PIECES, _SHORTEST_PIECE)
    return min(max(lengths), _LONGEST, share if len(lengths) < _FEWEST_PIECES / 2 else _LONGEST)


def stored_counts(logs: list[Log]) -> list[int]:
    """How many of `stored_episodes` each gives."""
    longest = _longest_piece([episode for each in logs for episode in each.episodes])
    return [sum(math.ceil(len(x.rewards) / longest) for x in each.episodes) for each in logs]


def _action_space(actions: np.ndarray, config: Config, words: Words) -> spaces.Space[Any]:
    """Words, or a few neighbouring whole numbers, are a choice. Others keep their logged range."""
    shape, columns = actions.shape[1:] or (1,), actions.reshape(len(actions), -1).astype(float)
    low, high = columns.min(0), columns.max(0)
    wordy = np.isin(config.data.action, list(words)) if words else np.zeros(len(low), bool)
    if bounds := config.data.action_bounds:
        if len(bounds) not in (1, count := int((~wordy).sum())):
            raise BadInput(f"needs one pair, or one for each of {count}", "data.action_bounds")
        low[~wordy], high[~wordy] = np.broadcast_to(bounds, (count, 2)).T
        slack = _SLACK * (high - low)
        outside = ((columns < low - slack) | (columns > high + slack)).mean(0).max()
        if outside > _MOST_CLIPPED:
            seen = f"{outside:.0%} of an action's logged values lie outside them"
            why = "The model would learn from clipped ones, which were never taken"
            raise BadInput(f"{seen}. {why}; widen the bounds", "data.action_bounds")
    elif (low == high).all():
        raise BadInput("the action never changes in the logs, so they cannot show what it does")
    choice = wordy | ~(columns % 1).any(0) & (high - low < _MOST_CHOICES) & (not bounds)
    if not choice.any():
        return spaces.Box(low.reshape(shape), high.reshape(shape), dtype=np.float64)
    own = [
        spaces.Discrete(int(b - a) + 1, start=int(a)) if whole else spaces.Box(a, b, (), np.float64)
        for a, b, whole in zip(low, high, choice, strict=True)
    ]
    if len(own) > 1 and choice.all():
        return spaces.MultiDiscrete(high - low + 1, start=low.astype(int))
    return spaces.Tuple(own) if len(own) > 1 else own[0]


def interface_of(logs: list[Log], config: Config) -> Interface:
    """Where there is no environment to ask."""
    episodes, settings, words = _episodes(logs), config.env, words_in(logs)
    if (steps := sum(len(episode.rewards) for episode in episodes)) < FEWEST_STEPS:
        why = "A step is a row with the next one of its episode"
        raise BadInput(f"the logs hold {steps} steps, and {FEWEST_STEPS} are the least. {why}")
    if declared := logs[0].spaces:
        seen, acted = declared
    else:
        first = episodes[0].observations
        seen = spaces.Box(-np.inf, np.inf, first.shape[1:], np.float64)
        seen = spaces.Box(0, 255, seen.shape, np.uint8) if first.dtype == np.uint8 else seen
        if len({(np.shape(e.observations)[1:], np.shape(e.actions)[1:]) for e in episodes}) > 1:
            raise BadInput("the logs' observations or actions differ in shape", "data.sources")
        actions = np.concatenate([episode.actions for episode in episodes])
        acted = _action_space(actions, config, words)
    rng = np.random.default_rng(0)
    picked = (episodes[n].observations for n in rng.integers(len(episodes), size=_SAMPLES))
    codec = observation_codec(seen, [rows[rng.integers(len(rows))] for rows in picked], settings)
    whole = action_codec(acted)
    action = menu_of(whole, settings.actions) if settings.actions else whole
    interface = Interface(settings.id, codec, action, 1, _longest_piece(episodes), False)
    if words:
        names = tuple(config.data.observation)
        interface = replace(interface, observation_columns=names, words=tuple(words.items()))
    return with_columns(interface, config.data)


def with_columns(interface: Interface, settings: DataConfig) -> Interface:
    """With the table's names for the numbers of observations and actions, unless they have some."""
    parts, whole = interface.observation.parts, whole_of(interface.action)
    if not parts[0].path and len(settings.observation) == parts[0].numbers:
        interface = replace(interface, observation_columns=tuple(settings.observation))
    if not getattr(whole, "names", None) and len(settings.action) == whole.size:
        interface = replace(interface, action_columns=tuple(settings.action))
    return interface


def with_angles(interface: Interface, settings: DataConfig) -> Interface:
    """Arrays have no columns, so their angles are named by their places, counted from 0."""
    codec, words = interface.observation, dict(interface.words)
    # Where each logged number begins in the vector. None for a category or a pixel.
    places: list[int | None] = []
    for part in codec.parts:
        places += codec.places[part.name] if part.kind == "vector" else [None] * part.numbers
    names = settings.observation or [str(number) for number in range(len(places))]
    starts = np.cumsum([0, *(len(words.get(name, [name])) for name in names)])
    try:
        columns = places_of(settings.angles, names, "the observation")
    except BadInput as error:
        raise BadInput(str(error), "data.angles") from None
    angles = set(codec.angles)
    for column in columns:
        place = places[starts[column]] if starts[column] < len(places) else None
        if place is None or names[column] in words:
            raise BadInput(f"'{names[column]}' is no number of a vector", "data.angles")
        angles.add(place)
    return replace(interface, observation=replace(codec, angles=tuple(sorted(angles))))


def encode_observations(interface: Interface, rows: Any, source: str) -> Observation:
    codec = interface.observation
    plain = not codec.mask and all(part.kind == "vector" for part in codec.parts)
    try:
        if isinstance(rows, np.ndarray) and rows.dtype != object:
            wanted = sum(part.numbers for part in codec.parts)
            if (width := rows[:1].size) != wanted:
                raise ValueError(f"one has {width} numbers, where {wanted} are wanted")
            if plain and np.isfinite(rows).all():
                return {"vector": rows.reshape(len(rows), -1).astype(np.float32)}
            rows = map(codec.unflattened, rows)
        seen = [interface.encode(row) for row in rows]
    except (BadInput, RunFailed, LookupError, ValueError, TypeError) as error:
        raise BadInput(f"{source}: the observations do not fit: {error}") from None
    return {name: np.stack([each[name] for each in seen]) for name in seen[0]}


def encode_actions(codec: Actions, rows: Any, source: str) -> tuple[np.ndarray, int]:
    """`[T, A]`, and how many numbers were clipped to their bounds."""
    whole = whole_of(codec)
    try:
        numbers = np.array(
            rows if isinstance(rows, np.ndarray) else [*map(whole.flat, rows)], float
        )
        numbers = numbers.reshape(len(numbers), whole.size)
        if not np.isfinite(numbers).all():
            raise ValueError
    except (LookupError, ValueError, TypeError):
        raise BadInput(f"{source}: the actions do not fit {whole}") from None
    (low, high), counted = whole.bounds[:2], whole.bounds[2] > 0
    slack = np.where(counted, 0, _SLACK * (high - low))
    outside = (numbers < low - slack) | (numbers > high + slack)
    if (wrong := (outside | (numbers % 1 > 0)) & counted).any():
        raise BadInput(f"{source}: the action {numbers[wrong][0]:g} is not in {whole}")
    ours, clipped = whole.from_flat(numbers), int(outside.sum())
    if isinstance(codec, Menu):
        ours = np.stack([codec.from_env(row) for row in numbers])
    return ours, clipped


def _check_precision(episodes: list[Logged], interface: Interface) -> None:
    arrays = [e.observations for e in episodes if getattr(e.observations, "itemsize", 0) > 4]
    moved = missed = np.zeros(1)
    for rows in arrays if not interface.observation.size else ():
        rows = rows.reshape(len(rows), -1)
        change, kept = np.diff(rows, axis=0), np.diff(rows.astype(np.float32), axis=0)
        moved, missed = moved + np.square(change).sum(0), missed + np.square(change - kept).sum(0)
    for number in np.flatnonzero((missed > moved / 2) & (moved > 1e-8 * len(arrays))):
        name = interface.observation_names[number]
        raise BadInput(f"'{name}' is too large for float32 to show its changes; subtract its mean")


def _check_words(words: Words, interface: Interface) -> None:
    """An environment knows numbers only, and nothing says which word is which."""
    for name in (name for name in words if words[name] != dict(interface.words).get(name)):
        seen = f"'{name}' holds the words {', '.join(words[name]):.80}"
        advice = "Replace them with its numbers"
        raise BadInput(f"{seen}, which the environment or the other run lacks. {advice}")


def stored_episodes(
    logs: list[Log], interface: Interface, quiet: bool = False
) -> Iterator[Episode]:
    if interface.action_repeat > 1:
        raise BadInput("should be 1 with logs, whose rows are single steps", "env.action_repeat")
    if not (episodes := _episodes(logs)):
        raise BadInput("the logs hold no row that the next one of its episode follows")
    _check_words(words_in(logs), interface)
    longest = _longest_piece(episodes)
    for each in logs:
        clipped, own = 0, _episodes([each])
        for episode in own:
            seen = encode_observations(interface, episode.observations, each.source)
            actions, outside = encode_actions(interface.action, episode.actions, each.source)
            if not np.isfinite(episode.rewards).all():
                raise BadInput(f"{each.source}: a reward is NaN or infinite")
            clipped, count = clipped + outside, len(actions)
            for rows in np.array_split(np.arange(count), math.ceil(count / longest)):
                piece = {name: array[rows[0] : rows[-1] + 2] for name, array in seen.items()}
                ended = bool(episode.terminated and rows[-1] == count - 1)
                yield Episode(piece, actions[rows], episode.rewards[rows].astype(float), ended)
        _check_precision(own, interface)
        if clipped and not quiet:
            log.warning("%s: %d action values are clipped to their bounds", each.source, clipped)
