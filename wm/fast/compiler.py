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
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wm.errors import CannotWrite, DamagedFile
from wm.files import digest, read_arrays, write_arrays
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


def _build(compiler: list[str], target: Path) -> None:
    """Or copy one that was kept. The compiler's macros tell its version and the processor's
    instructions, so machines that share a folder do not take each other's."""
    command, version = [*compiler, *_FLAGS.split()], _version()
    macros = _run(*command, "-x", "c", "-dM", "-E", os.devnull)
    macros.check_returncode()
    kept = _KEPT / f"kernels-{digest([version, command, macros.stdout.hex()])[:32]}.safetensors"
    with suppress(DamagedFile):
        return read_arrays(kept)[0]["library"].tofile(target)
    # A C++ compiler takes only the next file for C.
    sources = [word for file in _SOURCES for word in ("-x", "c", str(file))]
    flags = ["-shared", "-fPIC", "-I", str(_HERE)]
    _run(*command, *flags, *sources, "-o", str(target)).check_returncode()
    if _version() == version:  # A file may have been saved meanwhile.
        with suppress(CannotWrite):
            write_arrays(kept, {"library": np.fromfile(target, np.uint8)}, None)


@cache
def compiled() -> ctypes.CDLL | None:
    """Built by `$CC` or `cc` at the first use, which takes a second or two."""
    try:
        compiler = _compiler()
        if not _installed(compiler[0]):
            return None
        with extended_timeout(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            _build(compiler, target := Path(folder, "kernels.so"))
            return ctypes.CDLL(str(target))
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
