"""Turn any supported observation into one uint8 image, one float vector, or both."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from PIL import Image

from wm.errors import BadInput, RunFailed

Observation = dict[str, np.ndarray]
"""`image`: uint8 `[..., height, width, channels]`; `vector`: float32 `[..., V]`."""

_LONGEST_SIDE = 64
_SHORTEST_IMAGE_SIDE = 8
_LONGEST_VECTOR = 8192


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space."""

    path: tuple[str | int, ...]
    kind: Literal["image", "vector", "categories"]
    shape: tuple[int, ...]
    """For categories: how many each entry has."""
    offsets: tuple[int, ...] = ()
    channels_first: bool = False
    black: float = 0.0
    white: float = 255.0

    @property
    def image_shape(self) -> tuple[int, ...]:
        if len(self.shape) == 2:
            return (*self.shape, 1)
        return (*self.shape[1:], self.shape[0]) if self.channels_first else self.shape

    @property
    def length(self) -> int:
        return sum(self.shape) if self.kind == "categories" else int(np.prod(self.shape))


@dataclass(frozen=True)
class ObservationCodec:
    """Images are cropped, resized and stacked on their channels; the rest is concatenated."""

    parts: tuple[Part, ...]
    crop: tuple[int, ...] | None
    size: tuple[int, int] | None

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        channels = sum(part.image_shape[2] for part in self.parts if part.kind == "image")
        return (*self.size, channels) if self.size else None

    @property
    def vector_size(self) -> int:
        return sum(part.length for part in self.parts if part.kind != "image")

    def encode(self, observation: Any) -> Observation:
        images, vectors = [], []
        for part in self.parts:
            value = observation
            for name in part.path:
                value = value[name]
            value = np.asarray(value)
            expected = len(part.shape) if part.kind == "categories" else part.length
            if value.size != expected:
                raise BadInput(f"an observation has shape {value.shape}, not that of {part.shape}")
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise RunFailed("the environment gave an observation that holds NaN or infinity")
            if part.kind == "image":
                images.append(self._image(part, value.reshape(part.shape)))
            elif part.kind == "vector":
                vectors.append(value.ravel())
            else:
                for index, count in zip(value.ravel() - part.offsets, part.shape, strict=True):
                    vectors.append(np.arange(count) == index)
        encoded = {"image": np.concatenate(images, axis=2)} if images else {}
        if vectors:
            encoded["vector"] = np.concatenate(vectors).astype(np.float32)
        return encoded

    def _image(self, part: Part, image: np.ndarray) -> np.ndarray:
        assert self.size
        image = np.moveaxis(image, 0, 2) if part.channels_first else np.atleast_3d(image)
        if self.crop:
            top, bottom, left, right = self.crop
            image = image[top:bottom, left:right]
        if image.dtype != np.uint8 or (part.black, part.white) != (0, 255):
            scaled = (image.astype(np.float32) - part.black) * (255 / (part.white - part.black))
            if scaled.min() < -255 or scaled.max() > 2 * 255:
                seen = f"an image holds values from {image.min():g} to {image.max():g}, far outside"
                bounds = f"{part.black:g} to {part.white:g}"
                raise BadInput(f"{seen} {bounds}; give its space the true bounds")
            image = scaled.round().clip(0, 255).astype(np.uint8)
        if image.shape[:2] == self.size:
            return image
        planes = [image] if image.shape[2] == 3 else list(np.moveaxis(image, 2, 0))
        resized = [Image.fromarray(x).resize(self.size[::-1], Image.Resampling.BOX) for x in planes]
        return np.dstack([np.asarray(plane) for plane in resized])


def observation_codec(
    space: spaces.Space[Any], sample: Any, key: Any = None, crop: Any = None, resize: Any = None
) -> ObservationCodec:
    """`sample` is one real observation: it tells the range of float images that declare none."""
    if key is None:
        parts = tuple(_parts(space, sample, ()))
    elif isinstance(space, spaces.Dict) and key in space.spaces:
        parts = tuple(_parts(space[key], sample[key], (key,)))
    else:
        has = f"has {', '.join(space)}" if isinstance(space, spaces.Dict) else "is not a Dict"
        raise BadInput(f"no entry '{key}': the observation {has}", "env.observation_key")
    sizes = [part.image_shape[:2] for part in parts if part.kind == "image"]
    if not sizes and (crop or resize):
        raise BadInput("the observation holds no image", "env.crop" if crop else "env.resize")
    size = None
    if sizes:
        height, width = sizes[0]
        if crop:
            for shape in sizes:
                if crop[1] > shape[0] or crop[3] > shape[1]:
                    message = f"reaches outside the image of {shape[0]} x {shape[1]} pixels"
                    raise BadInput(message, "env.crop")
            height, width = crop[1] - crop[0], crop[3] - crop[2]
        shrink = min(1, _LONGEST_SIDE / max(height, width))
        height, width = resize or [max(1, round(side * shrink)) for side in (height, width)]
        size = (height, width)
    codec = ObservationCodec(parts, tuple(crop) if crop else None, size)
    if not (size or codec.vector_size) or codec.vector_size > _LONGEST_VECTOR:
        seen = f"the observation is a vector of {codec.vector_size:,} numbers"
        advice = f"1 to {_LONGEST_VECTOR:,} are supported. Try env.observation_key or env.render"
        raise BadInput(f"{seen}; {advice}", "env.id")
    return codec


def _parts(space: spaces.Space[Any], sample: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for name, inner in space.items():
            yield from _parts(inner, sample[name], (*path, name))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space):
            yield from _parts(inner, sample[index], (*path, index))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        offsets = tuple(np.ravel(space.start).tolist())
        yield Part(path, "categories", tuple(np.ravel(counts).tolist()), offsets)
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path, "vector", space.shape)
    elif isinstance(space, spaces.Box):
        yield _box_part(space, np.asarray(sample), path)
    else:
        where = f" at {'.'.join(map(str, path))}" if path else ""
        raise BadInput(
            f"the observation space {type(space).__name__}{where} is not supported; use Box, "
            "Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those. "
            "env.observation_key or env.render may get round it",
            "env.id",
        )


def _box_part(space: spaces.Box, sample: np.ndarray, path: tuple[str | int, ...]) -> Part:
    shape = tuple(map(int, space.shape))
    first = len(shape) == 3 and shape[0] < shape[2]
    sides = shape[1:] if first else shape[:2]
    if len(shape) not in (2, 3) or min(sides) < _SHORTEST_IMAGE_SIDE:
        return Part(path, "vector", shape)
    black, white = float(space.low.min()), float(space.high.max())
    if not 0 < white - black < 2**16:
        # Without bounds, floats may as well be stacked vectors, which 256 levels would ruin.
        pictorial = len(shape) == 3 and shape[0 if first else 2] <= 4
        if sample.dtype.kind == "f" and not pictorial and sample.size <= _LONGEST_VECTOR:
            return Part(path, "vector", shape)
        largest = float(np.abs(sample).max())
        white = 1.0 if largest <= 1 and sample.dtype.kind == "f" else max(255.0, largest)
        black = 0.0
        if sample.min() < 0:
            white = 1.0 if largest <= 1 else 2 * largest
            black = -white
    return Part(path, "image", shape, channels_first=first, black=black, white=white)
