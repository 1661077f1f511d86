"""The controller in use today, as a policy."""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from wm.envs import Interface, Observation
from wm.envs.masks import made_legal
from wm.envs.menu import Actions
from wm.errors import BadInput
from wm.logs.encoding import encode_actions
from wm.logs.words import in_order

Controller = Callable[[Any], Any]
"""From an observation to an action, both as the user has them, through one episode."""

_KEY = "plant.baseline"


@dataclass(frozen=True)
class Resting:
    """The middle of each amount's range, and the first of each choice."""

    codec: Actions

    def start(self, seeds: Sequence[int]) -> None:
        return None

    def restart(self, state: None, row: int, seed: int) -> None:
        """It has no memory."""

    def act(
        self, observations: Observation, state: None, disturb: Callable[..., Any] = np.asarray
    ) -> tuple[np.ndarray, None]:
        rows = len(next(iter(observations.values())))
        actions = np.zeros((rows, self.codec.size), np.float32)
        return disturb(_legal(self.codec, actions, observations)), state


class UsersController:
    """A function, or an object or a class with `act` or `predict`."""

    def __init__(self, source: Any, interface: Interface) -> None:
        """`source` is that thing, or its name as `module:name`."""
        self._source, self._interface = source, interface
        self.clipped = 0
        """The numbers that it has given beyond the action's bounds."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker cannot import a lambda, or the class of a notebook."""
        with _blaming("cannot be sent to the workers, so pass debug=True"):
            return _loaded, (cloudpickle.dumps(self._source), self._interface)

    def __copy__(self) -> "UsersController":
        return self

    def start(self, seeds: Sequence[int]) -> list[Controller]:
        with _blaming("cannot be used"):
            named = isinstance(self._source, str)
            source = pkgutil.resolve_name(self._source) if named else self._source
            return [_begun(source) for _ in seeds]

    def restart(self, state: list[Controller], row: int, seed: int) -> None:
        (state[row],) = self.start([seed])

    def act(
        self,
        observations: Observation,
        state: list[Controller],
        disturb: Callable[..., Any] = np.asarray,
    ) -> tuple[np.ndarray, list[Controller]]:
        interface = self._interface
        pairs = zip(state, _as_the_user_has_them(observations["vector"], interface), strict=True)
        with _blaming("failed on an observation"):
            own = [controller(seen) for controller, seen in pairs]
        try:
            names, words = interface.action_columns, dict(interface.words)
            own = [in_order(names, action, "its action", words) for action in own]
            actions, clipped = encode_actions(interface.action, own, f"it gave {own[0]!r:.60}")
        except BadInput as error:
            raise BadInput(str(error), _KEY) from None
        self.clipped += clipped
        return disturb(_legal(interface.action, actions, observations)), state


def _loaded(data: bytes, interface: Interface) -> UsersController:
    return UsersController(cloudpickle.loads(data), interface)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise BadInput(f"the baseline {what}: {type(error).__name__}: {error}", _KEY) from None


def _legal(codec: Actions, actions: np.ndarray, observations: Observation) -> np.ndarray:
    for row, mask in enumerate(observations.get("mask", ())):
        actions[row] = made_legal(codec, actions[row], mask)
    return actions


def _begun(source: Any) -> Controller:
    """Each episode has an object of its own, as many run side by side. One that only has `predict`
    hands its state out, and may be large, so it is shared."""
    if inspect.isclass(source):
        source = source()
    elif hasattr(source, "reset") or hasattr(source, "act") or not hasattr(source, "predict"):
        source = copy.deepcopy(source)
    if hasattr(source, "reset"):
        source.reset()
    if hasattr(source, "predict") and not hasattr(source, "act"):
        return _predicting(source.predict)
    controller: Controller = getattr(source, "act", source)
    if not callable(controller):
        raise TypeError("it is no function, and has neither `act` nor `predict`")
    with suppress(ValueError):  # Compiled code may have no signature.
        inspect.signature(controller).bind("an observation")
    return controller


def _predicting(predict: Callable[..., Any]) -> Controller:
    """With `deterministic`, it is taken to work as in Stable-Baselines3."""
    parameters, options = inspect.signature(predict).parameters, {"deterministic": True}
    if "deterministic" not in parameters:
        return predict

    def act(seen: Any) -> Any:
        action, state = predict(seen, **options)
        options.update({"state": state} if "state" in parameters else {})
        return action

    return act


def _as_the_user_has_them(vectors: np.ndarray, interface: Interface) -> list[Any]:
    """As the environment gave them, or as a table's rows, with words where it had some."""
    codec, words = interface.observation, dict(interface.words)
    if set(interface.observation_columns) & set(words):
        kinds = [words.get(name, ()) for name in interface.observation_columns]
        columns = np.split(vectors, np.cumsum([len(x) or 1 for x in kinds])[:-1], 1)
        pairs = zip(columns, kinds, strict=True)
        cells = [np.array(own, object)[x.argmax(1)] if own else x[:, 0] for x, own in pairs]
        return list(np.stack(cells, 1))
    roots: list[dict[Any, Any]] = [{} for _ in vectors]
    for part in codec.parts:
        own: Any = vectors[:, codec.places[part.name]]
        if part.kind == "vector":
            own = own.reshape(len(own), *part.shape)
        else:
            entries = np.split(own, np.cumsum(part.shape)[:-1], 1)
            own = np.stack([entry.argmax(1) for entry in entries], 1) + part.offsets
            own = own if len(part.shape) > 1 else own[:, 0]
        *outer, last = ("", *part.path)
        for inside, value in zip(roots, own, strict=True):
            for name in outer:
                inside = inside.setdefault(name, {})
            inside[last] = value
    return [root[""] for root in roots]
