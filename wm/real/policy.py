"""The trained agent as a policy: V encodes, C acts, M remembers."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from wm.envs import Interface, Observation
from wm.paper.interfaces import Features, State
from wm.models import Controllers, ControllerShape, MdnRnn, Memory, RnnShape, VaeShape
from wm.models.weights import Weights, frozen

PolicyState = tuple[Memory, list[np.random.Generator]]


@dataclass(frozen=True)
class Snapshot:
    """A VAE, an RNN and a controller that belong together."""

    interface: Interface
    vae: Weights[VaeShape]
    rnn: Weights[RnnShape]
    controller: ControllerShape
    parameters: np.ndarray


class ControllerPolicy:
    def __init__(self, snapshot: Snapshot, features_of: Callable[[MdnRnn], Features]) -> None:
        self.vae, self.rnn = frozen(snapshot.vae), frozen(snapshot.rnn)
        self._controller = Controllers(snapshot.controller, torch.tensor(snapshot.parameters)[None])
        self._features = features_of(self.rnn)

    def with_parameters(self, parameters: np.ndarray) -> "ControllerPolicy":
        """Another controller on the same world model."""
        other = copy.copy(self)
        other._controller = Controllers(self._controller.shape, torch.tensor(parameters)[None])
        return other

    def start(self, seeds: Sequence[int]) -> PolicyState:
        return self.rnn.blank(len(seeds)), [np.random.default_rng([seed, 1]) for seed in seeds]

    @torch.inference_mode()
    def restart(self, state: PolicyState, row: int, seed: int) -> None:
        for memory in state[0]:
            memory[row] = 0
        state[1][row] = self.start([seed])[1][0]

    def decide(self, state: State, uniform: np.ndarray) -> np.ndarray:
        """Actions `[B, A]`. A choice among NaNs is NaN, so that it cannot pass for a choice."""
        actions, outputs = self._controller(self._features(state), torch.from_numpy(uniform).T)
        if self.rnn.shape.action.masked:
            actions = self.rnn.shape.action.within_mask(actions, outputs, state.z)
        return np.where(np.isnan(outputs[0].numpy()).any(1)[:, None], np.nan, actions[0].numpy())

    @torch.inference_mode()
    def act(
        self,
        observations: Observation,
        state: PolicyState,
        disturb: Callable[..., Any] = np.asarray,
    ) -> tuple[np.ndarray, PolicyState]:
        """`disturb` changes the actions before the RNN remembers them."""
        (memory, generators), size = state, self.rnn.shape.action.size
        z, _ = self.vae.encode({name: torch.tensor(x) for name, x in observations.items()})
        uniform = np.stack([rng.random(size, np.float32) for rng in generators])
        actions = disturb(self.decide(State(z[None], *(x[None] for x in memory)), uniform))
        if self.rnn.shape.hidden:
            _, memory = self.rnn.remember(z[:, None], torch.from_numpy(actions)[:, None], memory)
        return actions, (memory, generators)
