"""Actions as the RNN reads them and a controller chooses them."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ActionShape:
    """Actions are float `[..., size]`: indices when there are `categories`, else in [-1, 1]."""

    size: int
    categories: tuple[int, ...] = ()

    @property
    def continuous(self) -> bool:
        return not self.categories

    @property
    def features(self) -> int:
        return sum(self.categories) or self.size

    def one_hot(self, actions: Tensor) -> Tensor:
        """`[..., features]`. Continuous actions stay as they are."""
        entries = [
            actions[..., entry, None] == torch.arange(count, device=actions.device)
            for entry, count in enumerate(self.categories)
        ]
        return torch.cat(entries, -1).float() if entries else actions

    def choices(self, device: torch.device) -> Tensor:
        """`[N, size]`: every combination of the `categories`."""
        entries = (torch.arange(count, device=device) for count in self.categories)
        return torch.cartesian_prod(*entries).view(-1, self.size).float()
