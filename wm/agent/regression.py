"""Linear regression in closed form. It finds the effect of a faint test signal on top of feedback,
where gradient descent would need far too long."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_RIDGES = torch.logspace(-7, 1, 17, dtype=torch.float64)
_PASSES = 4
_USUAL_ERRORS = 3
"""A row that misses by more than so many median errors counts less."""


def fit_linear(layer: nn.Linear, inputs: Tensor, targets: Tensor, weights: Tensor) -> None:
    """For rows `[N, F]`, `[N, O]` and `[N]`. A few wild rows, such as a set point's jumps, do not
    decide, and each output gets the ridge that generalised cross-validation finds best."""
    x, y, given = (each.cpu().double() for each in (inputs, targets, weights))
    x, own = functional.pad(x, (0, 1), value=1), given
    for _ in range(_PASSES):
        solution = _ridge(x, y, own / own.sum().clamp(min=1e-300), int((given > 0).sum()))
        errors = (x @ solution - y).abs()
        sizes = (errors / errors.mean(0).clamp(min=1e-9)).mean(1)
        own = given * (_USUAL_ERRORS * sizes.median() / sizes.clamp(min=1e-9)).clamp(1e-6, 1)
    layer.weight.copy_(solution[:-1].T)
    layer.bias.copy_(solution[-1])


def _ridge(x: Tensor, y: Tensor, weights: Tensor, count: int) -> Tensor:
    """`[F, O]`. The `weights` add up to 1."""
    weighted = x.T * weights
    spectrum, axes = torch.linalg.eigh(weighted @ x)
    spectrum, along = spectrum.clamp(min=0), axes.T @ (weighted @ y)
    damped = spectrum + _RIDGES[:, None]
    explained = (spectrum + 2 * _RIDGES[:, None]) / damped.square() @ along.square()
    errors = (weights @ y.square() - explained).clamp(min=0)
    freedom = (count - (spectrum / damped).sum(1, keepdim=True)).clamp(min=1e-9)
    return axes @ (along / damped[(errors / freedom.square()).argmin(0)].T)
