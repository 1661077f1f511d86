"""Actions as a model reads them and a controller chooses them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from wm.envs import Interface

_LEAST_VIGOUR = 0.3
"""Or a controller that does nothing would never try anything."""


@dataclass(frozen=True)
class ActionShape:
    """Actions are `[..., size]`: an index for each of `categories`, then amounts in [-1, 1]."""

    size: int
    categories: tuple[int, ...] = ()
    masked: bool = field(default=False, kw_only=True)
    """`z` then ends with a number for each choice, which is positive where that is legal."""

    @property
    def continuous(self) -> bool:
        return not self.categories

    @property
    def amounts(self) -> int:
        return self.size - len(self.categories)

    @property
    def features(self) -> int:
        return sum(self.categories) + self.amounts

    def one_hot(self, actions: Tensor) -> Tensor:
        """`[..., features]`. Continuous actions stay as they are."""
        entries = [
            actions[..., entry, None] == torch.arange(count, device=actions.device)
            for entry, count in enumerate(self.categories)
        ]
        return (
            torch.cat([*entries, actions[..., len(entries) :]], -1).float() if entries else actions
        )

    def legal(self, z: Tensor) -> list[Tensor]:
        """For each of `categories`, bool `[..., count]`. Even a dream allows some choice."""
        flags = z[..., -sum(self.categories) :].split(list(self.categories), -1)
        return [(x > 0) | (x == x.amax(-1, keepdim=True)) for x in flags]

    def within_mask(self, actions: Tensor, logits: Tensor, z: Tensor) -> Tensor:
        """An illegal choice gives way to the legal one with the largest logit."""
        actions, start = actions.clone(), 0
        for entry, legal in enumerate(self.legal(z)):
            own, start = logits[..., start : start + legal.shape[-1]], start + legal.shape[-1]
            legal = legal.expand_as(own)
            allowed = legal.gather(-1, actions[..., entry, None].long()).squeeze(-1)
            best = own.masked_fill(~legal, -torch.inf).max(-1).indices
            actions[..., entry] = actions[..., entry].where(allowed, best)
        return actions

    def choices(self, device: torch.device) -> Tensor:
        """`[N, size]`: every combination of the `categories`."""
        entries = (torch.arange(count, device=device) for count in self.categories)
        return torch.cartesian_prod(*entries).view(-1, self.size).float()


def vigour(amounts: Tensor) -> Tensor:
    """`[..., 1]`: the root mean square of an action's amounts, which is the unit of its noise.

    Noise that a gait at full power needs would throw a delicate one over.
    """
    return amounts.square().mean(-1, keepdim=True).sqrt().clamp(min=_LEAST_VIGOUR)


def action_shape(interface: Interface) -> ActionShape:
    codec = interface.action
    return ActionShape(codec.size, codec.categories, masked=bool(interface.observation.mask))
