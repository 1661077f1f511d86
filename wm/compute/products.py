"""Matrix products by the faster of the two libraries in torch's CPU build."""

import platform
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_WORTH_A_CALL = 2**21
"""Multiplications, below which oneDNN's overhead outweighs its speed."""
# Not public, so it is looked for.
_LINEAR = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def _on_amd() -> bool:
    try:
        return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    except OSError:
        return "AuthenticAMD" in platform.processor()


_PREFER_ONEDNN = _on_amd() and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""There `torch.mm` (MKL) reaches half of oneDNN's rate. On other processors it is the faster."""


def _by_onednn(left: Tensor, columns: int) -> bool:
    """No timing chooses the library, so results repeat."""
    large = left.numel() * columns >= _WORTH_A_CALL
    return _PREFER_ONEDNN and large and left.is_cpu and not torch.compiler.is_exporting()


def product(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
    """`left @ right` into `out`."""
    if _LINEAR and _by_onednn(left, right.shape[1]):
        return out.copy_(_LINEAR(left, right.T, None, "none", [], ""))
    return torch.mm(left, right, out=out)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`."""
    learning = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    if _LINEAR and _by_onednn(x, len(weight)) and not learning:
        return _LINEAR(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


def linear_silu(x: Tensor, layer: torch.nn.Linear) -> Tensor:
    """`silu(layer(x))`, in one pass where oneDNN is used."""
    if _LINEAR and _by_onednn(x, layer.out_features) and not torch.is_grad_enabled():
        return _LINEAR(x, layer.weight, layer.bias, "swish", [], "")
    return functional.silu(layer(x))


class _OnednnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, ...]:
        x, weight = context.saved_tensors
        return linear(slopes, weight.T), linear(slopes.T, x.T), slopes.sum(0)


class WideLinear(torch.nn.Linear):
    """It learns by oneDNN where that is the faster."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and _by_onednn(x, self.out_features):
            rows = _OnednnLinear.apply(x.flatten(0, -2), self.weight, self.bias)
            return rows.unflatten(0, x.shape[:-1])
        return super().forward(x)
