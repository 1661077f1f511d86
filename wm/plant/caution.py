"""The agent that starts as a clone of the baseline, and departs as far as the data back it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.agent.agent import Agent, Figures
from wm.agent.anchor import WHOLE_RANGE, anchor_shape
from wm.agent.encoded import Encoded
from wm.agent.experience import Experience
from wm.agent.imagine import RewardTerm
from wm.agent.limits import Bounds, fit_cost, limit_price
from wm.agent.replay import Replay
from wm.compute.devices import upload
from wm.envs import Policy
from wm.models import frozen, weights_of
from wm.plant.bootstrap import Bootstrap, fit_bootstrap, new_bootstrap
from wm.plant.conduct import conduct_in, gain_of, support_of
from wm.plant.trial import Player, disturbances_in, player_of, replay, windows_of
from wm.real.policy import ControllerPolicy, Snapshot
from wm.seeds import private_global_random

_EXAMPLE_NOISE = 0.1


def clone_in(snapshot: Snapshot) -> Snapshot:
    """The agent without its departure."""
    assert snapshot.anchor
    arrays = snapshot.anchor.arrays | {"reach": np.zeros((), np.float32)}
    return replace(snapshot, anchor=replace(snapshot.anchor, arrays=arrays))


@dataclass
class CautiousAgent(Agent):
    baseline: Policy | None = None
    """None: the data's own controller."""
    validators: Bootstrap | None = None
    """They stay on the CPU, where a trial's small steps are faster."""

    @torch.no_grad()
    def improve(self, replay: Replay, rng: Generator, *more: Any, **named: Any) -> Figures:
        figures = super().improve(replay, rng, *more, **named)
        assert self.anchor
        gain = self._backed_gain(replay.training, rng) if self.anchor.reach else 0.0
        kept = gain > 0 and gain >= self.recipe.kept_gain * float(self.anchor.gain)
        self.anchor.grows.fill_(kept)
        self.anchor.gain.fill_(gain)
        figures.scalars.update({"backed_gain": gain, "departure": float(self.anchor.radius.max())})
        return figures

    def before_the_search(
        self, replay: Replay, experience: Experience, rng: Generator, new_units: bool
    ) -> None:
        recipe, data = self.recipe, replay.training
        if self.fresh:
            self.validators = new_bootstrap(self.interface, recipe, recipe.validators, rng)
        assert self.validators
        if self.fresh or replay.newest():
            fit_bootstrap(self.validators, data, recipe, rng, self.fresh, new_units)
        if new_units:
            self._clone(data, experience, rng)
        assert self.anchor
        growth = recipe.departure_growth ** (1 if self.anchor.grows else -1)
        whole = WHOLE_RANGE / float(self.anchor.clone.spread.min())
        reach = min(max(1, growth * float(self.anchor.reach)), whole, recipe.largest_reach or whole)
        self.anchor.reach.fill_(0 if self.fresh else reach)

    def snapshot(self) -> Snapshot:
        assert self.validators
        return replace(super().snapshot(), validators=weights_of(self.validators))

    def _clone(self, data: Encoded, experience: Experience, rng: Generator) -> None:
        """A baseline that can be called shows what it does in dreams. The data may be another's."""
        if self.fresh:
            with private_global_random(int(rng.integers(2**31))):
                shape = anchor_shape(self.model.shape, self.recipe, self.plant)
                self.anchor = shape.build().to(self.model.device)
        assert self.anchor
        steps = experience.steps(experience.weighted_rows(self.recipe.regression_steps)[0])
        logged = (self.model.features(steps.state), steps.actions)
        examples = self._examples(self.baseline, data, rng) if self.baseline else logged
        self.anchor.clone.fit(*examples, self.recipe, rng)
        if self.fresh:
            self.anchor.clone.measure_spread(*logged, self.recipe)

    def _examples(self, baseline: Policy, data: Encoded, rng: Generator) -> tuple[Tensor, Tensor]:
        """Features `[M, F]` and the baseline's actions. Those that are taken get noise, so that the
        clone learns to recover, and not to repeat itself (Laskey et al.'s DART)."""
        assert self.validators
        action, wanted = self.model.shape.action, []
        teacher = player_of(baseline, frozen(weights_of(self.encoder)))

        def noisy(rows: int) -> Callable[[Tensor], np.ndarray]:
            act = teacher(rows)

            def disturbed(z: Tensor) -> np.ndarray:
                wanted.append(own := act(z))
                other = self.interface.action.from_uniform(rng.random(own.shape))
                choices = np.where(rng.random((rows, 1)) < _EXAMPLE_NOISE, other, own)
                amounts = (own + _EXAMPLE_NOISE * other).clip(-1, 1)
                return np.where(np.arange(action.size) < len(action.categories), choices, amounts)

            return disturbed

        models, windows = self.validators.models, windows_of(data, self.recipe)
        trial = replay(models, [noisy], windows, disturbances_in(models, windows, rng), rng)
        steps = [(x.z.flatten(0, 2), x.actions.flatten(0, 2), x.alive.flatten()) for x in trial]
        parts = (
            *(torch.stack(x, 1) for x in zip(*steps, strict=True)),
            torch.tensor(np.stack(wanted, 1)),
        )
        z, taken, alive, actions = (upload(x, self.model.device) for x in parts)
        features = self.model.features(self.model.states_along(z, taken))
        return features[alive > 0.5], actions[alive > 0.5]

    def _reward_terms(
        self, replay: Replay, experience: Experience, rng: Generator
    ) -> list[RewardTerm]:
        """To leave the data costs as much as to break a limit."""
        low, high = upload(support_of(replay.training, self.recipe), self.model.device)
        unit = self.recipe.limit_margin * self.model.step_scale
        support = Bounds(low, high, unit, limit_price(replay.training, self.recipe))
        return [*super()._reward_terms(replay, experience, rng), support]

    def _backed_gain(self, data: Encoded, rng: Generator) -> float:
        """Over the clone, for each step, less its standard error. It is not above 0 for a
        controller that breaks limits more often than the clone, or that leaves the data."""
        assert self.validators
        recipe, models, snapshot = self.recipe, self.validators.models, self.snapshot()
        policies = [ControllerPolicy(snapshot), ControllerPolicy(clone_in(snapshot))]
        players: list[Player] = [player_of(policy, policy.encoder) for policy in policies]
        windows = windows_of(data, recipe)
        trial = replay(models, players, windows, disturbances_in(models, windows, rng), rng)
        cost, support = fit_cost(models[0], data, recipe, rng), support_of(data, recipe)
        conduct = conduct_in(trial, self.plant, policies[0].encoder, cost, support)
        own, clone = conduct.returns - limit_price(data, recipe) * conduct.all_breaches
        gain = gain_of((own - clone) / windows.counted.sum(0).mean())
        backed = gain.mean - gain.error
        return backed if conduct.is_safe and conduct.is_supported(recipe) else min(backed, 0)
