"""Matrix products by the faster of the two libraries in torch's CPU build."""

import torch
from torch import Tensor

_WORTH_A_CALL = 2**21
"""Multiplications, below which oneDNN's overhead outweighs its speed."""
# Not public, so it is looked for. On AMD processors, `torch.mm` (MKL) reaches half of its rate.
_LINEAR = torch.backends.mkldnn.is_available() and getattr(
    torch.ops.mkldnn, "_linear_pointwise", None
)


def product(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
    """`left @ right` into `out`. The shapes alone choose the library, so results repeat."""
    if _LINEAR and out.is_cpu and left.numel() * right.shape[1] >= _WORTH_A_CALL:
        return out.copy_(_LINEAR(left, right.T, None, "none", [], ""))
    return torch.mm(left, right, out=out)
