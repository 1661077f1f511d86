"""The matrix product, for factors that stay in their places."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from wm.compute.products import product
from wm.fast.compiler import bound, strided
from wm.fast.stages import width

Call = Callable[[], object]


def multiplier(left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None = None) -> Call:
    """Each call puts `left @ right`, plus a `bias` for each row, into `out`."""
    if not width():
        plain, column = partial(product, left, right, out), None if bias is None else bias[:, None]
        return plain if column is None else lambda: plain().add_(column)
    (rows, depth), columns = left.shape, right.shape[1]
    bias = left.new_zeros(rows) if bias is None else bias
    assert len(right) == depth and out.shape == (rows, columns) and len(bias) == rows
    panel = left.new_zeros(depth, bound("panel_columns")())
    factors = (*strided(left), *strided(right))
    return bound("multiply", rows, depth, columns, *factors, bias, panel, out)
