"""What a controller departs from: a clone of the baseline, and its own last action."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from wm.agent.arx import Arx
from wm.agent.clone import Clone
from wm.agent.recipe import Recipe
from wm.envs.plant import Plant
from wm.models import ActionShape, Decision, Model, ModelShape, State

WHOLE_RANGE = 2.0


@dataclass(frozen=True)
class AnchorShape:
    kind: ClassVar[str] = "anchor"

    latents: int
    features: int
    action: ActionShape
    width: int
    max_change: tuple[float, ...] = ()
    """For each amount."""

    def build(self) -> "Anchor":
        return Anchor(self)


def anchor_shape(model: ModelShape, recipe: Recipe, plant: Plant) -> AnchorShape:
    most = (min(x, WHOLE_RANGE) for x in plant.max_change[len(model.action.categories) :])
    return AnchorShape(model.latents, model.features, model.action, recipe.clone_width, tuple(most))


class Anchor(nn.Module):
    """Until its clone is fitted, it leaves the controller the whole range."""

    reach: Tensor
    """How many of the clone's spreads the controller may depart by."""
    gain: Tensor
    """What the data backed of the last controller's gain."""
    grows: Tensor
    """1 if the next round may reach further."""
    max_change: Tensor

    def __init__(self, shape: AnchorShape) -> None:
        super().__init__()
        self.shape = shape
        self.clone = Clone(shape.latents, shape.features, shape.action, shape.width)
        for name, value in {"reach": 1.0, "gain": 0.0, "grows": 1.0}.items():
            self.register_buffer(name, torch.tensor(value))
        self.register_buffer("max_change", torch.tensor(shape.max_change), persistent=False)

    @property
    def radius(self) -> Tensor:
        """`[O]`: the largest departure of an amount, and the gain of a logit's."""
        return (self.reach * self.clone.spread).clamp(max=WHOLE_RANGE)

    def steer(
        self, model: Model, state: State, outputs: Tensor, decide: Callable[[Tensor], Decision]
    ) -> Decision:
        """`outputs` `[P, R, O]` are the controller's, and `decide` is how it acts on its own."""
        action, own, radius = self.shape.action, self.clone(model.features(state)), self.radius
        logits, choices = sum(action.categories), len(action.categories)
        if logits:
            shifted = own[..., :logits] + radius[:logits] * outputs[..., :logits]
            outputs = torch.cat([shifted, outputs[..., logits:]], -1) if action.amounts else shifted
        actions = decide(outputs).actions
        if action.amounts:
            centre = own[..., logits:].clamp(-1, 1)
            amounts = (centre + radius[logits:] * actions[..., choices:]).clamp(-1, 1)
            actions = torch.cat([actions[..., :choices], amounts], -1) if choices else amounts
        return Decision(self.within_max_change(model, state, actions), outputs)

    def within_max_change(self, model: Model, state: State, actions: Tensor) -> Tensor:
        """An episode's first action has none before it, and is free."""
        if not self.shape.max_change:
            return actions
        assert isinstance(model, Arx)
        begun, last = model.last_action(state)
        return self.near(last, begun, actions)

    def near(self, last: Tensor, counts: Tensor, actions: Tensor) -> Tensor:
        """The actions within `max_change` of the `last` ones, where those count. Of both, the
        amounts come last."""
        choices = len(self.shape.action.categories)
        last, amounts = last[..., -self.shape.action.amounts :], actions[..., choices:]
        tied = amounts.clamp(last - self.max_change, last + self.max_change)
        amounts = tied.where(counts, amounts)
        return torch.cat([actions[..., :choices], amounts], -1) if choices else amounts
