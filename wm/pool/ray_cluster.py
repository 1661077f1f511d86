"""Start a local Ray or join a cluster. Ray is imported here, after its switches are set."""

import importlib.util
import io
import logging
import os
import secrets
import signal
import socket
import sys
import sysconfig
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from wm.errors import BadInput, missing_extra
from wm.pool.base import Pool
from wm.pool.ray_actor import Surroundings
from wm.pool.scratch import Scratch, marked
from wm.pool.spawn import worker_count

_CONNECT_SECONDS = 4
_HTTP2_SETTINGS = b"\4"
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _HTTP2_SETTINGS + bytes(5)
_STORE_BYTES = 2**29
_HOME = ("HOME", "USERPROFILE")
"""Windows reads the second."""
_LONGEST_TMPDIR = 15
"""A socket's path may have 103 bytes on macOS. Our folders and Ray's take the rest."""
# Without these, Ray reports to its makers even when told not to keep usage statistics, and looks
# up the machine's outward address. They are Ray's internals: recheck them when it is upgraded.
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_NO_RETRIES = {"RAY_py_gcs_connect_timeout_s": "4", "RAY_NUM_REDIS_GET_RETRIES": "1"}
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


def _sources(module: str) -> bytes:
    """The `.py` files of a user's module or package, unless it is installed like a library."""
    buffer, name = io.BytesIO(), module.partition(".")[0]
    spec = importlib.util.find_spec(name) if name.isidentifier() and name != "wm" else None
    with zipfile.ZipFile(buffer, "w") as archive:
        tops = list(spec.submodule_search_locations or []) if spec else []
        if spec and spec.origin and spec.has_location and not tops:
            tops = [spec.origin]
        libraries = [sysconfig.get_path(kind) for kind in ("purelib", "platlib", "stdlib")]
        for top in map(Path, dict.fromkeys(tops)):
            if not any(map(top.is_relative_to, libraries)):
                for path in sorted(top.rglob("*.py")) if top.is_dir() else [top]:
                    archive.writestr(path.relative_to(top.parent).as_posix(), path.read_bytes())
    return buffer.getvalue()


@contextmanager
def _keeping_hooks() -> Iterator[None]:
    """Ray takes SIGTERM and `breakpoint()` for itself."""
    handler, debugger = signal.getsignal(signal.SIGTERM), os.environ.get("PYTHONBREAKPOINT", "")
    try:
        yield
    finally:
        os.environ["PYTHONBREAKPOINT"] = debugger
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _token() -> dict[str, str]:
    """The user's own Ray token, made as `ray.init` would if the real home has none yet."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ):
        return {}
    path = Path.home() / ".ray" / "auth_token"
    try:
        if not path.exists():
            path.parent.mkdir(0o700, exist_ok=True)
            path.touch(0o600)
            path.write_text(secrets.token_hex(32))
    except OSError:
        return {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def _start(cpus: int, stack: ExitStack) -> None:
    too_long = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TMPDIR
    short = "/tmp" if too_long and os.name == "posix" and os.access("/tmp", os.W_OK) else None
    scratch = stack.enter_context(closing(Scratch(short)))
    # Unless it finds this file in its home, Ray's head asks the clouds' metadata servers.
    home = scratch.empty_folder()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    homes = dict.fromkeys(_HOME, str(home))
    with marked(scratch.mark, **homes, **_token(), **_NO_REPORTS, **_LOOPBACK):
        import ray

        stack.callback(ray.shutdown)
        try:
            sizes: Any = {"num_cpus": cpus, "num_gpus": 0, "object_store_memory": _STORE_BYTES}
            ray.init("local", include_dashboard=False, _temp_dir=str(home), **sizes, **_QUIET)
        except OSError as error:
            message = f"cannot start (its sockets need a TMPDIR with a short path): {error}"
            raise BadInput(message, "ray") from None


def _greet(host: str, port: int) -> None:
    """Ray would retry a wrong address for minutes. Its head speaks HTTP/2, unless it uses TLS."""
    with socket.create_connection((host, port), _CONNECT_SECONDS) as connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            connection.sendall(_HTTP2_GREETING)
            if connection.recv(9)[3:4] != _HTTP2_SETTINGS:
                raise OSError("another kind of server listens there")


def _join(address: str, stack: ExitStack) -> None:
    host, _, port = address.rpartition(":")
    try:
        _greet(host.strip("[]"), int(port))
    except OSError as error:
        raise BadInput(f"no Ray cluster answers at {address}: {error}", "ray") from None
    here = _LOOPBACK if host in ("localhost", "127.0.0.1", "[::1]") else {}
    with marked("", **_NO_REPORTS, **_NO_RETRIES, **here):
        import ray

        stack.callback(ray.shutdown)
        try:
            ray.init(address, **_QUIET)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise BadInput(f"cannot join a Ray cluster at {address}: {cause}", "ray") from None


def ray_pool(address: str, workers: int | str, timeout: float, module: str) -> Pool:
    """`module` holds the environment. A program that has called `ray.init` keeps its connection."""
    if not importlib.util.find_spec("ray"):
        raise BadInput(str(missing_extra("ray", "A Ray pool")), "ray")
    home: dict[str, str | None] = {}
    with ExitStack() as stack:
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            with _keeping_hooks():
                if address == "local":
                    _start(worker_count(workers), stack)
                    home = {name: os.environ.get(name) for name in _HOME}
                else:
                    _join(address, stack)
        import ray

        from wm.pool.ray_pool import RayPool

        size = workers if isinstance(workers, int) else int(ray.cluster_resources().get("CPU", 1))
        paths = [str(Path(path).absolute()) for path in sys.path]
        around = Surroundings(timeout, str(Path.cwd()), paths, _sources(module), home)
        return RayPool(max(1, size), around, stack.pop_all())
