"""`torch.compile` for the CPU, where the machine has the C++ compiler that it needs."""

import logging
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

import torch

log = logging.getLogger(__name__)

_OPTIONS: Any = {
    "compile_threads": 1,  # A worker may start no pool of its own.
    "cpp.threads": 1,
    "size_asserts": False,
    # By default, a long chain of elementwise operations stores its intermediate results.
    "realize_opcount_threshold": 1000,
    "realize_acc_reads_threshold": 100,
}


def cpp_compiler() -> str | None:
    """The name of the one that torch would call, if it is installed."""
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    name = os.environ.get("CXX", usual)
    return name if shutil.which(name) else None


class Compiled:
    """A function, compiled at its first call with each shape. If that fails, it runs as it is.

    It must not change its arguments. Only the first call imports torch's compiler.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._chosen: Callable[..., Any] | None = None

    def __call__(self, *inputs: Any) -> Any:
        from torch._dynamo import config, exc  # It takes seconds.

        if self._chosen is None:
            config.allow_rnn = True  # Otherwise it refuses to read the weights of an `nn.LSTM`.
            # Past either limit, a result would depend on what the process has compiled before.
            config.recompile_limit = config.accumulated_recompile_limit = sys.maxsize
            self._chosen = torch.compile(
                self._function, fullgraph=True, dynamic=False, options=_OPTIONS
            )
        try:
            return self._chosen(*inputs)
        except exc.TorchDynamoException as error:
            cause = str(error).partition("\n")[0]
            log.warning("Going on more slowly, as torch.compile failed: %s", cause)
            self._chosen = self._function
            return self._function(*inputs)
