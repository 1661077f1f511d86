"""Import `comet_ml`, which `tensorboardX` does too, without its side effects."""

import importlib
import os
import sys
from types import ModuleType

from wm.seeds import private_global_random

# Unless told otherwise, Comet reports errors to Sentry, asks cloud metadata addresses where it
# runs, and patches torch, offline too.
_SWITCHES = {
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_AUTO_LOG_ENV_DETAILS": "false",
    "COMET_INTERNAL_REPORTING": "false",
    "COMET_DISABLE_ANNOUNCEMENT": "true",
    "COMET_DISABLE_AUTO_LOGGING": "1",
}


def quiet_import(name: str) -> ModuleType:
    for variable, value in _SWITCHES.items():
        os.environ.setdefault(variable, value)
    hook = sys.excepthook
    try:
        with private_global_random():
            return importlib.import_module(name)
    finally:
        sys.excepthook = hook
