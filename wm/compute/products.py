"""The one dense layer of all networks, by the faster of the two libraries in torch's CPU build."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.devices import full_precision

Activation = Literal["none", "silu", "tanh"]

_WORTH_A_CALL = 2**15
"""Inputs and outputs of a batch, below which oneDNN's overhead outweighs its speed."""
_FEW_OUTPUTS = 24
"""Up to so many, oneDNN is some three times as fast with the two matrices swapped."""
_WORTH_JOINING = 128
"""Rows of a batch, below which copying the weights outweighs the saving."""
# It fuses the activation, and on AMD processors it multiplies twice as fast as MKL. It is not
# public, so it is looked for.
_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
    _ONEDNN = None


def tanh(x: Tensor) -> Tensor:
    """On the CPU, a float32 sigmoid takes a tenth of the time of torch's tanh."""
    return 2 * torch.sigmoid(2 * x) - 1 if x.dtype == torch.float32 else x.tanh()


def where_above(x: Tensor, bar: Tensor, these: list[Tensor], others: list[Tensor]) -> list[Tensor]:
    """`torch.where(x > bar, ...)` for each pair. Uncompiled, that is slow on the CPU."""
    pairs = zip(these, others, strict=True)
    if torch.compiler.is_compiling() or not x.is_cpu:
        above = x > bar
        return [this.where(above, other) for this, other in pairs]
    share = (x - bar).gt_(0)
    return [other.lerp(this, share) for this, other in pairs]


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
    if (compiling := torch.compiler.is_compiling()) and torch.is_autocast_enabled("cpu"):
        return function(_compiled_linear(x, weight, bias))
    traced = compiling or torch.is_grad_enabled()
    if traced or not (_ONEDNN and x.is_cpu) or _numbers(x, weight) < _WORTH_A_CALL:
        return function(functional.linear(x, weight, bias))
    kind = torch.bfloat16 if torch.is_autocast_enabled("cpu") else weight.dtype
    if kind == torch.float32 and weight.shape[0] <= _FEW_OUTPUTS:
        rows = x.reshape(-1, x.shape[-1]).contiguous()
        outputs = _ONEDNN(weight.contiguous(), rows, None, "none", [], "").T.contiguous()
        return function((outputs if bias is None else outputs + bias).view(*x.shape[:-1], -1))
    bias = None if bias is None else bias.to(kind)
    return _ONEDNN(x.to(kind).contiguous(), weight.to(kind), bias, name, [], "")


def _compiled_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A product in bfloat16 has a fixed cost, and its bias is free only in the next operation."""
    if _numbers(x, weight) < _WORTH_A_CALL // 2:
        with full_precision(x):
            return functional.linear(x.float(), weight, bias)
    product = functional.linear(x, weight).float()
    return product if bias is None else product + bias


def linear_of_two(
    inputs: tuple[Tensor, Tensor], weights: tuple[Tensor, Tensor], bias: Tensor
) -> Tensor:
    """The sum of two linear layers. A large batch gains from joining them into one product."""
    first, second = inputs
    # An export's batch has any size, and asking for it would fix it.
    alike = not torch.compiler.is_exporting() and first.shape[:-1] == second.shape[:-1]
    if alike and first.shape[:-1].numel() >= _WORTH_JOINING:
        return linear(torch.cat(inputs, -1), torch.cat(weights, -1), bias)
    return linear(first, weights[0], bias) + linear(second, weights[1])


def second_moments(rows: Tensor, ridge: float) -> Tensor:
    """`[F, F]` of `[N, F]`, with `ridge` times the mean of its diagonal added to that."""
    columns = rows.float().T.contiguous()
    moments = linear(columns, columns) / len(rows)
    moments.diagonal().add_(ridge * moments.diagonal().mean() + 1e-12)
    return moments


def _numbers(x: Tensor, weight: Tensor) -> int:
    return x.shape[:-1].numel() * sum(weight.shape)


class Dense(nn.Linear):
    """A linear layer and its activation."""

    def __init__(self, inputs: int, outputs: int, activation: Activation = "none") -> None:
        super().__init__(inputs, outputs)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.activation)
