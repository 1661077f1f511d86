"""AdamW with its state as plain arrays. torch's class would import its compiler: seconds."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.adamw import adamw

_USUAL: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def one_cycle(done: float) -> float:
    """The learning rate's factor: it rises for a tenth of a training, then falls along a cosine."""
    return 0.04 + 9.6 * done if done < 0.1 else (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2


class Adam:
    def __init__(self, model: nn.Module, weight_decay: float) -> None:
        self.parameters: list[torch.Tensor] = [p for p in model.parameters() if p.requires_grad]
        self._weight_decay = weight_decay
        # The fused kernel walks raw memory, so moments need their parameter's layout.
        self._state = {k: list(map(torch.zeros_like, self.parameters)) for k in ("mean", "square")}
        places = ("cpu" if p.is_meta else p.device for p in self.parameters)
        self._state["step"] = [torch.zeros((), device=place) for place in places]

    def limit_gradients(self, limit: float) -> None:
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])
        if not (norm.is_cpu and norm.item() < limit):  # To ask a GPU would be to wait for it.
            nn.utils.clip_grads_with_norm_(self.parameters, limit, norm)

    @torch.no_grad()
    def step(self, rate: float | torch.Tensor) -> None:
        """Use up the gradients. In a CUDA graph, the rate is a tensor on the device."""
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        mean, square, steps = self._state.values()
        options = {"lr": rate, "weight_decay": self._weight_decay, "fused": not mean[0].is_meta}
        adamw(self.parameters, gradients, mean, square, [], steps, **_USUAL | options)
        for parameter in self.parameters:
            parameter.grad = None

    def _named(self) -> dict[str, torch.Tensor]:
        return {f"{n}/{kind}": x for kind, xs in self._state.items() for n, x in enumerate(xs)}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self._named().items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, tensor in self._named().items():
            tensor.copy_(torch.tensor(arrays[name]))
