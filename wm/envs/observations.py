"""Turn an observation into one uint8 image, one float vector, or both."""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import numpy as np
from PIL import Image

from wm.errors import BadInput, RunFailed

Observation = dict[str, np.ndarray]
"""`image`: uint8 `[..., height, width, channels]`; `vector`: float32 `[..., V]`; and the action
`mask`, bool `[..., K]`."""
Place = tuple[str | int, ...]
_LARGEST = np.finfo(np.float32).max
"""Anything larger would be stored as infinity."""


def at(observation: Any, path: Place) -> Any:
    for name in path:
        observation = observation[name]
    return observation


def name_of(path: Place) -> str:
    """As in `env.read`."""
    return "/".join(map(str, path)) or "observation"


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space."""

    path: Place
    kind: Literal["image", "vector", "categories"]
    shape: tuple[int, ...]
    """For categories: how many each entry has."""
    offsets: tuple[int, ...] = ()
    channels_first: bool = False
    black: float = 0.0
    white: float = 255.0
    centres: tuple[float, ...] = ()
    widths: tuple[float, ...] = ()
    """Without usable bounds, each channel has half of its levels within a width of its centre. The
    others grow ever coarser, so that no value is out of range."""

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def image_shape(self) -> tuple[int, ...]:
        sides = (
            self.shape[-2:] if self.channels_first or len(self.shape) == 2 else self.shape[-3:-1]
        )
        return (*sides, self.length // (sides[0] * sides[1]))

    @property
    def length(self) -> int:
        return sum(self.shape) if self.kind == "categories" else int(math.prod(self.shape))

    @property
    def numbers(self) -> int:
        """How many the environment gives."""
        return len(self.shape) if self.kind == "categories" else self.length

    def checked(self, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        value = np.asarray(value)
        if value.shape[: len(batch)] != batch:
            raise BadInput(f"'{self.name}' should have {batch[0]} rows; its shape is {value.shape}")
        shape = value.shape[len(batch) :]
        turned = self.kind == "image" and len(shape) == len(self.shape) and shape != self.shape
        if math.prod(shape) != self.numbers or turned:
            raise BadInput(f"an observation has shape {shape}, not that of {self.shape}")
        if value.dtype.kind not in "biuf":
            try:
                value = value.astype(float)
            except (ValueError, TypeError) as error:
                raise BadInput(f"'{self.name}' cannot be read as numbers: {error}") from None
        if value.dtype.kind == "f" and not (np.abs(value) <= _LARGEST).all():
            raise RunFailed("the environment gave an observation that holds NaN or infinity")
        return value

    def upright(self, value: Any) -> np.ndarray:
        """`[H, W, C]`. A stack's frames become channels."""
        height, width, _ = self.image_shape
        if self.channels_first:
            return np.moveaxis(np.reshape(value, (-1, height, width)), 0, 2)
        frames = np.reshape(
            value, (self.shape[0] if len(self.shape) == 4 else 1, height, width, -1)
        )
        return np.moveaxis(frames, 0, 2).reshape(height, width, -1)

    def levels(self, image: np.ndarray) -> np.ndarray:
        """uint8, from an upright image."""
        if self.widths:
            distance = (image - np.array(self.centres)) / self.widths
            return (127.5 + 127.5 * distance / (1 + np.abs(distance))).round().astype(np.uint8)
        if image.dtype == np.uint8 and (self.black, self.white) == (0, 255):
            return image
        scaled = (image.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        if scaled.min() < -255 or scaled.max() > 2 * 255:
            seen = f"an image holds values from {image.min():g} to {image.max():g}, far outside"
            advice = f"give its space the true bounds, or set env.read.{self.name}=[LOW,HIGH]"
            raise BadInput(f"{seen} {self.black:g} to {self.white:g}; {advice}")
        return scaled.round().clip(0, 255).astype(np.uint8)

    def values(self, levels: np.ndarray) -> np.ndarray:
        """What `levels` stand for."""
        if not self.widths:
            return self.black + levels * ((self.white - self.black) / 255)
        share = levels.clip(0.25, 254.75) / 127.5 - 1
        return np.array(self.centres) + share / (1 - np.abs(share)) * np.array(self.widths)

    def described(self, size: tuple[int, int] | None) -> str:
        if self.kind != "image":
            one_hot = ", one-hot" if self.kind == "categories" else ""
            return f"a vector of {self.length:,}{one_hot}"
        size = size or (self.image_shape[0], self.image_shape[1])
        text = f"an image {' x '.join(map(str, (*size, self.image_shape[2])))}"
        text += f" (from {' x '.join(map(str, self.shape))})" * (size != self.shape[:2])
        if self.widths:
            low, high = (self.values(np.array(level)) for level in (63.75, 191.25))
            return f"{text}, finest from {low.min():.3g} to {high.max():.3g}"
        return f"{text}, from {self.black:g} to {self.white:g}"


@dataclass(frozen=True)
class ObservationCodec:
    """Images are cropped, resized and stacked on their channels; the rest is concatenated."""

    parts: tuple[Part, ...]
    crop: tuple[int, ...] | None
    size: tuple[int, int] | None
    left_out: tuple[str, ...] = ()
    mask: int = 0
    """The flags of the action mask, if one is honoured."""
    angles: tuple[int, ...] = field(default=(), compare=False)
    """The places in the vector that the user has named as angles, in radians. They change nothing
    in a stored episode, so episodes fit whatever is named."""

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        channels = sum(part.image_shape[2] for part in self.parts if part.kind == "image")
        return (*self.size, channels) if self.size else None

    @property
    def vector_size(self) -> int:
        return sum(part.length for part in self.parts if part.kind != "image")

    @property
    def places(self) -> dict[str, range]:
        """Where each part lies in the vector, by its name."""
        places, start = {}, 0
        for part in self.parts:
            if part.kind != "image":
                places[part.name] = range(start, start + part.length)
                start += part.length
        return places

    @property
    def layout(self) -> list[Any]:
        """What the environment must give."""
        return [(part.path, part.shape, part.offsets) for part in self.parts]

    def encode(self, observation: Any, batch: tuple[int, ...] = ()) -> Observation:
        """With a `batch` of one axis, each leaf has that first."""
        images, vectors = [], []
        for part in self.parts:
            value = part.checked(at(observation, part.path), batch)
            if part.kind == "image":
                frames = [self.frame(part, part.upright(x)) for x in (value if batch else [value])]
                images.append(np.stack(frames) if batch else frames[0])
            elif part.kind == "vector":
                vectors.append(value.reshape(*batch, part.numbers))
            else:
                indices = value.reshape(*batch, part.numbers) - part.offsets
                vectors += [np.arange(x) == indices[..., [n]] for n, x in enumerate(part.shape)]
        encoded = {"image": np.concatenate(images, -1)} if images else {}
        if vectors:
            encoded["vector"] = np.concatenate(vectors, -1).astype(np.float32)
        return encoded

    def unflattened(self, numbers: np.ndarray) -> Any:
        """The observation that has these numbers, part after part."""
        root: dict[Any, Any] = {}
        edges = np.cumsum([part.numbers for part in self.parts])[:-1]
        for part, own in zip(self.parts, np.split(np.ravel(numbers), edges), strict=True):
            *outer, name = ("", *part.path)
            reduce(lambda inside, key: inside.setdefault(key, {}), outer, root)[name] = own
        return root[""]

    def cropped(self, image: np.ndarray) -> np.ndarray:
        top, bottom, left, right = self.crop or (None,) * 4
        return image[top:bottom, left:right]

    def frame(self, part: Part, image: np.ndarray) -> np.ndarray:
        """An upright image, as it is stored."""
        assert self.size
        image = part.levels(self.cropped(image))
        if image.shape[:2] == self.size:
            return image
        planes = [image] if image.shape[2] == 3 else list(np.moveaxis(image, 2, 0))
        resized = [Image.fromarray(x).resize(self.size[::-1], Image.Resampling.BOX) for x in planes]
        return np.dstack([np.asarray(plane) for plane in resized])
