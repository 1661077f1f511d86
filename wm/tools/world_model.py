"""Ask a run's world model "what if"."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wm.data.sequences import encode
from wm.envs import Observation
from wm.errors import BadInput
from wm.logs.encoding import encode_actions, encode_observations, with_columns
from wm.logs.words import in_order, one_hot
from wm.models import Model, State, Transition, frozen
from wm.paper.starts import DreamNoise
from wm.run.folder import Run
from wm.run.world import World

_DREAMS = 256
_MOST_STEPS = 10_000


class Prediction(NamedTuple):
    """A row for each future action. A spread is a standard deviation over dreams."""

    observations: Any
    spread: Any
    rewards: np.ndarray
    reward_spread: np.ndarray
    survival: np.ndarray
    """The chance that the episode has not ended."""


def open_loop(
    model: Model, state: State, actions: Tensor, temperature: float
) -> Iterator[Transition]:
    """Dream the actions `[R, T, A]` from the states `[1, R, ...]`.

    A caller who has seen what really followed may replace a step's `z`.
    """
    noises = DreamNoise(model.shape, range(len(actions)), actions.device)
    for action, noise in zip(actions.unbind(1), noises, strict=False):
        step = model.imagine(state, action[None], noise, temperature)
        yield step
        state = step.state


class WorldModel:
    def __init__(self, run: str | Path) -> None:
        world = World.latest(folder := Run.open(run))
        self._model, self._encoder = frozen(world.rnn), frozen(world.vae)
        self._interface = with_columns(world.store.interface, folder.config().data)

    def _rows(self, values: Any, columns: tuple[str, ...], name: str) -> Any:
        """Numbers as an array; nested values stay a list."""
        words = dict(self._interface.words)
        if isinstance(values, list):
            values = [in_order(columns, row, name, words) for row in values]
        else:
            values = in_order(columns, values, name, words)
        try:
            rows = np.asarray(values, float)
        except (ValueError, TypeError):
            rows = list(values)  # type: ignore[assignment]
        if getattr(rows, "ndim", 1) == 0 or len(rows) > _MOST_STEPS:
            raise BadInput(f"{name} should be a sequence of up to {_MOST_STEPS:,} steps")
        return rows

    def _actions(self, values: Any, name: str) -> Tensor:
        codec = self._interface.action
        if not len(rows := self._rows(values, self._interface.action_columns, name)):
            return torch.zeros(0, codec.size)
        ours, clipped = encode_actions(codec, rows, name)
        if clipped:
            raise BadInput(f"{name}: some lie outside {codec}, where the model knows nothing")
        return torch.tensor(ours)

    def _in_users_units(self, z: Tensor) -> Observation:
        seen = {name: x.numpy().astype(float) for name, x in self._encoder.decode(z).items()}
        if "image" in seen:
            parts = [part for part in self._interface.observation.parts if part.kind == "image"]
            edges = np.cumsum([part.image_shape[2] for part in parts])[:-1]
            pairs = zip(parts, np.split(seen["image"], edges, -1), strict=True)
            seen["image"] = np.concatenate([part.values(levels) for part, levels in pairs], -1)
        return seen

    @torch.no_grad()
    def predict(self, observations: Any, actions: Any, future_actions: Any) -> Prediction:
        """What follows each of `future_actions`, after a history of one or more `observations`.

        `actions` are those taken on the observations. They are one fewer, so that the first future
        action is taken on the last observation; or as many, and the future begins a step later.
        """
        names = self._interface.observation_columns
        rows = self._rows(observations, names, "observations")
        rows = one_hot(rows, names, dict(self._interface.words)) if len(rows) else rows
        past, future = (
            self._actions(actions, "actions"),
            self._actions(future_actions, "future_actions"),
        )
        if not (len(rows) and len(future) and len(rows) - len(past) in (0, 1)):
            counts = (
                f"got {len(rows)} observations, {len(past)} actions and {len(future)} future ones"
            )
            raise BadInput(f"predict needs T + 1 observations, T actions and a future; {counts}")
        z = torch.tensor(
            encode(self._encoder, encode_observations(self._interface, rows, "observations"))[0]
        )
        known, states = len(rows) - 1, self._model.states_along(z[None], past[None])
        start = State(*(x[:, -1:].expand(1, _DREAMS, -1) for x in (states.z, *states.memory)))
        plan, alive = torch.cat([past[known:], future]).expand(_DREAMS, -1, -1), torch.ones(_DREAMS)
        steps = []
        for dreamt in open_loop(self._model, start, plan, 1.0):
            alive = alive * dreamt.survival[0]
            values = self._in_users_units(dreamt.state.z[0]) | {"reward": dreamt.reward[0].numpy()}
            moments = {name: (x.mean(0), x.std(0)) for name, x in values.items()}
            steps.append(moments | {"alive": (alive.mean().numpy(),) * 2})
        mean, spread = (
            {name: np.stack([step[name][n] for step in steps[-len(future) :]]) for name in steps[0]}
            for n in range(2)
        )
        rest = (mean.pop("reward"), spread.pop("reward"), mean.pop("alive"))
        del spread["alive"]
        seen, unsure = (x if len(x) > 1 else x.popitem()[1] for x in (mean, spread))
        return Prediction(seen, unsure, *rest)
