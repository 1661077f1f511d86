"""Several small models of one plant. They differ about as much as the data leave open."""

import copy
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.random import Generator
from torch import nn

from wm.agent.arx import Arx, ArxShape
from wm.agent.encoded import Encoded
from wm.agent.modelling import fit_model, model_shape
from wm.agent.recipe import Recipe
from wm.agent.replay import Replay
from wm.envs import Interface
from wm.seeds import private_global_random


@dataclass(frozen=True)
class BootstrapShape:
    kind: ClassVar[str] = "bootstrap"

    member: ArxShape
    members: int

    def build(self) -> "Bootstrap":
        return Bootstrap(self)


class Bootstrap(nn.ModuleList):
    def __init__(self, shape: BootstrapShape) -> None:
        super().__init__(shape.member.build() for _ in range(shape.members))
        self.shape = shape

    @property
    def models(self) -> list[Arx]:
        return [member for member in self if isinstance(member, Arx)]


def _of_a_member(recipe: Recipe) -> Recipe:
    return replace(
        recipe,
        model="arx",
        model_size=min(recipe.member_size, recipe.model_size),
        model_first_updates=min(recipe.member_updates, recipe.model_first_updates),
        model_updates=min(recipe.member_updates, recipe.model_updates),
        batch_size=-(-recipe.batch_size // 2),
        memory_channels=recipe.memory_channels or 1,
    )


def new_bootstrap(interface: Interface, recipe: Recipe, members: int, rng: Generator) -> Bootstrap:
    member = model_shape(interface, _of_a_member(recipe))
    assert isinstance(member, ArxShape)
    with private_global_random(int(rng.integers(2**31))):
        return BootstrapShape(member, members).build().requires_grad_(False)


def fit_bootstrap(
    bootstrap: Bootstrap,
    data: Encoded,
    recipe: Recipe,
    rng: Generator,
    fresh: bool = True,
    new_units: bool = True,
) -> None:
    """Each member weighs the episodes at random, and keeps those weights as more come (Rubin's
    Bayesian bootstrap)."""
    for number, member in enumerate(bootstrap.models):
        replay = Replay()
        replay.training = copy.copy(data)
        replay.training.priorities = np.random.default_rng(number).exponential(1, len(data.lengths))
        data.calibrate(member, rng, new_units)
        _, loss = fit_model(member, replay, _of_a_member(recipe), rng, fresh)
        loss.checked()
