"""The one dense layer of all networks, by the faster of the two libraries in torch's CPU build."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["none", "silu", "tanh"]

_WORTH_A_CALL = 2**15
"""Inputs and outputs of a batch, below which oneDNN's overhead outweighs its speed."""
# It fuses the activation, and on AMD processors it multiplies twice as fast as MKL. It is not
# public, so it is looked for.
_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
    _ONEDNN = None


def tanh(x: Tensor) -> Tensor:
    """On the CPU, a float32 sigmoid takes a tenth of the time of torch's tanh."""
    return 2 * torch.sigmoid(2 * x) - 1 if x.dtype == torch.float32 else x.tanh()


_ACTIVATIONS: dict[Activation, tuple[Callable[[Tensor], Tensor], str]] = {
    "none": (lambda x: x, "none"),
    "silu": (functional.silu, "swish"),
    "tanh": (tanh, "tanh"),
}
"""Each as a function, and by its name in oneDNN."""


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none"
) -> Tensor:
    """`activation(functional.linear(x, weight, bias))`. No timing chooses, so results repeat."""
    function, name = _ACTIVATIONS[activation]
    traced = torch.is_grad_enabled() or torch.compiler.is_compiling()
    if traced or not (_ONEDNN and x.is_cpu) or _numbers(x, weight) < _WORTH_A_CALL:
        return function(functional.linear(x, weight, bias))
    kind = torch.bfloat16 if torch.is_autocast_enabled("cpu") else weight.dtype
    bias = None if bias is None else bias.to(kind)
    return _ONEDNN(x.to(kind).contiguous(), weight.to(kind), bias, name, [], "")


def _numbers(x: Tensor, weight: Tensor) -> int:
    return x.shape[:-1].numel() * sum(weight.shape)


class Dense(nn.Linear):
    """A linear layer and its activation."""

    def __init__(self, inputs: int, outputs: int, activation: Activation = "none") -> None:
        super().__init__(inputs, outputs)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.activation)
