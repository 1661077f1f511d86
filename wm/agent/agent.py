"""The agent that users load, and that collection and evaluation run."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from wm.envs.interface import Interface
from wm.envs.observations import Observation


class Policy(Protocol):
    """Batched, with its state passed in and out."""

    def start(self, seeds: Sequence[int]) -> Any:
        """The state at the start of one episode for each seed."""

    def act(self, observations: Observation, state: Any) -> tuple[np.ndarray, Any]:
        """Observations `[B, ...]` to actions `[B, A]`."""


class Agent:
    """Takes a plain environment's observations, and crops, resizes and repeats actions itself."""

    def __init__(self, interface: Interface, policy: Policy) -> None:
        self._interface, self._policy = interface, policy
        self._episodes = 0
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. `seed` fixes the draws of a controller that samples its actions."""
        self._state = self._policy.start([self._episodes if seed is None else seed])
        self._episodes += 1
        self._calls = 0

    def act(self, observation: Any) -> Any:
        """The action for one call of `env.step`."""
        if self._calls % self._interface.action_repeat == 0:
            seen = self._interface.observation.encode(observation)
            batch = {name: array[None] for name, array in seen.items()}
            actions, self._state = self._policy.act(batch, self._state)
            self._decision = (seen, actions[0])
        self._calls += 1
        return self._interface.action.to_env(self._decision[1])


class RecordingAgent(Agent):
    """Keeps what it saw and chose at each decision of the episode."""

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self.decisions: list[tuple[Observation, np.ndarray]] = []

    def act(self, observation: Any) -> Any:
        action = super().act(observation)
        if (self._calls - 1) % self._interface.action_repeat == 0:
            self.decisions.append(self._decision)
        return action
