"""Keeps compiled modules from one episode to the next.

A confined application cannot keep a `__pycache__`, so each start would compile again whatever
has none: the application itself, and all of a library that was installed without bytecode.
"""

import hashlib
import marshal
import os
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


def cache_in(folder: Path) -> None:
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        if options or not isinstance(data, bytes):  # Not an import.
            return compile_source(loader, data, path, *more, **options)
        file = folder / hashlib.sha256(os.fsencode(path) + b"\0" + data).hexdigest()
        with suppress(OSError, EOFError):  # A kill may have cut it short.
            return marshal.loads(file.read_bytes())
        code = compile_source(loader, data, path, *more)
        with suppress(OSError):
            file.write_bytes(marshal.dumps(code))
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign,assignment]
