"""Try every action in the RNN. Its next state needs no next observation, so this is exact."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wm.models.forecast import tanh
from wm.models.products import linear
from wm.models.rnn import MdnRnn, State


class Branches(NamedTuple):
    """All are `[B, N, ...]`, for N actions."""

    h: Tensor
    c: Tensor
    go_on: Tensor
    """The chance that the episode goes on after this step."""
    later: Tensor
    """The forecasts without this step."""
    forecasts: Tensor


def look_ahead(rnn: MdnRnn, z: Tensor, state: State) -> Branches:
    """As `MdnRnn.remember` for each action, with the work that they share done once."""
    assert rnn.forecaster
    lstm, action = dict(rnn.lstm.named_parameters()), rnn.shape.action
    by_action, by_latent = rnn.input.weight.tensor_split([action.features], 1)
    actions = rnn.action_features(action.choices(z.device)) @ by_action.T
    seen = functional.linear(z.contiguous(), by_latent, rnn.input.bias)
    x = functional.silu(seen.unsqueeze(1) + actions)
    gates = linear(x, lstm["weight_ih_l0"], lstm["bias_ih_l0"])
    gates += linear(state[0].contiguous(), lstm["weight_hh_l0"], lstm["bias_hh_l0"]).unsqueeze(1)
    input_gate, forget_gate, cell, output_gate = gates.chunk(4, -1)
    c = forget_gate.sigmoid() * state[1].unsqueeze(1) + input_gate.sigmoid() * tanh(cell)
    h = output_gate.sigmoid() * tanh(c)
    rewards, end = rnn.outcome(functional.linear(h, rnn.head.weight[-3:], rnn.head.bias[-3:]))
    go_on, later = torch.sigmoid(-end).unsqueeze(-1), rnn.forecaster(h, c)
    reward = rewards[..., 1:].lerp(rewards[..., :1], go_on)
    return Branches(h, c, go_on, later, rnn.forecaster.backed_up(reward, go_on, later))


def advantages(rnn: MdnRnn, z: Tensor, state: State) -> Tensor:
    """`[B, N, K]`, for a controller: how the actions' returns differ, with a mean square of 1."""
    assert rnn.forecaster
    returns = look_ahead(rnn, z, state).forecasts / (1 - rnn.forecaster.discounts)
    gains = returns - returns.mean(1, keepdim=True)
    return gains * (gains.square().mean((1, 2), keepdim=True) + 1e-16).rsqrt()
