"""An encoder with nothing to train: `z` is the observation itself, in units of its spread."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from wm.envs.observations import ObservationCodec
from wm.models.vae import Vae, VaeShape

WIDEST_RANGE = 8.0


def spread_of(values: Tensor, deviation: Tensor, widest: float = WIDEST_RANGE) -> Tensor:
    """`[...]`, for values `[N, ...]`. It is 0 for one that never changes.

    No range is over `widest` of these units. A flag that is rarely set would else be huge.
    """
    return deviation.maximum((values.amax(0) - values.amin(0)) / widest)


@dataclass(frozen=True)
class StandardiserShape(VaeShape):
    kind: ClassVar[str] = "standardiser"
    learns: ClassVar[bool] = False

    angles: tuple[int, ...] = ()
    """Places in the vector. Their cosines and sines follow it in `z`."""
    angle_damping: float = 30.0
    """An angle itself stays in `z`, so that nothing is lost, but so many times fainter."""
    widest_range: float = WIDEST_RANGE

    @property
    def latents(self) -> int:
        return super().latents + 2 * len(self.angles)

    def build(self) -> "Standardiser":
        return Standardiser(self)


def standardiser_shape(codec: ObservationCodec) -> StandardiserShape:
    pixels, vector = math.prod(codec.image_shape or (0,)), codec.vector_size
    sizes = (vector, pixels, vector, (), 0, 0)
    return StandardiserShape(codec.image_shape, *sizes, mask=codec.mask, angles=codec.angles)


class _Part(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, size: tuple[int, ...], pixels: bool, widest: float) -> None:
        super().__init__()
        self.widest = widest
        self.latents, self.pixels = math.prod(size), pixels
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def calibrate(self, values: Tensor, _: float) -> None:
        deviation, centre = torch.std_mean(values.double(), 0, correction=0)
        spread = spread_of(values.double(), deviation, self.widest)
        usual = 255 / 4 if self.pixels else 1
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(spread > 0, spread, centre.abs().clamp(min=usual)))

    def encode(self, values: Tensor) -> Tensor:
        return ((values - self.centre) / self.spread).flatten(1).clamp(-100, 100)

    def scaled(self, values: Tensor) -> Tensor:
        """As they are drawn."""
        return self.encode(values)

    def decode(self, z: Tensor) -> Tensor:
        values = z.view(-1, *self.centre.shape) * self.spread + self.centre
        return values.round().clamp(0, 255).to(torch.uint8) if self.pixels else values


class _PartWithAngles(_Part):
    angles: Tensor

    def __init__(self, shape: StandardiserShape) -> None:
        super().__init__((shape.vector,), False, shape.widest_range)
        angles, self.damping = shape.angles, shape.angle_damping
        self.latents += 2 * len(angles)
        self.register_buffer("angles", torch.tensor(angles))  # Stored, as V is known by its arrays.

    def calibrate(self, values: Tensor, power: float) -> None:
        super().calibrate(values, power)
        self.spread[self.angles] *= self.damping

    def encode(self, values: Tensor) -> Tensor:
        return torch.cat([super().encode(values), on_circles(values[:, self.angles])], 1)

    def scaled(self, values: Tensor) -> Tensor:
        poses = (values[:, self.angles] + math.pi) % math.tau - math.pi
        return super().encode(values).index_copy(1, self.angles, poses)

    def decode(self, z: Tensor) -> Tensor:
        return super().decode(z[:, : len(self.centre)])


def on_circles(angles: Tensor) -> Tensor:
    """`[N, A]` to `[N, 2 A]`, with a spread of 1."""
    return torch.cat([angles.cos(), angles.sin()], 1) * math.sqrt(2)


class Standardiser(Vae):
    shape: StandardiserShape

    def add_parts(self) -> None:
        if self.shape.image:
            self.parts["image"] = self.image_part()
        if self.shape.angles:
            self.parts["vector"] = _PartWithAngles(self.shape)
        elif self.shape.vector:
            self.parts["vector"] = _Part((self.shape.vector,), False, self.shape.widest_range)
        for name, part in self.parts.items():
            self.add_module(name, part)

    def image_part(self) -> nn.Module:
        assert self.shape.image
        return _Part(self.shape.image, True, self.shape.widest_range)

    def encode(self, observations: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        z = torch.cat([part.encode(observations[name]) for name, part in self.parts.items()], 1)
        return self.with_mask(observations, z, torch.zeros_like(z))
