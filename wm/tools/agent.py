"""The agent that users load."""

from typing import Any

from wm.envs import Interface, Policy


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
            self._actions, self._state = self._policy.act(batch, self._state)
        self._calls += 1
        return self._interface.action.to_env(self._actions[0])
