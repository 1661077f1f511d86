"""A head of the RNN that forecasts the discounted return from a state, at several horizons."""

import torch
from torch import Tensor, nn

from wm.models.products import linear

_WIDTH = 128


def tanh(x: Tensor) -> Tensor:
    """On the CPU, this takes a third of the time of torch's."""
    return (2 * x).sigmoid_().mul_(2).sub_(1)


class Forecaster(nn.Module):
    """Returns are means for each step, in `unit`s, so that all horizons have one scale."""

    discounts: Tensor
    unit: Tensor

    def __init__(self, hidden: int, horizons: tuple[int, ...]) -> None:
        super().__init__()
        self.layer = nn.Linear(2 * hidden, _WIDTH)
        self.head = nn.Linear(_WIDTH, len(horizons))
        nn.init.zeros_(self.head.weight)
        self.register_buffer("discounts", 1 - 1 / torch.tensor(horizons))
        self.register_buffer("unit", torch.tensor(1.0))

    @torch.no_grad()
    def calibrate(self, means: Tensor, deviations: Tensor, hazard: Tensor) -> None:
        """From running and final rewards `[2]`. The unit is their root mean square."""
        shares = torch.stack([1 - hazard, hazard])
        self.unit.fill_(float(shares @ (means.square() + deviations.square())) ** 0.5 or 1)
        self.head.bias.copy_(shares @ means / self.unit)

    def forward(self, h: Tensor, c: Tensor) -> Tensor:
        """`[..., K]`: what follows the step that led to this state, if the episode goes on."""
        x = linear(torch.cat([h, tanh(c)], -1), self.layer.weight, self.layer.bias)
        return self.head(nn.functional.silu(x))

    def backed_up(self, reward: Tensor, go_on: Tensor, later: Tensor) -> Tensor:
        """The same with that step: its expected `reward` and chance to `go_on` are `[..., 1]`."""
        return (reward / self.unit).lerp(go_on * later, self.discounts)
