"""V: a convolutional VAE for an observation's image, beside an MLP VAE for its vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from wm.compute.devices import full_precision
from wm.compute.products import Dense
from wm.envs.observations import ObservationCodec
from wm.errors import BadInput
from wm.models.dynamics import Batch

# These two set how much detail is worth one nat of KL.
_PIXEL_SCALE = 4.0
_VECTOR_NOISE = 0.02
_MASK_NOISE = 0.1

_DEFAULT_LATENTS = 32
COLOURS = 4096
_HEAVIEST_PIXEL = 30.0


@dataclass(frozen=True)
class VaeShape:
    kind: ClassVar[str] = "vae"
    """What a stored file calls it."""
    learns: ClassVar[bool] = True
    """Otherwise `z` holds the observation's own numbers, in other units."""

    image: tuple[int, int, int] | None
    vector: int
    image_latents: int
    vector_latents: int
    channels: tuple[int, ...]
    patch: int
    hidden: int
    mask: int = field(default=0, kw_only=True)
    """The flags of an action mask. They join `z` as -1 and 1, so that M learns to dream them."""

    @property
    def latents(self) -> int:
        return self.image_latents + self.vector_latents + self.mask

    @property
    def calibration_frames(self) -> int:
        """How many observations `Vae.calibrate` should see."""
        return max(16, 2**21 // (self.image[0] * self.image[1] if self.image else 256))

    def build(self) -> "Vae":
        return Vae(self)


def vae_shape(
    codec: ObservationCodec, latents: int | None, channels: Sequence[int], patch: int, hidden: int
) -> VaeShape:
    """By default an image gets 32 latents, and a vector as many as it is long, up to 32."""
    image, vector = codec.image_shape, codec.vector_size
    for_vector = min(vector, _DEFAULT_LATENTS)
    latents = latents or for_vector + (_DEFAULT_LATENTS if image else 0)
    if not image:
        for_vector = latents
    elif vector:
        if latents < 2:
            raise BadInput("an image and a vector need at least 2", "vae.latent_size")
        for_vector = min(for_vector, latents // 2)
    sizes = (latents - for_vector, for_vector, tuple(channels), patch, hidden)
    return VaeShape(image, vector, *sizes, mask=codec.mask)


class _FromChannelsLast(nn.Module):
    """`nn.Flatten`, whose gradient comes back in the convolutions' layout."""

    def forward(self, x: Tensor) -> Tensor:
        flat = x.contiguous()
        if flat.requires_grad:
            flat.register_hook(lambda slopes: slopes.contiguous(memory_format=torch.channels_last))
        return flat.flatten(1)


class _ToChannelsLast(nn.Unflatten):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).contiguous(memory_format=torch.channels_last)


class ImageVae(nn.Module):
    """Frames of any size: they are padded to a multiple of the total stride."""

    centre: Tensor
    colour_weights: Tensor

    def __init__(self, shape: VaeShape) -> None:
        super().__init__()
        assert shape.image
        self.height, self.width, depth = shape.image
        self.latents, self.patch = shape.image_latents, shape.patch
        channels, patch = shape.channels, shape.patch
        stride = patch * 2 ** (len(channels) - 1)
        grid = (channels[-1], -(-self.height // stride), -(-self.width // stride))
        self.padding = (0, -self.width % stride, 0, -self.height % stride)
        down: list[nn.Module] = []
        up: list[nn.Module] = []
        for fine, coarse in pairwise(channels):
            down += [nn.Conv2d(fine, coarse, 4, 2, 1), nn.SiLU()]
            up = [nn.ConvTranspose2d(coarse, fine, 4, 2, 1), nn.SiLU(), *up]
        self.encoder = nn.Sequential(
            *(nn.Conv2d(depth, channels[0], patch, patch), nn.SiLU(), *down, _FromChannelsLast()),
            *(Dense(math.prod(grid), shape.hidden), nn.SiLU()),
            nn.Linear(shape.hidden, 2 * self.latents),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(self.latents, shape.hidden), nn.SiLU()),
            *(Dense(shape.hidden, math.prod(grid)), nn.SiLU(), _ToChannelsLast(1, grid), *up),
            *(nn.Conv2d(channels[0], depth * patch**2, 1), nn.PixelShuffle(patch)),
        )
        self.register_buffer("centre", torch.zeros(depth))
        self.register_buffer("colour_weights", torch.ones(COLOURS))

    def calibrate(self, images: Tensor, rare_colour_power: float) -> None:
        self.centre.copy_(images.flatten(0, 2).mean(0, dtype=torch.float32))
        self.colour_weights.copy_(colour_weights(images, rare_colour_power))

    def _scaled(self, images: Tensor) -> Tensor:
        rows = images.flatten(-2) - self.centre.repeat(images.shape[-2])  # Long rows are faster.
        return rows.mul_(_PIXEL_SCALE / 255).view(images.shape)

    def _padded(self, images: Tensor) -> Tensor:
        """`[B, C, H, W]`, with zeros."""
        pixels = images.permute(0, 3, 1, 2)
        return nn.functional.pad(pixels, self.padding) if any(self.padding) else pixels

    def _by_patch(self, images: Tensor) -> Tensor:
        """Padded, and with each patch's pixels one after another: `[B * H, W, C]`."""
        padded = self._padded(images).permute(0, 2, 3, 1)
        count, height, width, depth = padded.shape
        lines = torch.arange(count * height * width // self.patch, device=images.device)
        order = lines.view(-1, self.patch, width // self.patch).mT.flatten()
        return padded.reshape(len(lines), -1).index_select(0, order).view(-1, width, depth)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(self._padded(self._scaled(images))).float()

    def decode(self, z: Tensor) -> Tensor:
        made = self.decoder(z)[..., : self.height, : self.width].permute(0, 2, 3, 1).float()
        pixels = made * (255 / _PIXEL_SCALE) + self.centre
        return pixels.round().clamp(0, 255).to(torch.uint8)

    def error(self, z: Tensor, images: Tensor) -> Tensor:
        """It compares patches, as the decoder makes them: sorting those into pixels is slow."""
        pixels, depth = self._by_patch(images), images.shape[-1]
        table = self.colour_weights.unsqueeze(1).repeat(1, depth)
        weights = table.index_select(0, colour(pixels).flatten()).flatten()
        if any(self.padding):
            weights *= self._by_patch(torch.ones_like(images)).flatten()
        last = [x.unflatten(0, (depth, -1)) for x in self.decoder[-2].parameters()]
        in_order = (x.transpose(0, 1).flatten(0, 1) for x in last)  # That of `pixels`.
        made = nn.functional.conv2d(self.decoder[:-2](z), *in_order).float()
        wanted = self._scaled(pixels).view(len(z), *made.shape[2:], -1).permute(0, 3, 1, 2)
        misses = (made - wanted).permute(0, 2, 3, 1).flatten()
        return (weights * misses * misses).sum() / len(z)


def colour_weights(images: Tensor, power: float) -> Tensor:
    """For each `colour`, its frequency to minus this power. That keeps small objects."""
    counts = torch.bincount(colour(images).flatten(), minlength=COLOURS)
    frequency = counts / counts.sum()
    weights = (frequency + 1e-9) ** -power
    return (weights / (weights @ frequency)).clamp(max=_HEAVIEST_PIXEL)


def colour(images: Tensor) -> Tensor:
    """Each pixel's bin, from three bits of each channel."""
    first, *others = (images >> 5).int().unbind(-1)
    for channel in others:
        first = first * 8 + channel
        if len(others) > 2:  # Three channels stay below that anyway.
            first %= COLOURS - 3
    return first


class _LinearPlusMlp(nn.Module):
    """Starts as the identity, so that a vector's own coordinates are the first guess."""

    def __init__(self, inputs: int, hidden: int, outputs: int, copied: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        last = nn.Linear(hidden, outputs, bias=False)
        self.mlp = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), last)
        for weights in (self.linear.weight, self.linear.bias, last.weight):
            nn.init.zeros_(weights)
        nn.init.eye_(self.linear.weight[:copied, :copied])

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x):
            return self.linear(x) + self.mlp(x)


class VectorVae(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, shape: VaeShape) -> None:
        super().__init__()
        self.latents = shape.vector_latents
        copied = min(self.latents, shape.vector)
        self.encoder = _LinearPlusMlp(shape.vector, shape.hidden, 2 * self.latents, copied)
        self.decoder = _LinearPlusMlp(self.latents, shape.hidden, shape.vector, copied)
        log_variance = self.encoder.linear.bias[self.latents : self.latents + copied]
        nn.init.constant_(log_variance, 2 * math.log(_VECTOR_NOISE))
        self.register_buffer("centre", torch.zeros(shape.vector))
        self.register_buffer("spread", torch.ones(shape.vector))

    def calibrate(self, vectors: Tensor, _: float) -> None:
        spread, centre = torch.std_mean(vectors.double(), 0, correction=0)
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(spread > 0, spread, centre.abs().clamp(min=1)))

    def scaled(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.centre) / self.spread).clamp(-100, 100)

    def encode(self, vectors: Tensor) -> Tensor:
        return self.encoder(self.scaled(vectors))

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z) * self.spread + self.centre

    def error(self, z: Tensor, vectors: Tensor) -> Tensor:
        errors = (self.decoder(z) - self.scaled(vectors)) / _VECTOR_NOISE
        return errors.square().sum() / (2 * len(z))


class Vae(nn.Module):
    """Observations are dicts: `image` uint8 `[B, H, W, C]`, `vector` float `[B, V]`."""

    def __init__(self, shape: VaeShape) -> None:
        super().__init__()
        self.shape = shape
        self.parts: dict[str, Any] = {}
        self.add_parts()

    def add_parts(self) -> None:
        shape = self.shape
        if shape.image:
            self.parts["image"] = self.image = ImageVae(shape)
            nn.Module.to(self.image, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if shape.vector:
            self.parts["vector"] = self.vector = VectorVae(shape)

    def calibrate(self, sample: Batch, rare_colour_power: float) -> None:
        """Take the scale of the data and the frequency of its colours from a sample."""
        for name, part in self.parts.items():
            part.calibrate(sample[name], rare_colour_power)

    def encode(self, observations: Batch) -> tuple[Tensor, Tensor]:
        """The posterior's mean and standard deviation, each `[B, Z]`."""
        halves = [part.encode(observations[name]).chunk(2, 1) for name, part in self.parts.items()]
        mean, log_variance = (torch.cat(half, 1) for half in zip(*halves, strict=True))
        return self.with_mask(observations, mean, (log_variance.clamp(-16, 8) / 2).exp())

    def with_mask(self, observations: Batch, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        if not self.shape.mask:
            return mean, std
        flags = 2 * observations["mask"].float() - 1
        return torch.cat([mean, flags], 1), torch.cat([std, 0 * flags + _MASK_NOISE], 1)

    def _split(self, z: Tensor) -> Batch:
        pieces = z.split([*(part.latents for part in self.parts.values()), self.shape.mask], 1)
        return dict(zip(self.parts, pieces, strict=False))

    def decode(self, z: Tensor) -> Batch:
        return {name: self.parts[name].decode(piece) for name, piece in self._split(z).items()}

    def losses(self, batch: Batch, kl_weight: float, free_bits: float) -> Batch:
        """`batch` holds the observations, and standard normal `noise` `[B, Z]`."""
        mean, std = self.encode(batch)
        pieces = self._split(mean + std * batch["noise"])
        errors = [part.error(pieces[name], batch[name]) for name, part in self.parts.items()]
        error = torch.stack(errors).sum()
        kl = ((mean.square() + std.square() - 1) / 2 - std.log()).mean(0)
        kl = kl[: -self.shape.mask or None]
        loss = error + kl_weight * kl.clamp(min=free_bits).sum()
        return {"loss": loss, "reconstruction": error, "kl": kl.sum()}
