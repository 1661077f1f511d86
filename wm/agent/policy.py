"""A trained controller as a policy: V encodes, C acts, M remembers."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch

from wm.agent.snapshot import Snapshot
from wm.envs.observations import Observation
from wm.models.controller import Controllers
from wm.models.lookahead import advantages
from wm.models.rnn import State
from wm.models.weights import frozen_rnn, frozen_vae

PolicyState = tuple[State, list[np.random.Generator]]


class ControllerPolicy:
    def __init__(self, snapshot: Snapshot) -> None:
        self.vae, self.rnn = frozen_vae(snapshot.vae), frozen_rnn(snapshot.rnn)
        self._controller = Controllers(snapshot.controller, torch.tensor(snapshot.parameters)[None])
        self._tables = self.rnn.pointer.tables() if self.rnn.pointer else None

    def with_parameters(self, parameters: np.ndarray) -> "ControllerPolicy":
        """Another controller on the same world model."""
        other = copy.copy(self)
        other._controller = Controllers(self._controller.shape, torch.tensor(parameters)[None])
        return other

    def start(self, seeds: Sequence[int]) -> PolicyState:
        return self.rnn.blank(len(seeds)), [np.random.default_rng([seed, 1]) for seed in seeds]

    @torch.inference_mode()
    def restart(self, state: PolicyState, row: int, seed: int) -> None:
        """Begin a new episode in one row of a batch."""
        for memory in state[0]:
            memory[row] = 0
        state[1][row] = self.start([seed])[1][0]

    def decide(self, z: torch.Tensor, memory: State, uniform: np.ndarray) -> torch.Tensor:
        """`z` `[B, Z]` to actions `[B, A]`."""
        features, maps = torch.cat([z, memory[0]], 1)[None], None
        if self.rnn.forecaster:
            features = advantages(self.rnn, z, memory)[None]
        if self.rnn.pointer and self._tables:
            counts = memory[1][None, :, self.rnn.shape.hidden :]
            maps = self.rnn.pointer.maps(features, counts, self._tables)
        return self._controller.act(features, torch.from_numpy(uniform), maps)[0]

    @torch.inference_mode()
    def act(
        self,
        observations: Observation,
        state: PolicyState,
        disturb: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> tuple[np.ndarray, PolicyState]:
        """`disturb` changes the actions before the RNN remembers them."""
        memory, generators = state
        z, _ = self.vae.encode({name: torch.tensor(x) for name, x in observations.items()})
        size = self.rnn.shape.action.size
        uniform = np.stack([rng.random(size, np.float32) for rng in generators])
        actions = self.decide(z, memory, uniform)
        if disturb:
            actions = torch.from_numpy(disturb(actions.numpy()))
        _, memory = self.rnn.remember(z[:, None], actions[:, None], memory)
        return actions.numpy(), (memory, generators)
