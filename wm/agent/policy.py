"""A trained controller as a policy: V encodes, C acts, M remembers."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from wm.agent.snapshot import Snapshot
from wm.envs.observations import Observation
from wm.models.controller import Controllers
from wm.models.rnn import State
from wm.models.weights import frozen_rnn, frozen_vae

PolicyState = tuple[State, list[np.random.Generator]]


class ControllerPolicy:
    def __init__(self, snapshot: Snapshot) -> None:
        self.vae, self.rnn = frozen_vae(snapshot.vae), frozen_rnn(snapshot.rnn)
        self._controller = Controllers(snapshot.controller, torch.tensor(snapshot.parameters)[None])
        self._map_weights = self.rnn.pointer.weights() if self.rnn.pointer else None

    def with_parameters(self, parameters: np.ndarray) -> "ControllerPolicy":
        """Another controller on the same world model."""
        other = copy.copy(self)
        other._controller = Controllers(self._controller.shape, torch.tensor(parameters)[None])
        return other

    def start(self, seeds: Sequence[int]) -> PolicyState:
        blank = torch.zeros(len(seeds), self.rnn.shape.hidden)
        return (blank, blank), [np.random.default_rng([seed, 1]) for seed in seeds]

    def decide(self, z: torch.Tensor, h: torch.Tensor, uniform: np.ndarray) -> torch.Tensor:
        """`z` `[B, Z]` and `h` `[B, H]` to actions `[B, A]`."""
        features, pointer = torch.cat([z, h], 1)[None], self.rnn.pointer
        maps = pointer.maps(features, self._map_weights) if pointer else None
        return self._controller.act(features, torch.from_numpy(uniform), maps)[0]

    @torch.inference_mode()
    def act(self, observations: Observation, state: PolicyState) -> tuple[np.ndarray, PolicyState]:
        memory, generators = state
        z, _ = self.vae.encode({name: torch.tensor(x) for name, x in observations.items()})
        size = self.rnn.shape.action.size
        uniform = np.stack([rng.random(size, np.float32) for rng in generators])
        actions = self.decide(z, memory[0], uniform)
        _, memory = self.rnn.remember(z[:, None], actions[:, None], memory)
        return actions.numpy(), (memory, generators)
