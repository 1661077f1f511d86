"""A network as plain arrays, which travel to workers and into files."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from wm.errors import BadInput
from wm.files import Arrays
from wm.seeds import private_global_random

Shape = TypeVar("Shape", covariant=True)
Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Weights(Generic[Shape]):
    shape: Shape
    arrays: Arrays


def arrays_of(network: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def weights_of(network: nn.Module) -> Weights[Any]:
    return Weights(network.shape, arrays_of(network))


def fill(network: Network, arrays: Arrays) -> Network:
    tensors = {name: torch.tensor(value) for name, value in arrays.items()}
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise BadInput(f"the stored weights do not fit this version of wm: {cause}") from None
    return network


@private_global_random()
def frozen(weights: Weights[Any]) -> Any:
    """The network that the shape builds, with these weights."""
    return fill(weights.shape.build(), weights.arrays).requires_grad_(False)
