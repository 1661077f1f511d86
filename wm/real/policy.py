"""A trained agent as a policy: the encoder sees, the controller acts, the model remembers."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from wm.envs import Interface, Observation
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
    """Networks that belong together. Acting needs neither the critic nor the ensemble."""

    interface: Interface
    encoder: Weights[VaeShape]
    model: Weights[ModelShape]
    controller: ControllerShape
    parameters: np.ndarray
    critic: Weights[Any] | None = None
    ensemble: Weights[Any] | None = None
    readings: np.ndarray | None = None
    """`[2, V]`: the least and the greatest vector entries in the run's data. Only in exports."""


class ControllerPolicy:
    def __init__(self, snapshot: Snapshot) -> None:
        self.encoder: Vae = frozen(snapshot.encoder)
        self.model: Model = frozen(snapshot.model)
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
        decision = self._controller(self._features(state), torch.from_numpy(uniform))
        actions, outputs = decision.legal(self.model.shape.action, state.z)
        return np.where(np.isnan(outputs[0].numpy()).any(1)[:, None], np.nan, actions[0].numpy())

    @torch.inference_mode()
    def act(
        self,
        observations: Observation,
        state: PolicyState,
        disturb: Callable[..., Any] = np.asarray,
    ) -> tuple[np.ndarray, PolicyState]:
        """`disturb` changes the actions before the model remembers them."""
        (memory, generators), size = state, self.model.shape.action.size
        z, _ = self.encoder.encode({name: torch.tensor(x) for name, x in observations.items()})
        uniform = np.stack([rng.random(size, np.float32) for rng in generators])
        actions = disturb(self.decide(State(z[None], *(x[None] for x in memory)), uniform))
        memory = self.model.observe(State(z, *memory), torch.from_numpy(actions))
        return actions, (memory, generators)
