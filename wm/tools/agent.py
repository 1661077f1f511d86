"""The agent that users load."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wm.envs import Observation
from wm.envs.actions import Composite
from wm.envs.masks import MASK, encode_mask, made_legal
from wm.envs.observations import at
from wm.errors import BadInput, RunFailed
from wm.logs.words import acted, observed
from wm.models import Memory
from wm.real.policy import ControllerPolicy, Snapshot

AgentState = tuple[np.ndarray, ...]
"""For each row: the model's memory in parts, the last action, and the episode's calls so far."""


class Agent:
    """Takes a plain environment's observations, and crops, resizes and repeats actions itself."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._interface, self._policy = snapshot.interface, ControllerPolicy(snapshot)
        steady = replace(snapshot, controller=replace(snapshot.controller, sample=False))
        self._steady = ControllerPolicy(steady) if snapshot.controller.sample else self._policy
        self._episodes = 0
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. `seed` fixes the draws of a controller that samples its actions."""
        _, (self._rng,) = self._policy.start([self._episodes if seed is None else seed])
        self._episodes += 1
        self._state = self._blank(1)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action for one call of `env.step`. `action_mask` may be the `info` that holds it."""
        if isinstance(action_mask, Mapping) and MASK in action_mask:
            action_mask = action_mask[MASK]
        observation = observed(self._interface, observation, "the observation")
        seen = self._encoded(observation, action_mask)
        actions, self._state = self._step(seen, self._state, self._policy)
        return acted(self._interface, actions[0])

    def predict(
        self,
        observation: Any,
        state: AgentState | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, AgentState]:
        """As in Stable-Baselines3: for one observation or a batch. Pass the state back in."""
        first = self._interface.observation.parts[0]
        observation = observed(self._interface, observation, "the observation")
        leaf = np.asarray(at(observation, first.path))
        batched = leaf.ndim > len(first.shape) or leaf.size != first.numbers
        if first.kind == "categories" and len(first.shape) == 1:
            batched = leaf.ndim > 0
        seen = self._encoded(observation, action_masks, leaf.shape[:batched])
        starts = False if episode_start is None else episode_start
        starts = np.broadcast_to(starts, len(leaf) if batched else 1)
        policy = self._steady if deterministic else self._policy
        actions, state = self._step(seen, self._resumed(state, starts), policy)
        return self._acted(actions) if batched else acted(self._interface, actions[0]), state

    def _acted(self, actions: np.ndarray) -> np.ndarray:
        """A batch in the user's form. Dicts, tuples and words are made row by row."""
        interface = self._interface
        if not (interface.words or isinstance(interface.action, Composite)):
            return np.asarray(interface.action.to_env(actions))
        own = [acted(interface, action) for action in actions]
        return np.fromiter(own, object) if isinstance(own[0], dict | tuple) else np.array(own)

    def _encoded(self, observation: Any, masks: Any, batch: tuple[int, ...] = ()) -> Observation:
        """Always with a batch axis."""
        try:
            seen = self._interface.observation.encode(observation, batch)
        except RunFailed:
            raise BadInput("an observation holds NaN or infinity, so there is no action") from None
        except BadInput as error:
            if self._interface.render:
                raise BadInput(f"{error}. This agent takes the frames of env.render()") from None
            raise
        seen = seen if batch else {name: x[None] for name, x in seen.items()}
        if not self._interface.observation.mask:
            return seen
        rows = [_row(masks, row) for row in range(*batch)] if batch else [masks]
        if any(mask is None for mask in rows):
            ways = "act(observation, action_mask), or predict(..., action_masks=masks)"
            raise BadInput(f"this agent needs its environment's action mask: call {ways}")
        return seen | {"mask": np.stack([encode_mask(self._interface.action, x) for x in rows])}

    def _blank(self, count: int) -> AgentState:
        memory = (x.numpy() for x in self._policy.model.blank(count))
        actions = np.zeros((count, self._interface.action.size), np.float32)
        return *memory, actions, np.zeros((count, 1), int)

    def _resumed(self, state: AgentState | None, starts: np.ndarray) -> AgentState:
        """A user's state, blank in the rows where an episode starts."""
        blank = self._blank(count := len(starts))
        if state is None:
            return blank
        if [np.shape(x) for x in state] != [x.shape for x in blank]:
            raise BadInput(f"state should be None, or what predict gave for {count} observation(s)")
        if not all(np.isfinite(x).all() for x in state):
            raise BadInput("state holds NaN or infinity; pass what predict gave, or None")
        return tuple(np.where(starts[:, None], *pair) for pair in zip(blank, state, strict=True))

    def _step(
        self, seen: Observation, state: AgentState, policy: ControllerPolicy
    ) -> tuple[np.ndarray, AgentState]:
        codec = self._interface.action
        *memory, actions, calls = state
        due = calls[:, 0] % self._interface.action_repeat == 0
        if due.all():
            *memory, actions = self._decided(seen, memory, policy)
        else:
            *memory, actions = parts = [x.copy() for x in (*memory, actions)]
            if due.any():
                own = {name: x[due] for name, x in seen.items()}
                decided = self._decided(own, [x[due] for x in memory], policy)
                for part, values in zip(parts, decided, strict=True):
                    part[due] = values
        for row, mask in enumerate(seen.get("mask", ())):
            actions[row] = made_legal(codec, actions[row], mask)
        return actions, (*memory, actions, calls + 1)

    def _decided(
        self, seen: Observation, memory: list[np.ndarray], policy: ControllerPolicy
    ) -> list[np.ndarray]:
        """The parts of the next memory, and then the actions."""
        before = Memory(*map(torch.from_numpy, memory)), [self._rng] * len(memory[0])
        actions, (after, _) = policy.act(seen, before)
        return [*(part.numpy() for part in after), actions]


def _row(batch: Any, row: int) -> Any:
    if batch is None:
        return None
    if isinstance(batch, Mapping):
        return {name: _row(inner, row) for name, inner in batch.items()}
    return tuple(_row(inner, row) for inner in batch) if isinstance(batch, tuple) else batch[row]
