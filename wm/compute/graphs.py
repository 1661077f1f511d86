"""CUDA graphs: many small kernels launched as one, where launches would set the pace."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

log = logging.getLogger(__name__)

_WARM_UPS = 2
"""Plain calls before the capture, in which cuBLAS and cuDNN set themselves up."""

_forget_workspaces = getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)
"""Around a capture, it gives the graph a cuBLAS workspace of its own. torch frees a shared one with
the first graph that ends."""


def has_graphs(device: torch.device) -> bool:
    return hasattr(getattr(torch, device.type, None), "CUDAGraph")


@cache
def _side_stream(device: torch.device) -> Any:
    """The default stream cannot be captured. Each further one would get a cuBLAS workspace."""
    return torch.get_device_module(device).Stream(device)


@cache
def _living(device: torch.device) -> WeakSet[Any]:
    """A device's graphs share their memory. They run in turn, and their outputs are copied."""
    return WeakSet()


class Graphed:
    """A function from nested tensors to nested tensors, on a device that `has_graphs`.

    A replay repeats the kernels and none of the Python. So whatever changes from call to call must
    be an argument, or be changed in place, and every other tensor that it reads must stay alive.
    Calls with other shapes than the first's run plainly, as all do if the capture fails.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._function, self._device = function, device
        self._cuda = torch.get_device_module(device)
        self._calls, self._graph = 0, None
        self._shapes: list[torch.Size] = []

    def __call__(self, *inputs: Any) -> Any:
        return tree_map(Tensor.clone, self._outputs_for(inputs))

    def _outputs_for(self, inputs: tuple[Any, ...]) -> Any:
        shapes = [tensor.shape for tensor in tree_leaves(inputs)]
        self._shapes = self._shapes or shapes
        if shapes != self._shapes:
            return self._function(*inputs)
        self._calls += 1
        if self._calls <= _WARM_UPS:
            return self._aside(self._function, *inputs)
        if self._calls == _WARM_UPS + 1:
            self._inputs = tree_map(Tensor.clone, inputs)
            self._graph = self._aside(self._capture)
        if self._graph is None:
            return self._function(*inputs)
        for own, given in zip(tree_leaves(self._inputs), tree_leaves(inputs), strict=True):
            own.copy_(given)
        with self._cuda.device(self._device):
            self._graph.replay()
        return self._outputs

    def _aside(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Call it on the side stream, in order with the work before and after."""
        main, side = self._cuda.current_stream(self._device), _side_stream(self._device)
        side.wait_stream(main)
        with self._cuda.device(self._device), self._cuda.stream(side):
            result = function(*inputs)
        main.wait_stream(side)
        return result

    def _capture(self) -> Any:
        """No kernel runs in it."""
        graph, living = self._cuda.CUDAGraph(), _living(self._device)
        other = next(iter(living), None)
        _forget_workspaces()
        self._cuda.empty_cache()  # Nothing else frees the memory of the graphs that have ended.
        try:
            # It makes tensors for the random state, which all later captures write to.
            with torch.inference_mode(False):
                # By default, a thread that pins the next batches would spoil the capture.
                graph.capture_begin(other and other.pool(), capture_error_mode="thread_local")
            try:
                self._outputs = self._function(*self._inputs)
            finally:
                graph.capture_end()
        except RuntimeError as error:
            cause = str(error.__context__ or error).partition("\n")[0]
            log.warning("Going on more slowly, as a CUDA graph cannot be captured: %s", cause)
            living.clear()  # torch may take their memory to be still in this capture.
            return None
        finally:
            _forget_workspaces()
        living.add(graph)
        return graph
