"""The controller of the low-rank strategy's mirrored pairs, by the C kernels."""

import torch
from torch import Tensor

from wm.fast.compiler import bound
from wm.fast.fused import multiplier
from wm.models.controller import Network


def paired_network(hidden: Tensor, last: Tensor, v: Tensor, u: Tensor) -> Network:
    """The network of `low_rank._policy_of_pairs`. What it returns is valid until its next call."""
    (features, units), (_, _, pairs) = hidden[:-1].shape, u.shape
    inputs, x = (torch.empty(rows, 2 * pairs) for rows in (features, units))
    along, outputs = torch.empty(2, pairs), torch.empty(u.shape)
    calls = [
        multiplier(hidden[:-1].T, inputs, x, hidden[-1]),
        bound("squash_and_project", units, pairs, x, v.contiguous(), along),
        multiplier(last[:-1].T, x, outputs.flatten(1), last[-1]),
    ]
    place, result = (each.view(-1, 2, pairs).permute(1, 2, 0) for each in (inputs, outputs))

    def network(seen: Tensor) -> Tensor:
        place.copy_(seen)
        for call in calls:
            call()
        outputs.addcmul_(along, u)
        return result

    return network
