"""Matrix products by the faster of the two libraries in torch's CPU build."""

import platform
from pathlib import Path

import torch
from torch import Tensor

_WORTH_A_CALL = 2**21
"""Multiplications, below which oneDNN's overhead outweighs its speed."""
# Not public, so it is looked for.
_LINEAR = torch.backends.mkldnn.is_available() and getattr(
    torch.ops.mkldnn, "_linear_pointwise", None
)


def _on_amd() -> bool:
    try:
        return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    except OSError:
        return "AuthenticAMD" in platform.processor()


_PREFER_ONEDNN = _on_amd() and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""There `torch.mm` (MKL) reaches half of oneDNN's rate. On other processors it is the faster."""


def product(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
    """`left @ right` into `out`. No timing chooses the library, so results repeat."""
    large = left.numel() * right.shape[1] >= _WORTH_A_CALL
    if _PREFER_ONEDNN and _LINEAR and out.is_cpu and large:
        return out.copy_(_LINEAR(left, right.T, None, "none", [], ""))
    return torch.mm(left, right, out=out)
