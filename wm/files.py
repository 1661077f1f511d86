"""Files that are whole or absent, and that say so when they are damaged. Nothing is pickled."""

import hashlib
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from wm.errors import BadInput, CannotWrite, DamagedFile

FORMAT = 2
_PAUSES = [0.01 * 2**n for n in range(9)]

Arrays = dict[str, np.ndarray]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file when the disk is full or refuses."""
    try:
        yield
    except OSError as error:
        advice = "What was saved before is intact; run the same command again to go on"
        raise CannotWrite(
            f"{path} cannot be written: {error.strerror or error}. {advice}"
        ) from None


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")


def rename(source: Path, target: Path) -> None:
    """Windows refuses while a reader, such as a virus scanner, holds either. That gets 5 s."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def write_bytes(path: Path, data: bytes, sync: bool = True) -> None:
    temporary = temporary_name(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                if sync:
                    os.fsync(file.fileno())
            rename(temporary, path)
        except BaseException:
            with suppress(OSError):
                temporary.unlink()
            raise


def finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by null."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(finite(value), indent=1).encode() + b"\n")


def damaged(path: Path, cause: object) -> DamagedFile:
    return DamagedFile(f"{path} is damaged ({cause})" if path.exists() else f"{path} is missing")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(path, error) from None


def digest(value: Any) -> str:
    """The SHA-256 of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def file_digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def checksum(arrays: Arrays, facts: Any) -> str:
    parts = {name: [a.dtype.str, a.shape, digest(a.tobytes())] for name, a in arrays.items()}
    return digest([parts, facts])


def write_arrays(path: Path, arrays: Arrays, facts: Any) -> None:
    """A safetensors file whose metadata holds `facts` as JSON, the format and a checksum."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": FORMAT, "facts": facts, "sha256": checksum(arrays, facts)}
    write_bytes(path, safetensors.numpy.save(arrays, {"wm": json.dumps(header)}))


def read_arrays(path: Path) -> tuple[Arrays, Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["wm"])
            check_format(path, header["format"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != checksum(arrays, header["facts"]):
            raise ValueError("its checksum does not match")
    except KeyError:
        raise damaged(path, "or wm did not write it") from None
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise damaged(path, error) from None
    return arrays, header["facts"]


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        advice = f"this wm reads up to {FORMAT}; upgrade wm"
        raise BadInput(f"{path} has format version {version}, and {advice}")


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
