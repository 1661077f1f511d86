"""A model as plain arrays, which travel to workers and into files."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import nn

from wm.errors import BadInput
from wm.files import Arrays
from wm.models.rnn import MdnRnn, RnnShape
from wm.models.vae import Vae, VaeShape
from wm.seeds import private_global_random

Shape = TypeVar("Shape")
Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True)
class Weights(Generic[Shape]):
    shape: Shape
    arrays: Arrays


def arrays_of(model: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}


def fill(model: Model, arrays: Arrays) -> Model:
    tensors = {name: torch.tensor(value) for name, value in arrays.items()}
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise BadInput(f"the stored weights do not fit this version of wm: {cause}") from None
    return model


@private_global_random()
def frozen_vae(weights: Weights[VaeShape]) -> Vae:
    return fill(weights.shape.build(), weights.arrays).requires_grad_(False)


@private_global_random()
def frozen_rnn(weights: Weights[RnnShape]) -> MdnRnn:
    return fill(weights.shape.build(), weights.arrays).requires_grad_(False)
