"""Decide how each entry of an observation is read, from its space and from first observations.

A vector loses nothing, and a picture has 256 levels. So an array is a picture only if it looks like
one, or is both wide and too long for a vector.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from wm.config import EnvConfig
from wm.envs.angles import named_angles
from wm.envs.masks import MASK
from wm.envs.observations import ObservationCodec, Part, Place, at, name_of
from wm.errors import BadInput

_LONGEST_SIDE = 64
_SHORTEST_SIDE, _SHORTEST_FLOAT_SIDE = 8, 16
_LONGEST_VECTOR = 8192
_MOST_CHANNELS = 4
_LARGEST_SYMBOL = 15
_FEWEST_LEVELS = 8
_USUAL_BOUNDS = [(0, 1), (-1, 1), (0, 255), (-0.5, 0.5)]


def _leaves(space: spaces.Space[Any], path: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(inner, (*path, name))
    else:
        yield path, space


def wants_samples(space: spaces.Space[Any], first: Any) -> bool:
    """Whether more than one observation could change the reading. Resets may be slow."""
    arrays = (np.asarray(at(first, path)) for path, _ in _leaves(space))
    return any(x.ndim > 1 and (x.dtype != np.uint8 or x.max() <= _LARGEST_SYMBOL) for x in arrays)


def observation_codec(
    space: spaces.Space[Any], samples: Sequence[Any], settings: EnvConfig
) -> ObservationCodec:
    leaves, key = dict(_leaves(space)), settings.observation_key
    if key is not None:
        if not (isinstance(space, spaces.Dict) and key in space.spaces):
            has = f"has {', '.join(space)}" if isinstance(space, spaces.Dict) else "is not a Dict"
            raise BadInput(f"no entry '{key}': the observation {has}", "env.observation_key")
        leaves = dict(_leaves(space[key], (key,)))
    names = list(map(name_of, leaves))
    angles = named_angles({name_of(path): leaf for path, leaf in leaves.items()}, settings.read)
    for name in set(settings.read) - {*names, MASK}:
        if settings.read[name] != "angle":
            raise BadInput(f"no entry '{name}': there is only {', '.join(names)}", "env.read")
    parts, left_out = [], []
    for path, leaf in leaves.items():
        values, wish = [at(sample, path) for sample in samples], settings.read.get(name_of(path))
        if name_of(path) in angles:
            wish = "vector"
        if wish == "ignore" or (len(leaves) > 1 and isinstance(values[0], str)):
            left_out.append(name_of(path))
        elif isinstance(leaf, spaces.Box | spaces.MultiBinary):
            framed = bool(settings.crop or settings.resize)
            parts.append(_array_part(leaf, values, path, wish, framed))
        else:
            parts.append(_other_part(leaf, path, wish))
    crop = tuple(settings.crop) if settings.crop else None
    codec = ObservationCodec(tuple(parts), crop, _size(parts, settings), tuple(left_out))
    if not (codec.size or codec.vector_size) or codec.vector_size > _LONGEST_VECTOR:
        seen = f"the observation is a vector of {codec.vector_size:,} numbers"
        advice = "Try env.read, env.observation_key or env.render"
        raise BadInput(f"{seen}; 1 to {_LONGEST_VECTOR:,} are supported. {advice}", "env.id")
    places = [codec.places[name][number] for name in angles for number in angles[name]]
    return replace(codec, angles=tuple(sorted(places)))


def _size(parts: list[Part], settings: EnvConfig) -> tuple[int, int] | None:
    sizes = [part.image_shape[:2] for part in parts if part.kind == "image"]
    crop, resize = settings.crop, settings.resize
    if not sizes:
        if crop or resize:
            raise BadInput("the observation holds no image", "env.crop" if crop else "env.resize")
        return None
    height, width = sizes[0]
    if crop:
        for shape in sizes:
            if crop[1] > shape[0] or crop[3] > shape[1]:
                message = f"reaches outside the image of {shape[0]} x {shape[1]} pixels"
                raise BadInput(message, "env.crop")
        height, width = crop[1] - crop[0], crop[3] - crop[2]
    shrink = min(1, _LONGEST_SIDE / max(height, width))
    height, width = resize or [max(1, round(side * shrink)) for side in (height, width)]
    return height, width


def _other_part(space: spaces.Space[Any], path: Place, wish: Any) -> Part:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        where = f" at {name_of(path)}" if path else ""
        raise BadInput(
            f"the observation space {type(space).__name__}{where} is not supported; use Box, "
            "Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those. "
            "env.read, env.observation_key or env.render may get round it",
            "env.id",
        )
    if wish == "vector":
        return Part(path, "vector", space.shape or ())
    if wish:
        raise BadInput(f"'{name_of(path)}' holds categories, and is no image", "env.read")
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    offsets = tuple(np.ravel(space.start).tolist())
    return Part(path, "categories", tuple(np.ravel(counts).tolist()), offsets)


def _array_part(space: Any, values: list[Any], path: Place, wish: Any, framed: bool) -> Part:
    """`framed`: the user crops or resizes, and so takes some array for a picture."""
    shape = tuple(map(int, space.shape))
    vector, first = Part(path, "vector", shape), len(shape) > 2 and shape[-3] < shape[-1]
    if wish not in (None, "vector") and len(shape) not in (2, 3, 4):
        raise BadInput(f"'{name_of(path)}' has the shape {shape}, and is no image", "env.read")
    binary = isinstance(space, spaces.MultiBinary)
    if wish == "vector" or len(shape) not in (2, 3, 4) or (binary and not wish):
        return vector
    image = Part(path, "image", shape, channels_first=first)
    if isinstance(wish, list):
        return replace(image, black=wish[0], white=wish[1])
    if not wish and min(image.image_shape[:2]) < _SHORTEST_SIDE:
        return vector
    for value in values:
        vector.checked(value)
    pixels = np.stack([image.upright(value) for value in values]).astype(float)
    space = spaces.Box(0, 1, shape, np.uint8) if binary else space
    bounds = image.upright(space.low).astype(float), image.upright(space.high).astype(float)
    if not (wish or framed or _is_a_picture(image, pixels, *bounds, space.dtype.kind == "f")):
        return vector
    black, white = float(bounds[0].min()), float(bounds[1].max())
    spans = np.ptp(pixels, axis=(0, 1, 2))
    # In a colour picture, a channel that hardly varies holds noise. Elsewhere it has its own unit.
    judged = (
        spans.max(keepdims=True) if len(spans) == 3 and (black, white) in _USUAL_BOUNDS else spans
    )
    faint = ((judged > 0) & (judged < _FEWEST_LEVELS / 255 * (white - black))).any()
    whole = space.dtype.kind != "f" and white - black <= 255
    if whole or (0 < white - black < 2**16 and not faint and _trusted(*bounds, spans)):
        return replace(image, black=black, white=white) if white > black else vector
    centres = pixels.min((0, 1, 2)) + spans / 2
    widths = np.where(spans > 0, spans, spans.max() or np.abs(centres).clip(min=1)) / 2
    return replace(image, centres=tuple(centres.tolist()), widths=tuple(widths.tolist()))


def _trusted(low: np.ndarray, high: np.ndarray, spans: np.ndarray) -> bool:
    """Whether one pair of bounds holds for all channels, and the data or custom vouch for it."""
    same = np.ptp(low) == np.ptp(high) == 0
    return bool(same and (spans.all() or (low.min(), high.max()) in _USUAL_BOUNDS))


def _is_a_picture(
    image: Part, pixels: np.ndarray, low: np.ndarray, high: np.ndarray, floats: bool
) -> bool:
    """`pixels` are `[N, H, W, C]`, and the bounds `[H, W, C]`."""
    if (low != low[:1, :1]).any() or (high != high[:1, :1]).any():
        return False  # Rows or columns with bounds of their own are features.
    reach, side, fits = (
        high.max() - low.min(),
        min(pixels.shape[1:3]),
        image.length <= _LONGEST_VECTOR,
    )
    if not floats and reach <= 255:
        symbols = high.max() > _LARGEST_SYMBOL and pixels.min() < pixels.max() <= _LARGEST_SYMBOL
        return not (symbols and fits)
    depth = image.shape[-3 if image.channels_first else -1] if len(image.shape) > 2 else np.inf
    if depth <= _MOST_CHANNELS and (low.min(), high.max()) in _USUAL_BOUNDS:
        return True
    if side < _SHORTEST_FLOAT_SIDE or not fits:
        return side >= 2 * _SHORTEST_FLOAT_SIDE
    faint = 0 < np.ptp(pixels, axis=0).max() < _FEWEST_LEVELS / 255 * reach
    if depth > _MOST_CHANNELS and (faint or reach >= 2**16):
        return False
    edges = np.max([np.abs(np.diff(pixels, axis=axis)).mean((0, 1, 2)) for axis in (1, 2)], 0)
    return bool((edges <= np.abs(pixels - pixels.mean((0, 1, 2))).mean((0, 1, 2)) / 2).all())
