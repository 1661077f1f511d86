"""Choose where the models run."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
from torch import Tensor

from wm.compute.compiler import cpp_compiler
from wm.errors import BadInput
from wm.files import Arrays

log = logging.getLogger(__name__)

_PREFETCHED = 4


def _fault(device: torch.device) -> str | None:
    """torch also lists the GPUs that it has no kernels for. Only an operation tells."""
    try:
        (torch.ones(1, device=device) + 1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return f"torch {torch.__version__} cannot compute on {device}: {cause}"
    return None


@cache
def _automatic(gpus: int) -> torch.device:
    """All GPUs, or else the first that works, or else the CPU."""
    faults = {gpu: _fault(gpu) for gpu in (torch.device("cuda", index) for index in range(gpus))}
    working = [gpu for gpu, fault in faults.items() if not fault]
    if len(working) == gpus:
        return torch.device("cuda" if gpus else "cpu")
    device = working[0] if working else torch.device("cpu")
    log.warning("Using %s, as %s", device, next(filter(None, faults.values())))
    return device


def resolve_device(name: str) -> torch.device:
    """The device of a `device` setting. One that is missing is an error, not a fall back."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return _automatic(gpus)
    kind, _, index = name.partition(":")
    if kind == "cuda" and int(index or 0) >= gpus:
        found = f"{gpus} CUDA device(s)" if gpus else "no CUDA device"
        raise BadInput(f"{name} is not available: torch {torch.__version__} sees {found}", "device")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise BadInput(f"mps is not available to torch {torch.__version__} here", "device")
    for fault in filter(None, map(_fault, spread(name))):
        advice = "Install a build of torch that supports it, or choose another device, such as cpu"
        raise BadInput(f"{fault}. {advice}", "device")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def spread(name: str) -> list[torch.device]:
    """The devices that workers share out: for `cuda` without an index, every GPU."""
    if name == "cuda":
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [torch.device(name)]


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Natively: where it is emulated, a matrix product takes up to 15 times as long."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities()
    native = features.get("avx512_bf16") or features.get("amx_bf16")
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # By ATEN_CPU_CAPABILITY too.
    return device.type == "cpu" and bool(native) and allowed


def rounding() -> dict[str, str]:
    """What decides how this machine's sums round. The compiler matters to long evolutions."""
    precision = "bfloat16" if has_bfloat16(torch.device("cpu")) else "float32"
    vectors = torch.backends.cpu.get_cpu_capability()
    facts = {"torch": str(torch.__version__), "vectors": vectors, "precision": precision}
    return facts | {"compiler": cpp_compiler() or "none"}


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 products where the device has them. They need no loss scaling, hence no state."""
    enabled = has_bfloat16(device)
    kind = device.type if enabled else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled, cache_enabled=False)


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """For the parts that bfloat16's three digits would blur."""
    kind = "cuda" if like.is_cuda else "cpu"
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def widest(tensor: Tensor) -> Tensor:
    """In float64 on the CPU. A GPU may lack that."""
    return tensor.double() if tensor.is_cpu else tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """From pageable memory, a copy to CUDA would wait for all the work before it."""
    if device.type == "cuda" and tensor.is_cpu and tensor.numel():
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeatable_gradients() -> Iterator[None]:
    """Some of cuDNN's kernels add in an order that changes from call to call."""
    before, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = before


def on_device(batches: Iterable[Arrays], device: torch.device) -> Iterator[dict[str, Tensor]]:
    """For a GPU, a thread prepares the next batches in pinned memory."""

    def prepare() -> dict[str, Tensor] | None:
        batch = next(source, None)
        if batch is None:
            return None
        tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
        return {n: t.pin_memory() for n, t in tensors.items()} if device.type == "cuda" else tensors

    source = iter(batches)
    if device.type == "cpu":
        yield from iter(prepare, None)
        return
    with ThreadPoolExecutor(1) as thread:
        ahead = deque(thread.submit(prepare) for _ in range(_PREFETCHED))
        while (batch := ahead.popleft().result()) is not None:
            ahead.append(thread.submit(prepare))
            pinned = device.type == "cuda"
            yield {name: tensor.to(device, non_blocking=pinned) for name, tensor in batch.items()}
