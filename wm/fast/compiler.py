"""Build the C files of this folder and of the extensions, and call their functions."""

import ctypes
import importlib.util
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from wm.errors import CannotWrite
from wm.files import digest, write_bytes
from wm.pool import extended_timeout

log = logging.getLogger(__name__)

_FLAGS = "-O2 -march=native -fopenmp-simd -fno-strict-aliasing -ffp-contract=fast"
_FLAGS += " -fno-fast-math -fno-trapping-math -fno-math-errno"
"""Fast math, which some compilers default to, would undo the rounding in `exponential`."""
_SECONDS = 60
_HERE = Path(__file__).parent
_SOURCES = sorted([*_HERE.glob("*.c"), *_HERE.parent.glob("extensions/*/*.c")])
_KEPT = Path(importlib.util.cache_from_source(__file__)).parent
"""Builds are kept with Python's bytecode."""


class _Address(ctypes.c_void_p):
    """It keeps its tensor alive."""

    def __init__(self, tensor: Tensor) -> None:
        assert tensor.is_cpu and tensor.is_contiguous()
        assert tensor.dtype in (torch.float32, torch.int64)
        super().__init__(tensor.data_ptr())
        self.tensor = tensor


def bound(name: str, *arguments: int | float | Tensor) -> Callable[..., int]:
    """A C function with its first arguments, as `int64_t`, `float` and pointers."""
    library = compiled()
    assert library

    def for_c(value: int | float | Tensor) -> object:
        if isinstance(value, Tensor):
            return _Address(value)
        return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int64(value)

    return partial(getattr(library, name), *map(for_c, arguments))


def strided(matrix: Tensor) -> tuple[Tensor | int, ...]:
    """The arguments for one that need not be contiguous: its first number, and its strides."""
    return matrix[:1, :1], *matrix.stride()


def _run(*command: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "").strip() or "cc")


def _installed(compiler: str) -> bool:
    """On a Mac without its developer tools, `cc` exists and opens an installer's window."""
    if sys.platform == "darwin" and _run("xcode-select", "--print-path").returncode:
        return False
    return bool(shutil.which(compiler))


def _version() -> str:
    """Of the kernels."""
    texts = [path.read_text() for path in (*_SOURCES, *sorted(_HERE.glob("*.h")))]
    return digest([_FLAGS, *texts])[:12]


def _library(compiler: list[str]) -> ctypes.CDLL:
    """The compiler's macros tell its version and the processor's instructions. They go into a
    build's name, so that machines which share a folder do not take each other's."""
    command = [*compiler, *_FLAGS.split()]
    macros = _run(*command, "-x", "c", "-dM", "-E", os.devnull)
    macros.check_returncode()
    kept = _KEPT / f"kernels-{digest([_version(), command, macros.stdout.hex()])[:32]}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # A C++ compiler takes only the next file for C.
        sources = [word for file in _SOURCES for word in ("-x", "c", str(file))]
        target = f"{folder}/kernels.so"
        flags = ["-shared", "-fPIC", "-I", str(_HERE)]
        _run(*command, *flags, *sources, "-o", target).check_returncode()
        with suppress(CannotWrite, OSError):  # Other processes may be keeping theirs just now.
            write_bytes(own := kept.with_suffix(f".{uuid.uuid4().hex}"), Path(target).read_bytes())
            own.replace(kept)
        return ctypes.CDLL(target)


@cache
def compiled() -> ctypes.CDLL | None:
    """Built by `$CC` or `cc` at the first use, which takes about a second."""
    try:
        compiler = _compiler()
        if not _installed(compiler[0]):
            return None
        with extended_timeout():
            return _library(compiler)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("Work is slower and rounds differently, as the C compiler failed: %s", error)
        return None


def rounding() -> dict[str, str]:
    """What decides how dreams and some gradients round on this machine."""
    compiler, kernels = "none", "torch"
    if compiled():
        version = _run(*_compiler(), "--version").stdout.decode(errors="replace").partition("\n")[0]
        compiler = f"{shlex.join(_compiler())}: {version}"
        kernels = f"C {_version()}"
    processor = torch.backends.cpu.get_cpu_capability()
    return {"compiler": compiler, "kernels": kernels, "instructions": processor}
