"""Lets Python rename across the mounts that confinement has added.

On the user's disk, saving to a temporary file and renaming that into place works. Between a
scratch folder and an overlay the kernel refuses it, which would look like the application's crash.
Qt and `mv` fall back on a copy by themselves.
"""

import errno
import os
import shutil
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any


def allow_across_mounts() -> None:
    os.rename = _or_copy(os.rename)
    os.replace = _or_copy(os.replace)


def _or_copy(rename: Callable[..., None]) -> Callable[..., None]:
    @wraps(rename)
    def move(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            # A file that the user has opened for writing is a mount of its own, and so is busy.
            if folders or error.errno not in (errno.EXDEV, errno.EBUSY):
                raise
            source = Path(os.fsdecode(src))
            if source.is_dir() and not source.is_symlink():
                target = Path(os.fsdecode(dst))
                if target.exists():
                    target.rmdir()
                shutil.copytree(source, target, symlinks=True)
                shutil.rmtree(source)
            else:
                shutil.copyfile(source, dst, follow_symlinks=False)
                shutil.copystat(source, dst, follow_symlinks=False)
                source.unlink()

    return move
