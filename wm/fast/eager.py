"""A dream step by torch, in place, on any device."""

import torch
from torch import Tensor
from torch.nn import functional

from wm.compute.products import product
from wm.fast.layout import OUTCOMES, Kernels, Matrices
from wm.models.rnn import LOG_STD_RANGE


class Eager(Kernels):
    def __init__(self, matrices: Matrices, grid: tuple[int, int]) -> None:
        super().__init__(matrices, grid)
        buffers, shape = self.buffers, self.buffers.shape
        self._each_gate, self._z = buffers.gates.chunk(4), buffers.z.unflatten(1, grid)
        logits, components = buffers.head[OUTCOMES:].tensor_split([shape.heads[0]])
        self._logits = logits.view(shape.gaussians, shape.draws, *grid)
        self._highest = torch.empty_like(self._logits[0])
        self._components = components.view(2, shape.gaussians, *self._z.shape)
        constants = (matrices.keep, matrices.noise_scale, matrices.low, matrices.high)
        self._constants = [x[..., None, None] for x in constants]

    def advance(self, gumbel: Tensor, normal: Tensor) -> None:
        matrices, buffers = self.matrices, self.buffers
        functional.silu(product(matrices.input, buffers.for_input, buffers.layer), inplace=True)
        product(matrices.gates, buffers.for_gates, buffers.gates).sigmoid_()
        (input_gate, forget_gate, cell, output_gate), c, h = self._each_gate, buffers.c, buffers.h
        c.mul_(forget_gate).addcmul_(input_gate, cell, value=-4).add_(input_gate, alpha=2)
        torch.addcmul(output_gate, output_gate, torch.sigmoid(c, out=h), value=-2, out=h)
        product(matrices.head, buffers.for_head, buffers.head)
        self._draw(gumbel, normal)

    def _draw(self, gumbel: Tensor, normal: Tensor) -> None:
        (keep, scale, low, high), logits, z = self._constants, self._logits, self._z
        self._components[0].addcmul_(keep, z)
        logits.add_(gumbel.unsqueeze(-2)).ge_(torch.amax(logits, 0, out=self._highest))
        chosen, *others = self._components.unbind(1)
        for component, won in zip(others, logits[1:], strict=True):
            chosen.lerp_(component, won)
        std = chosen[1].clamp_(*LOG_STD_RANGE).exp_()
        torch.addcmul(chosen[0], std, normal.unsqueeze(-2) * scale, out=z)
        z.clamp_(min=low).clamp_(max=high)
