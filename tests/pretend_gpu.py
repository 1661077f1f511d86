"""A device named `pretend` that computes on the CPU, and refuses what a GPU would.

- One operation cannot mix its tensors with the CPU's, apart from copies, indices and scalars.
- It has no float64, as MPS has none, and numpy cannot read it.
- Its `CUDAGraph` records operations without their effects, and a replay repeats those and no
  Python. Waiting for a value or copying from the CPU spoils a capture.

Importing this changes torch for good, so only processes of their own do. It leans on torch's
experimental Python backend.
"""

from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten
counts = Counter()
"""Of `operations` that Python launched, `captures`, `replays`, the bytes that were `sent` to the
device, `waits` for a value, and `stalls`: those waits that follow work launched since the last."""

_COPIES = {aten.copy_, aten._to_copy, aten.to}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAITING = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.equal}


class Graph:
    capturing = None
    unfinished = False

    def pool(self):
        return None

    def capture_begin(self, pool, capture_error_mode):
        counts["captures"] += 1
        self.operations, self.overwritten, Graph.capturing = [], [], self

    def capture_end(self):
        Graph.capturing = None
        with torch.inference_mode():
            for tensor, before in reversed(self.overwritten):
                tensor.copy_(before)

    def record(self, operation, args, kwargs):
        given = {argument.name: x for argument, x in zip(operation._schema.arguments, args)}  # noqa: B905
        written = [a.name for a in operation._schema.arguments if a.is_write]
        if torch.Tag.inplace_view not in operation.tags:
            changed = _tensors([(given | kwargs).get(name) for name in written])
            self.overwritten += [(x, x.clone()) for x in changed]
        result, read = operation(*args, **kwargs), set(map(_memory, _tensors((args, kwargs))))
        made = [(n, x.detach()) for n, x in enumerate(_tensors(result)) if _memory(x) not in read]
        self.overwritten += [(x, torch.full_like(x, 7)) for _, x in made]
        if made or (written and torch.Tag.inplace_view not in operation.tags):
            frozen = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
            self.operations.append((operation, *frozen, made))
        return result

    @torch.inference_mode()
    def replay(self):
        counts["replays"] += 1
        Graph.unfinished = True
        for operation, args, kwargs, made in self.operations:
            result = _tensors(operation(*args, **kwargs))
            for place, tensor in made:
                tensor.copy_(result[place])


def _tensors(nested):
    return [x for x in tree_leaves(nested) if isinstance(x, torch.Tensor)]


def _memory(tensor):
    return tensor.untyped_storage().data_ptr()


class Module(_DummyBackendModule):
    CUDAGraph = Graph
    device = stream = nullcontext

    def Stream(self, _):
        return SimpleNamespace(wait_stream=lambda _: None)

    current_stream = Stream

    def empty_cache(self):
        pass


_setup_privateuseone_for_python_backend("pretend", Module())
DEVICE = torch.device("pretend", 0)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("this device has no float64")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        self.held = held
        return self

    def __repr__(self):
        return f"Remote({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, operation.overloadpacket
        counts["operations"] += 1
        local = [x for x in _tensors((args, kwargs)) if not isinstance(x, Remote) and x.dim()]
        crossing = kind in _COPIES or (kind in _INDEXING and isinstance(args[0], Remote))
        if local and not crossing:
            raise RuntimeError(f"{operation} got tensors on two devices")
        named = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.device)]
        leaving = any(x.type == "cpu" for x in named)
        waiting = leaving or (kind is aten.copy_ and not isinstance(args[0], Remote))
        masked = kind is aten.index and any(x.dtype == torch.bool for x in _tensors(args[1]))
        waiting = waiting or masked or kind in _WAITING
        counts["waits"] += waiting
        counts["stalls"] += waiting and Graph.unfinished
        counts["sent"] += 0 if waiting else sum(x.nbytes for x in local)
        Graph.unfinished = not waiting and (Graph.unfinished or not operation.is_view)
        if Graph.capturing and (waiting or local):
            raise RuntimeError(f"{operation} is not permitted during a capture")

        own = {id(getattr(x, "held", x)): x for x in _tensors((args, kwargs))}
        args, kwargs = tree_map_only(Remote, lambda x: x.held, (args, kwargs))
        args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (args, kwargs))
        run = Graph.capturing.record if Graph.capturing else lambda f, a, k: f(*a, **k)
        result = run(operation, args, kwargs)
        if leaving:
            return result.clone()

        def remote(x):
            if id(x) in own and torch.Tag.inplace_view not in operation.tags:
                return own[id(x)]
            # A view of an ordinary tensor is one too, even in inference mode.
            with torch.inference_mode(x.is_inference()):
                return Remote(x)

        return tree_map_only(torch.Tensor, remote, result)


_KERNELS = torch.library.Library("aten", "IMPL")


def _empty(size, dtype=None, memory_format=None, **_):
    return Remote(torch.empty(size, dtype=dtype, memory_format=memory_format))


def _empty_strided(size, stride, dtype=None, **_):
    return Remote(torch.empty_strided(size, stride, dtype=dtype))


def _copy(source, target, non_blocking=False):
    return Remote.__torch_dispatch__(aten.copy_.default, (), (target, source))


def _arange(start, end, step=1, dtype=None, **_):
    return Remote(torch.arange(start, end, step, dtype=dtype))


def _lstm_cell(from_input, from_h, cell, input_bias, h_bias):
    entry, keep, update, out = (from_input + from_h + input_bias + h_bias).chunk(4, 1)
    cell = keep.sigmoid() * cell + entry.sigmoid() * update.tanh()
    return out.sigmoid() * cell.tanh(), cell, cell


_KERNELS.impl("empty.memory_format", _empty, "PrivateUse1")
_KERNELS.impl("empty_strided", _empty_strided, "PrivateUse1")
_KERNELS.impl("_copy_from", _copy, "PrivateUse1")
_KERNELS.impl("arange", lambda end, **options: _arange(0, end, **options), "PrivateUse1")
_KERNELS.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
