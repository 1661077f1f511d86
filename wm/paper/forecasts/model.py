"""A head of the RNN that forecasts the discounted return from a state, at several horizons."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.compute.products import Dense, tanh
from wm.models import MdnRnn, RnnShape, State
from wm.models.controller import after_each_action

_WIDTH = 128


class Forecaster(nn.Module):
    """Returns are means for each step, in `unit`s, so that all horizons have one scale."""

    discounts: Tensor
    unit: Tensor

    def __init__(self, hidden: int, horizons: tuple[int, ...]) -> None:
        super().__init__()
        self.layer = Dense(2 * hidden, _WIDTH, "silu")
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
        return self.head(self.layer(torch.cat([h, tanh(c)], -1))).float()


class Branches(NamedTuple):
    """All are `[P * R, N, ...]`, for N actions."""

    h: Tensor
    c: Tensor
    reward: Tensor
    go_on: Tensor
    """The chance that the episode goes on after this step."""
    later: Tensor
    """The forecasts without this step."""
    forecasts: Tensor


@dataclass(frozen=True)
class ForecastRnnShape(RnnShape):
    kind: ClassVar[str] = "forecast_rnn"

    forecasts: tuple[int, ...] = ()

    def build(self) -> "ForecastRnn":
        return ForecastRnn(self)


class ForecastRnn(MdnRnn):
    def __init__(self, shape: ForecastRnnShape) -> None:
        super().__init__(shape)
        self.forecaster = Forecaster(shape.hidden, shape.forecasts)

    def look_ahead(self, state: State) -> Branches:
        """Try every action. The next memory needs no next observation, so this is exact."""
        h, c = (x.flatten(0, 1) for x in after_each_action(self, state))
        head = functional.linear(h, self.head.weight[-3:], self.head.bias[-3:])
        rewards, end = self.outcome(head.float())
        go_on, later = torch.sigmoid(-end).unsqueeze(-1), self.forecaster(h, c)
        reward = rewards[..., 1:].lerp(rewards[..., :1], go_on)
        forecasts = (reward / self.forecaster.unit).lerp(go_on * later, self.forecaster.discounts)
        return Branches(h, c, reward, go_on, later, forecasts)

    def advantages(self, state: State) -> Tensor:
        """The Features `[P, R, N, K]`: how the actions' returns differ, with a mean square of 1."""
        returns = self.look_ahead(state).forecasts / (1 - self.forecaster.discounts)
        gains = returns - returns.mean(1, keepdim=True)
        gains = gains * (gains.square().mean((1, 2), keepdim=True) + 1e-16).rsqrt()
        return gains.unflatten(0, state.z.shape[:2])
