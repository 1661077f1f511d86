"""`ImageVae` in training, by the layers of `convolution`. Autograd does the rest of V's loss."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from wm.fast.convolution import Network, links_of, pixel_by_pixel
from wm.fast.stages import width
from wm.method.fit import Shortcut
from wm.models import Batch, Vae
from wm.models.vae import ImageVae

_MOST_THREADS = 1
"""These kernels use one, and torch gains from each further one."""
_MOST_NUMBERS = 2**20
"""In a batch's first layer. Beyond the caches, these kernels gain no time and take more memory."""


def vae_shortcut(vae: Vae, size: int, losses: Callable[..., Batch]) -> Shortcut | None:
    """See `MakeShortcut`. No timing decides, so results repeat."""
    image, shape = vae.parts.get("image"), vae.shape
    if not (isinstance(image, ImageVae) and image.centre.is_cpu and width()) or size % width():
        return None
    numbers = size * image.height * image.width * shape.channels[0] / shape.patch**2
    if numbers > _MOST_NUMBERS or torch.get_num_threads() > _MOST_THREADS:
        return None
    twin = copy.copy(vae)
    twin.parts = vae.parts | {"image": _TiledImageVae(image, size // width())}

    def step(batch: Batch, done: float) -> Batch:
        found = losses(batch, done, twin)
        found["loss"].backward()
        return found

    return step


class _Known(torch.autograd.Function):
    """A `result` of `x`, with a function from the slopes of the one to those of the other."""

    @staticmethod
    def forward(context: Any, x: Tensor, result: Tensor, back: Callable[[Tensor], Any]) -> Tensor:
        context.back = back
        return result.clone()

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Any, ...]:
        return context.back(slopes), None, None


class _Chain(Network):
    """The layers of an `nn.Sequential`, from a `grid` of pixels."""

    def add(self, layers: Iterable[nn.Module], grid: tuple[int, int]) -> dict[Tensor, Tensor]:
        """Returns where each weight's gradient will be."""
        gradients: dict[Tensor, Tensor] = {}
        for layer in layers:
            if isinstance(layer, nn.SiLU):
                self.activate()
            elif isinstance(layer, nn.Unflatten):
                channels, height, length = map(int, layer.unflattened_size)
                grid = (height, length)
                self.reorder(channels, height * length)
            elif isinstance(layer, nn.ConvTranspose2d):
                grid = (2 * grid[0], 2 * grid[1])
                gradients |= self._convolve(layer, grid)
            elif isinstance(layer, nn.Conv2d) and any(layer.padding):
                gradients |= self._convolve(layer, grid)
                grid = (grid[0] // 2, grid[1] // 2)
            elif isinstance(layer, nn.Linear | nn.Conv2d):
                gradients |= self._mix(layer)
            else:  # It flattens.
                self.reorder(grid[0] * grid[1], 1)
        return gradients

    def _convolve(self, layer: Any, fine: tuple[int, int]) -> dict[Tensor, Tensor]:
        weight, links = layer.weight.detach(), links_of(layer, len(self.outputs), fine)
        taps = weight.view(*weight.shape[:2], -1).permute(2, 0, 1)
        found, of_bias = self.connect(links, taps.mT if layer.transposed else taps, layer.bias)
        return {layer.weight: found.as_strided(weight.shape, weight.stride()), layer.bias: of_bias}

    def _mix(self, layer: Any) -> dict[Tensor, Tensor]:
        """A layer that reads one pixel at a time, or one patch that comes as a pixel."""
        weight = layer.weight.detach()
        if (in_order := weight.contiguous()) is not weight:
            self._forward.append(lambda: in_order.copy_(weight))
            self._back.append(lambda: gradient.copy_(found.view(weight.shape)))
        taps = in_order.view(1, len(weight), -1)
        found, of_bias = self.connect(pixel_by_pixel(self.outputs), taps, layer.bias)
        gradient = found.view(weight.shape) if in_order is weight else torch.empty_like(weight)
        return {layer.weight: gradient, layer.bias: of_bias}


class _TiledImageVae:
    """`error` must follow `encode`, with the same images."""

    def __init__(self, plain: ImageVae, tiles: int) -> None:
        self._plain, self.latents = plain, plain.latents
        self._inside = self._by_patch(torch.ones(1, 1, plain.height, plain.width, 1)).contiguous()
        _, rows, columns, _, *patch, _ = self._inside.shape
        self._seen = torch.empty(tiles, rows, columns, len(plain.centre), *patch, width())
        self._pixels = torch.empty(self._seen.shape, dtype=torch.uint8)
        self._encoder = _Chain(self._seen.view(tiles, rows * columns, -1, width()))
        self._decoder = _Chain(*torch.empty(2, tiles, 1, plain.latents, width()))
        self._gradients = self._encoder.add(plain.encoder, (rows, columns))
        self._gradients |= self._decoder.add(list(plain.decoder)[:-1], (1, 1))

    def _by_patch(self, images: Tensor) -> Tensor:
        """From `[tiles, B, H, W, C]` to `[tiles, rows, columns, C, patch, patch, B]`, the order in
        which the decoder makes them."""
        padding, patch = self._plain.padding, self._plain.patch
        padded = nn.functional.pad(images, (0, 0, *padding)) if any(padding) else images
        lines = padded.transpose(1, 2).contiguous()  # Whole images lie too far apart for the cache.
        patches = lines.unflatten(3, (-1, patch)).unflatten(1, (-1, patch))
        return patches.permute(0, 1, 4, 6, 2, 5, 3)

    def encode(self, images: Tensor) -> Tensor:
        self._pixels.copy_(self._by_patch(images.unflatten(0, (-1, width()))))
        self._plain.scale_(self._seen.copy_(self._pixels).movedim(3, -1))
        if any(self._plain.padding):
            self._seen *= self._inside
        encoded = _by_sample(self._encoder.forward())
        return _Known.apply(torch.empty(0, requires_grad=True), encoded, self._back_from_latents)

    def _back_from_latents(self, slopes: Tensor) -> None:
        self._encoder.slopes.copy_(_by_tile(slopes))
        self._encoder.backward()
        for weights, gradient in self._gradients.items():
            weights.grad = gradient

    def error(self, z: Tensor, images: Tensor) -> Tensor:
        self._decoder.inputs.copy_(_by_tile(z.detach()))
        misses = self._decoder.forward().view_as(self._seen).sub_(self._seen)
        weights = self._plain.weights_of(self._pixels.movedim(3, -1)).unsqueeze(3).mul_(2 / len(z))
        if any(self._plain.padding):
            weights *= self._inside
        slopes = torch.mul(misses, weights, out=self._decoder.slopes.view_as(misses))
        return _Known.apply(z, misses.flatten().dot(slopes.flatten()) / 2, self._back_from_error)

    def _back_from_error(self, _: Tensor) -> Tensor:
        """The error counts once in the loss."""
        self._decoder.backward()
        assert self._decoder.input_slopes is not None
        return _by_sample(self._decoder.input_slopes)


def _by_sample(x: Tensor) -> Tensor:
    return x[:, 0].mT.flatten(0, 1)


def _by_tile(x: Tensor) -> Tensor:
    return x.unflatten(0, (-1, 1, width())).mT
