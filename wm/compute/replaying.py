"""A function of any Python objects as a CUDA graph, which is captured once for a whole run.

Pickle takes the function and its arguments apart. Their tensors, `Varying` numbers and random
generators become the graph's inputs. All that is left, with the tensors' shapes, chooses the graph.
So the objects may be new in each round. Only a change in a global variable goes unnoticed.
"""

import io
import math
import pickle
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

import cloudpickle
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from wm.compute.devices import upload
from wm.compute.graphs import Graphed, has_graphs

Function = TypeVar("Function", bound=Callable[..., Any])

_KEPT_GRAPHS = 48
"""A round takes about a dozen. Each holds a copy of its inputs."""
_SMALLEST_BATCH = 256


class Varying(float):
    """A number whose every value must not get a graph of its own. A graph sees it as a tensor."""


class _Draws:
    """Stands for a generator in a graph. The first call shows how many numbers each one needs."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.used = device, 0
        self._numbers: Tensor | None = None

    def fill_(self, rng: Generator) -> None:
        self._rng = rng
        if self.used:
            numbers = uniform(rng, (self.used,), self.device)
            self._numbers = numbers if self._numbers is None else self._numbers.copy_(numbers)

    def take(self, size: tuple[int, ...]) -> Tensor:
        first = self.used
        self.used += math.prod(size)
        if self._numbers is None:
            return uniform(self._rng, size, self.device)
        return self._numbers[first : self.used].view(size)


def uniform(rng: Generator | _Draws, size: tuple[int, ...], device: torch.device) -> Tensor:
    """The one way in which a `replayed` function may draw. Each device gets the same numbers."""
    if isinstance(rng, _Draws):
        return rng.take(size)
    return upload(torch.from_numpy(rng.random(size, np.float32)), device)


def batch_size_for(count: int, device: torch.device) -> int:
    """At least `count`. Each size takes a graph, so there must be few."""
    return max(_SMALLEST_BATCH, 2 ** (count - 1).bit_length()) if has_graphs(device) else count


def replayed(function: Function, device: torch.device, changes: bool = False) -> Function:
    """Where the device has no graphs, the function itself.

    Of what the function holds, only the tensors' values may change after this call. It may change
    those itself only with `changes`. It must change no argument, and never wait for the device.
    """
    if not has_graphs(device):
        return function
    return cast(Function, partial(_replay, *_apart(function), device, changes))


def _replay(layout: bytes, held: list[Any], device: torch.device, changes: bool, *args: Any) -> Any:
    of_args, given = _apart(args)
    call, graph = _graph_for(layout, of_args, device, torch.is_inference_mode_enabled())
    call.take(held, given)
    outputs = graph()
    if changes:
        places = [place for place, leaf in enumerate(held) if isinstance(leaf, Tensor)]
        _copy([held[place] for place in places], [call.held[place] for place in places])
    return _together(call.of_result, outputs)


class _Call:
    """A function and its arguments, rebuilt around inputs that stay in one place. The calls before
    the capture use those too, so that all round alike."""

    def __init__(self, layout: bytes, of_args: bytes, device: torch.device) -> None:
        self._layouts, self._device = (layout, of_args), device
        self.held: list[Any] = []
        self._given: list[Any] = []

    def take(self, held: list[Any], given: list[Any]) -> None:
        if not (self.held or self._given):
            self.held, self._given = ([*map(self._stand_in, own)] for own in (held, given))
        _copy(self.held + self._given, held + given)

    def _stand_in(self, leaf: Any) -> Any:
        if isinstance(leaf, nn.Parameter):
            return nn.Parameter(torch.empty_like(leaf), leaf.requires_grad)
        if isinstance(leaf, Tensor):
            return torch.empty_like(leaf)
        if isinstance(leaf, Varying):
            return torch.empty((), device=self._device)
        return _Draws(self._device)

    def __call__(self) -> list[Tensor]:
        for leaf in self.held + self._given:
            if isinstance(leaf, _Draws):
                leaf.used = 0
            else:
                leaf.grad = None  # A failed capture leaves some that were never computed.
        function, args = map(_together, self._layouts, (self.held, self._given))
        self.of_result, outputs = _apart(function(*args))
        return outputs


@lru_cache(_KEPT_GRAPHS)
def _graph_for(
    layout: bytes, of_args: bytes, device: torch.device, inference_mode: bool
) -> tuple[_Call, Graphed]:
    call = _Call(layout, of_args, device)
    return call, Graphed(call, device)


forget_graphs = _graph_for.cache_clear


@torch.no_grad()
def _copy(targets: list[Any], sources: list[Any]) -> None:
    """Most are copied by one kernel, which takes only tensors of one type and like layouts."""
    alike = []
    for target, source in zip(targets, sources, strict=True):
        if not isinstance(source, Tensor):
            target.fill_(source)
        elif not source.numel():
            continue
        elif source.dtype == torch.float32 and source.stride() == target.stride():
            alike.append((target, source))
        else:
            target.copy_(source)
    if alike:
        torch._foreach_copy_(*zip(*alike, strict=True))


def _leaf(number: int, description: object) -> Any:
    """Its name in a pickle stands for an input."""
    raise NotImplementedError


class _Splitter(cloudpickle.Pickler):
    leaves: list[Any]

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Tensor) and not thing.is_cpu:
            about: object = (*thing.shape, *thing.stride(), thing.dtype, thing.requires_grad)
        elif isinstance(thing, Varying | Generator):
            about = type(thing)
        else:
            return super().reducer_override(thing)
        self.leaves.append(thing)
        return _leaf, (len(self.leaves) - 1, str(about))


class _Joiner(pickle.Unpickler):
    leaves: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _leaf.__name__):
            leaves = self.leaves  # A cycle through its memo would keep them on the device.
            return lambda number, _: leaves[number]
        return super().find_class(module, name)


def _apart(thing: Any) -> tuple[bytes, list[Any]]:
    """Its layout, and the leaves that the layout leaves out."""
    splitter = _Splitter(file := io.BytesIO())
    splitter.leaves = []
    splitter.dump(thing)
    return file.getvalue(), splitter.leaves


def _together(layout: bytes, leaves: list[Any]) -> Any:
    joiner = _Joiner(io.BytesIO(layout))
    joiner.leaves = leaves
    return joiner.load()
