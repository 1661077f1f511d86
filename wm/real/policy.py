"""A trained agent as a policy: the encoder sees, the controller acts, the model remembers."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from wm.envs import Interface, Observation, Policy
from wm.envs.menu import Actions, whole_of
from wm.models import (
    Controllers,
    ControllerShape,
    Memory,
    Model,
    ModelShape,
    State,
    Vae,
    VaeShape,
    Weights,
    frozen,
)

PolicyState = tuple[Memory, list[np.random.Generator]]


@dataclass(frozen=True)
class Snapshot:
    """Networks that belong together. Acting needs no critic, ensemble or validators."""

    interface: Interface
    encoder: Weights[VaeShape]
    model: Weights[ModelShape]
    controller: ControllerShape
    parameters: np.ndarray
    critic: Weights[Any] | None = None
    ensemble: Weights[Any] | None = None
    anchor: Weights[Any] | None = None
    """Where there is one, the controller gives its departure from that."""
    validators: Weights[Any] | None = None
    readings: np.ndarray | None = None
    """`[2, V]`: the least and the greatest vector entries in the run's data. Only in exports."""


class ControllerPolicy:
    def __init__(self, snapshot: Snapshot) -> None:
        self.encoder: Vae = frozen(snapshot.encoder)
        self.model: Model = frozen(snapshot.model)
        self._anchor = frozen(snapshot.anchor) if snapshot.anchor else None
        self._controller = Controllers(snapshot.controller, torch.tensor(snapshot.parameters)[None])
        self._features = snapshot.controller.features_of(self.model)

    def with_parameters(self, parameters: np.ndarray) -> "ControllerPolicy":
        """Another controller on the same world model."""
        other = copy.copy(self)
        other._controller = Controllers(self._controller.shape, torch.tensor(parameters)[None])
        return other

    def start(self, seeds: Sequence[int]) -> PolicyState:
        return self.model.blank(len(seeds)), [np.random.default_rng([seed, 1]) for seed in seeds]

    @torch.inference_mode()
    def restart(self, state: PolicyState, row: int, seed: int) -> None:
        for memory in state[0]:
            memory[row] = 0
        state[1][row] = self.start([seed])[1][0]

    def decide(self, state: State, uniform: np.ndarray) -> np.ndarray:
        """Actions `[B, A]`. A choice among NaNs is NaN, so that it cannot pass for a choice."""
        draws = torch.from_numpy(uniform)
        decision = self._controller(self._features(state), draws)
        if self._anchor:
            decide = partial(self._controller.shape.decision, uniform=draws)
            decision = self._anchor.steer(self.model, state, decision.outputs, decide)
        actions, outputs = (x.numpy()[0] for x in decision.legal(self.model.shape.action, state.z))
        return np.where(np.isnan(outputs).any(1, keepdims=True), np.nan, actions)

    @torch.inference_mode()
    def act(
        self,
        observations: Observation,
        state: PolicyState,
        disturb: Callable[..., Any] = np.asarray,
    ) -> tuple[np.ndarray, PolicyState]:
        """`disturb` changes the actions before the model remembers them."""
        seen = {name: torch.from_numpy(np.array(x)) for name, x in observations.items()}
        return self.act_on_latents(self.encoder.encode(seen)[0], state, disturb)

    @torch.inference_mode()
    def act_on_latents(
        self, z: torch.Tensor, state: PolicyState, disturb: Callable[..., Any] = np.asarray
    ) -> tuple[np.ndarray, PolicyState]:
        (memory, generators), size = state, self.model.shape.action.size
        uniform = np.zeros((z.shape[0], size), np.float32)
        if self._controller.shape.sample:
            uniform = np.stack([rng.random(size, np.float32) for rng in generators])
        now = State(z[None], *(part[None] for part in memory))
        actions = torch.from_numpy(disturb(self.decide(now, uniform))[None])
        if self._anchor:
            actions = self._anchor.within_max_change(self.model, now, actions)
        after = Memory(*(part[0] for part in self.model.observe(now, actions)))
        return actions.numpy()[0], (after, generators)


class Translated:
    """A policy whose actions have other bounds than the environment's, as those of logs may."""

    def __init__(self, policy: Policy | Snapshot, own: Actions, theirs: Actions) -> None:
        self._policy = ControllerPolicy(policy) if isinstance(policy, Snapshot) else policy
        self._own, self._theirs = own, theirs
        self._source = policy
        self.start, self.restart = self._policy.start, self._policy.restart

    def __reduce__(self) -> tuple[Any, ...]:
        return Translated, (self._source, self._own, self._theirs)

    def act(
        self, observations: Observation, state: Any, disturb: Callable[..., Any] = np.asarray
    ) -> tuple[np.ndarray, Any]:
        actions, state = self._policy.act(observations, state)
        if self._own != self._theirs:
            numbers = [whole_of(self._own).flat(self._own.to_env(row)) for row in actions]
            actions = whole_of(self._theirs).from_flat(np.stack(numbers))
        return disturb(actions), state
