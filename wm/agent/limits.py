"""A plant's limits as reward terms."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from wm.agent.encoded import Encoded
from wm.agent.imagine import RewardTerm
from wm.agent.recipe import Recipe
from wm.agent.training import Descent, descend, tensors
from wm.compute.devices import mixed_precision, upload
from wm.compute.products import Dense
from wm.compute.replaying import Varying
from wm.envs.plant import Plant
from wm.models import ActionShape, Model, State, Vae
from wm.models.dynamics import cross_entropy
from wm.seeds import private_global_random

_DEEPEST = 4.0
"""No step counts as further beyond the margin's start than so many margins."""
_BATCH = 256


def external_latents(plant: Plant, encoder: Vae) -> list[int]:
    """Those of a vector alone, which the cosines and then the sines of its angles follow."""
    size, angles = encoder.shape.vector, getattr(encoder.shape, "angles", ())
    turned = [size + number for number, place in enumerate(angles) if place in plant.external]
    return [*plant.external, *turned, *(place + len(angles) for place in turned)]


def limit_price(data: Encoded, recipe: Recipe) -> Varying:
    return Varying(recipe.limit_price * (data.reward_size() or 1))


@dataclass
class Bounds:
    """Its cost grows with the square of how far a latent is beyond them."""

    low: Tensor
    high: Tensor
    unit: Tensor
    """`[Z]`: the distance that costs the `price`."""
    price: float

    def __call__(self, state: State, actions: Tensor, after: State) -> Tensor:
        beyond = (self.low - after.z).maximum(after.z - self.high) / self.unit
        return -self.price * beyond.amax(-1).clamp(0, _DEEPEST).square()


class Cost(nn.Module):
    """The chance that the environment reports a cost for a step."""

    def __init__(self, latents: int, action: ActionShape, width: int, price: float) -> None:
        super().__init__()
        self.action, self.price = action, price
        inputs = action.features + 2 * latents
        self.body = nn.Sequential(
            Dense(inputs, width, "silu"), Dense(width, width, "silu"), Dense(width, 1)
        )

    def logits(self, z: Tensor, actions: Tensor, next_z: Tensor) -> Tensor:
        inputs = torch.cat([z.expand_as(next_z), self.action.one_hot(actions), next_z], -1)
        with mixed_precision(z.device):
            return self.body(inputs).float()[..., 0]

    def forward(self, state: State, actions: Tensor, after: State) -> Tensor:
        return -self.price * self.logits(state.z, actions, after.z).sigmoid()


def fit_cost(model: Model, data: Encoded, recipe: Recipe, rng: Generator) -> Cost | None:
    """None, until a step has had one. Half of a batch has, so that a rare one is not ignored."""
    rows, columns = data.rows_of_steps(), data.columns
    if not len(costly := rows[columns["cost"][rows]]):
        return None
    with private_global_random(int(rng.integers(2**31))):
        sizes = (model.shape.latents, model.shape.action, recipe.clone_width)
        cost = Cost(*sizes, limit_price(data, recipe)).to(model.device)

    def losses() -> Iterator[Tensor]:
        while True:
            own = np.concatenate([rng.choice(rows, _BATCH // 2), rng.choice(costly, _BATCH // 2)])
            arrays = {name: columns[name][own] for name in ("action", "cost")}
            batch = tensors({**arrays, "z": data.at(own), "next": data.at(own + 1)}, model.device)
            logits = cost.logits(batch["z"], batch["action"], batch["next"])
            yield cross_entropy(logits, batch["cost"].float()).mean()

    updates = min(recipe.clone_updates, recipe.model_first_updates)
    descend(cost, Descent("clone", updates, recipe.clone_rate), losses())
    return cost


def limit_terms(
    plant: Plant, encoder: Vae, model: Model, data: Encoded, recipe: Recipe, rng: Generator
) -> list[RewardTerm]:
    terms: list[RewardTerm] = []
    if plant.limits:
        bounds = np.outer([-np.inf, np.inf], np.ones(model.shape.latents)).astype(np.float32)
        centre, spread = (x.cpu().numpy() for x in (encoder.vector.centre, encoder.vector.spread))
        for limit in plant.limits:
            side, at = int(limit.upper), limit.place
            bound = (limit.bound - centre[at]) / spread[at]
            bounds[side, at] = (min if limit.upper else max)(bounds[side, at], bound)
        low, high = upload(torch.from_numpy(bounds), model.device)
        margin = (recipe.limit_margin * model.step_scale).minimum((high - low) / 4)
        terms.append(Bounds(low + margin, high - margin, margin, limit_price(data, recipe)))
    if cost := fit_cost(model, data, recipe, rng):
        terms.append(cost)
    return terms
