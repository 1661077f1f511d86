"""AdamW with its state as plain arrays. torch's class would import its compiler: seconds."""

import numpy as np
import torch
from torch import nn
from torch.optim.adamw import adamw


class Adam:
    def __init__(self, model: nn.Module, weight_decay: float) -> None:
        self._parameters: list[torch.Tensor] = list(model.parameters())
        self._weight_decay = weight_decay
        # The fused kernel walks raw memory, so moments need their parameter's layout.
        self._state = {
            "mean": [torch.zeros_like(p) for p in self._parameters],
            "square": [torch.zeros_like(p) for p in self._parameters],
            "step": [
                torch.zeros((), device="cpu" if p.is_meta else p.device) for p in self._parameters
            ],
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Use up the gradients."""
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
        mean, square, steps = self._state.values()
        adamw(
            self._parameters,
            gradients,
            mean,
            square,
            [],
            steps,
            fused=not mean[0].is_meta,
            amsgrad=False,
            maximize=False,
            lr=rate,
            weight_decay=self._weight_decay,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
        )
        for parameter in self._parameters:
            parameter.grad = None

    def _named(self) -> dict[str, torch.Tensor]:
        return {f"{n}/{kind}": x for kind, xs in self._state.items() for n, x in enumerate(xs)}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self._named().items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, tensor in self._named().items():
            tensor.copy_(torch.tensor(arrays[name]))
