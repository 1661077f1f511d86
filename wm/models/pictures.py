"""The agent's encoder of pictures: keypoints for small things, and a dense code for the rest."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.devices import full_precision
from wm.compute.products import Dense
from wm.models.standardiser import Standardiser, StandardiserShape
from wm.models.vae import COLOURS, colour, colour_weights

_REACH = 4.0
"""A keypoint's coordinates run from minus this to this, along the longer side."""
_PAINT_GAIN = 3.0
"""A keypoint lights few cells, and would else be too faint for the decoder to notice."""
_KEYPOINT_NOISE = 0.15
_LEAST_CONTRAST = 4.0


@dataclass(frozen=True, kw_only=True)
class PictureShape(StandardiserShape):
    kind: ClassVar[str] = "picture"
    learns: ClassVar[bool] = True

    keypoints: int
    """Each takes two of the `image_latents`."""
    actions: int
    outcomes: int
    """The sizes of what `Picture.predictor` reads of an action, and predicts beside a latent."""

    def build(self) -> "PictureEncoder":
        return PictureEncoder(self)


class Picture(nn.Module):
    """It works on codes. A latent is a code, turned and in units of its spread.

    A keypoint is the mean place of a softmax over the cells, which are patches of pixels. It finds
    a small object much sooner than dense layers do. `predictor` and `inverse` serve only to train
    it.
    """

    background: Tensor
    contrast: Tensor
    """The pixels' zeros `[H, W, C]`, and their unit."""
    colour_weights: Tensor
    centre: Tensor
    spread: Tensor
    """Those of the codes."""
    turn: Tensor
    """A random rotation. It leaves no latent unused, which the model would blow up to its unit."""
    places: Tensor

    def __init__(self, shape: PictureShape) -> None:
        super().__init__()
        assert shape.image
        self.shape, self.latents = shape, shape.image_latents
        (height, width, depth), patch, channels = shape.image, shape.patch, shape.channels
        self.cells = (-(-height // patch), -(-width // patch))
        self.padding = (0, 0, 0, -width % patch, 0, -height % patch)
        stride = 2 ** (len(channels) - 1)
        self.coarse = (*(-(-side // stride) for side in self.cells), channels[-1])
        flat, dense = math.prod(self.coarse), self.latents - 2 * shape.keypoints
        self.patches = Dense(depth * patch**2, channels[0], "silu")
        self.heat = nn.Conv2d(channels[0], shape.keypoints, 3, padding=1)
        self.down, self.up = nn.Sequential(), nn.Sequential()
        for fine, coarse in pairwise(channels):
            self.down.extend([nn.Conv2d(fine, coarse, 3, 2, 1), nn.SiLU()])
            self.up = nn.Sequential(nn.SiLU(), nn.ConvTranspose2d(coarse, fine, 2, 2), *self.up)
        self.squeeze = nn.Sequential(
            *(Dense(flat, shape.hidden), nn.LayerNorm(shape.hidden, elementwise_affine=False)),
            nn.SiLU(),
        )
        self.head = nn.Linear(shape.hidden, dense)
        self.expand = nn.Sequential(Dense(dense, shape.hidden, "silu"), Dense(shape.hidden, flat))
        self.paint = Dense(shape.keypoints, channels[0])
        self.pixels = Dense(channels[0], depth * patch**2)
        self.predictor = nn.Sequential(
            Dense(2 * self.latents + shape.actions, shape.hidden, "silu"),
            Dense(shape.hidden, shape.hidden, "silu"),
            Dense(shape.hidden, self.latents + shape.outcomes),
        )
        self.inverse = nn.Sequential(
            Dense(3 * self.latents, shape.hidden, "silu"), Dense(shape.hidden, shape.actions)
        )
        self.register_buffer("background", torch.zeros(shape.image))
        self.register_buffer("contrast", torch.zeros(()))
        self.register_buffer("colour_weights", torch.ones(COLOURS))
        self.register_buffer("centre", torch.zeros(self.latents))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("turn", nn.init.orthogonal_(torch.empty(self.latents, self.latents)))
        places = torch.linspace(-_REACH, _REACH, max(self.cells))
        self.register_buffer("places", places, persistent=False)
        nn.Module.to(self, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def calibrate(self, images: Tensor, rare_colour_power: float) -> None:
        """Only once, since what it has learned rests on these."""
        if self.contrast:
            return
        self.background.copy_(images.median(0).values)
        self.contrast.copy_(
            (images - self.background).square().mean().sqrt().clamp(min=_LEAST_CONTRAST)
        )
        self.colour_weights.copy_(colour_weights(images, rare_colour_power))

    def take_units(self, codes: Tensor) -> None:
        self.centre.copy_(codes.mean(0))
        self.spread.copy_((codes - self.centre).square().mean().sqrt() + 1e-3)

    def by_cell(self, images: Tensor) -> Tensor:
        """`[B, H, W, C]` as `[B, *cells, numbers]`, padded with zeros."""
        padded = functional.pad(images, self.padding) if any(self.padding) else images
        rows = padded.flatten(2).unflatten(2, (self.cells[1], -1)).unflatten(1, (self.cells[0], -1))
        return rows.transpose(2, 3).flatten(3)

    def in_patches(self, images: Tensor) -> Tensor:
        """What differs from the background, in units of the contrast."""
        patches = self.by_cell(images).float().sub_(self.by_cell(self.background[None]))
        return patches.mul_(1 / self.contrast)

    def error(self, codes: Tensor, images: Tensor) -> Tensor:
        """The decoder's mean squared error. Rare colours count more."""
        weights = self.colour_weights.index_select(0, colour(images).flatten())
        weights = self.by_cell(weights.view(*images.shape[:3], 1))
        errors = (self.painted(codes).float() - self.in_patches(images)).square()
        return (errors.unflatten(3, (weights.shape[3], -1)) * weights[..., None]).mean()

    def with_noise(self, codes: Tensor, noise: Tensor) -> Tensor:
        """A keypoint gets less, as its cells lie close together."""
        points, dense = noise.tensor_split([2 * self.shape.keypoints], -1)
        return codes + torch.cat([_KEYPOINT_NOISE * points, dense], -1)

    def look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The codes, and the logits `[B, K, *cells]` of each keypoint's place."""
        cells = self.patches(self.in_patches(images)).permute(0, 3, 1, 2)
        hidden = self.squeeze(self.down(cells).permute(0, 2, 3, 1).flatten(1))
        heat = self.heat(cells).contiguous().float()
        with full_precision(cells):  # A speed is a small difference of two codes.
            dense = self.head(hidden.float())
            chances = heat.flatten(2).softmax(-1).unflatten(-1, self.cells)
            down, across = (self.places[:side] for side in self.cells)
            points = [chances.sum(3) @ down, chances.sum(2) @ across]
            return torch.cat([*points, functional.layer_norm(dense, dense.shape[1:])], 1), heat

    def distances(self, codes: Tensor) -> Tensor:
        """`[B, *cells, K]`: the squared one of each cell from each keypoint, in cells."""
        count, (height, width) = self.shape.keypoints, self.cells
        apart = (codes[:, None, : 2 * count] - self.places[:, None]) * len(self.places)
        squares = (apart / (2 * _REACH)).square()
        return squares[:, :height, None, :count] + squares[:, None, :width, count:]

    def painted(self, codes: Tensor) -> Tensor:
        """The patches that the codes stand for. Each keypoint is a spot one cell wide."""
        count, (height, width) = self.shape.keypoints, self.cells
        spots = (-self.distances(codes) / 2).exp()
        coarse = self.expand(codes[:, 2 * count :]).unflatten(1, self.coarse).permute(0, 3, 1, 2)
        cells = self.up(coarse).permute(0, 2, 3, 1)[:, :height, :width]
        return self.pixels(functional.silu(cells + _PAINT_GAIN * self.paint(spots)))

    def encode(self, images: Tensor) -> Tensor:
        return (self.look(images)[0] - self.centre) @ self.turn / self.spread

    def decode(self, z: Tensor) -> Tensor:
        height, width, depth = self.background.shape
        patches = self.painted(z @ self.turn.T * self.spread + self.centre).float()
        rows = patches.unflatten(3, (self.shape.patch, -1)).transpose(2, 3).flatten(1, 2)
        scaled = rows.flatten(2).unflatten(2, (-1, depth))[:, :height, :width]
        return (scaled * self.contrast + self.background).round().clamp(0, 255).to(torch.uint8)


class PictureEncoder(Standardiser):
    """A vector beside the picture is only standardised."""

    shape: PictureShape

    def image_part(self) -> nn.Module:
        return Picture(self.shape)
