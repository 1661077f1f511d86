"""The RNN's step for every discrete action at once, with the work that they share done once."""

import math

from torch import Tensor
from torch.nn import functional

from wm.compute.products import linear
from wm.errors import BadInput
from wm.models import ActionShape, MdnRnn

_MOST_CHOICES = 64


def count_choices(action: ActionShape, key: str) -> int:
    """The actions that the setting `key` would have to try. It is refused where it cannot."""
    choices = math.prod(action.categories)
    if action.amounts and action.categories:
        raise BadInput("does not go with mixed actions", key)
    if action.amounts or choices > _MOST_CHOICES:
        message = f"needs at most {_MOST_CHOICES} discrete actions; env.actions can list them"
        raise BadInput(message, key)
    return choices


def tanh(x: Tensor) -> Tensor:
    """On the CPU, this takes a third of the time of torch's."""
    return (2 * x).sigmoid_().mul_(2).sub_(1)


def remember_each_action(rnn: MdnRnn, z: Tensor, h: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """As `MdnRnn.remember`, from `[B, ...]` to the next `h` and cell `[B, N, H]` of N actions."""
    lstm, action = dict(rnn.lstm.named_parameters()), rnn.shape.action
    by_action, by_latent = rnn.input.weight.tensor_split([action.features], 1)
    actions = rnn.action_features(action.choices(z.device)) @ by_action.T
    seen = functional.linear(z.contiguous(), by_latent, rnn.input.bias)
    x = functional.silu(seen.unsqueeze(1) + actions)
    gates = linear(x, lstm["weight_ih_l0"], lstm["bias_ih_l0"])
    gates += linear(h.contiguous(), lstm["weight_hh_l0"], lstm["bias_hh_l0"]).unsqueeze(1)
    input_gate, forget_gate, update, output_gate = gates.chunk(4, -1)
    cell = forget_gate.sigmoid() * cell.unsqueeze(1) + input_gate.sigmoid() * tanh(update)
    return output_gate.sigmoid() * tanh(cell), cell
