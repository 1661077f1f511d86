"""Describe how the models talk to a user's environment."""

from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from wm.config import CollectConfig, EnvConfig
from wm.envs.actions import action_codec
from wm.envs.making import Env, explained_env
from wm.envs.masks import MASK, encode_mask, offered_mask
from wm.envs.menu import Actions, menu_of
from wm.envs.observations import Observation, ObservationCodec
from wm.envs.reading import observation_codec, wants_samples
from wm.errors import BadInput, explained
from wm.pool import extended_timeout
from wm.seeds import private_global_random

_TRIES = 8
_RESETS = 8


@dataclass(frozen=True)
class Interface:
    """All that an agent needs to know about its environment."""

    env_id: str
    observation: ObservationCodec
    action: Actions
    action_repeat: int
    time_limit: int
    """In calls of `step`."""
    render: bool
    observation_columns: tuple[str, ...] = ()
    action_columns: tuple[str, ...] = ()
    """Their names in the table that was learned from."""
    words: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Its columns of categories, with their words. The vector has a number for each word."""

    @property
    def observation_names(self) -> list[str]:
        """One for each number of the vector."""
        parts = [part for part in self.observation.parts if part.kind != "image"]
        own = [f"{part.name}[{number}]" for part in parts for number in range(part.length)]
        named, words = [], dict(self.words)
        for name in self.observation_columns:
            named += [f"{name}={word}" for word in words[name]] if name in words else [name]
        return named if len(named) == len(own) else own

    @property
    def decisions(self) -> int:
        """The most decisions in an episode."""
        return -(-self.time_limit // self.action_repeat)

    def encode(self, observation: Any, mask: Any = None) -> Observation:
        """With the environment's action mask, if one is honoured. None allows every action."""
        seen = self.observation.encode(observation)
        return seen | {"mask": encode_mask(self.action, mask)} if self.observation.mask else seen

    def fits(self, other: "Interface") -> bool:
        """Whether the spaces are the same, however they are read."""
        own, theirs = self.observation, other.observation
        return self.action == other.action and own.layout == theirs.layout

    def described(self) -> dict[str, str]:
        """How each entry of the observation is read, and the action."""
        lines = {
            part.name: part.described(self.observation.size) for part in self.observation.parts
        }
        for name, places in self.observation.places.items():
            angles = [str(x - places.start) for x in self.observation.angles if x in places]
            if angles:
                lines[name] += f", with {'angles' if angles[1:] else 'an angle'} at "
                lines[name] += ", ".join(angles)
        lines |= dict.fromkeys(self.observation.left_out, "left out")
        masked = ", within its action mask" if self.observation.mask else ""
        whole = None if self.observation.parts[0].path else lines["observation"]
        seen = whole or "; ".join(f"{name} is {how}" for name, how in lines.items())
        return {"observation": seen, "action": f"{self.action}{masked}"}


def _shown(env: Env, settings: EnvConfig, seed: int) -> tuple[Any, Any]:
    """A first observation, and its action mask. A reset that fails gets other seeds."""
    for attempt in range(_TRIES - 1):
        try:
            sample, mask = _reset(env, settings, seed + attempt * _RESETS)
            if _is_finite(sample):
                return sample, mask
        except Exception as error:
            if explained(error):
                raise
    return _reset(env, settings, seed)


def _is_finite(sample: Any) -> bool:
    if isinstance(sample, dict | tuple):
        return all(map(_is_finite, sample.values() if isinstance(sample, dict) else sample))
    numbers = np.asarray(sample)
    return numbers.dtype.kind != "f" or bool(np.isfinite(numbers).all())


def _reset(env: Env, settings: EnvConfig, seed: int) -> tuple[Any, Any]:
    sample, info = env.reset(seed=seed)
    if settings.render:
        sample = env.render() if env.render_mode == "rgb_array" else None
        if not isinstance(sample, np.ndarray):
            raise BadInput(f"{settings.id} renders no rgb_array frames", "env.render")
    mask = None if settings.read.get(MASK) == "ignore" else offered_mask(env, info)
    return deepcopy(sample), mask


@extended_timeout()
@private_global_random(0)
def probe_env(settings: EnvConfig, collect: CollectConfig) -> Interface:
    """Make and reset the environment, refusing what cannot work. It takes no step."""
    with closing(explained_env(settings)) as env:
        whole = action_codec(env.action_space)
        action = menu_of(whole, settings.actions) if settings.actions else whole
        if collect.policy == "suggested" and not hasattr(env.unwrapped, "suggest_action"):
            raise BadInput(f"{settings.id} has no method suggest_action(rng)", "collect.policy")
        space, (sample, mask) = env.observation_space, _shown(env, settings, 0)
        if settings.render:
            space = spaces.Box(0, 255, sample.shape, np.uint8)
        more = range(1, _RESETS if wants_samples(space, sample) else 1)
        samples = [sample, *(_shown(env, settings, seed)[0] for seed in more)]
    codec = observation_codec(space, samples, settings)
    if mask is not None:
        codec = replace(codec, mask=sum(action.categories))
    timing = (settings.action_repeat, env.limit)
    interface = Interface(settings.id, codec, action, *timing, settings.render)
    interface.encode(sample, mask)
    return interface
