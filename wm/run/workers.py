"""Start the workers that a config asks for, and try its environment in one."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wm import assembly
from wm.config import Config
from wm.envs import Interface, probe_env
from wm.errors import BadInput
from wm.pool import Pool
from wm.pool.inline import InlinePool
from wm.pool.spawn import SpawnPool, worker_count
from wm.seeds import private_global_random


@contextmanager
def importing_from(folders: Iterable[Path]) -> Iterator[None]:
    """Let this process, and the workers that it starts, import a user's modules."""
    added = [path for folder in dict.fromkeys(folders) if (path := str(folder)) not in sys.path]
    sys.path.extend(added)
    try:
        yield
    finally:
        sys.path[:] = [path for path in sys.path if path not in added]


def _pool(config: Config, debug: bool) -> Pool:
    if debug:
        return InlinePool()
    if config.ray:
        from wm.pool.ray_cluster import ray_pool

        module = config.env.id.rpartition(":")[0]
        return ray_pool(config.ray, config.workers, config.worker_timeout, module)
    return SpawnPool(worker_count(config.workers), config.worker_timeout)


@contextmanager
def worker_pool(config: Config, folders: Iterable[Path], debug: bool) -> Iterator[Pool]:
    with importing_from(folders), private_global_random(), _pool(config, debug) as pool:
        yield pool


def probe(config: Config, pool: Pool) -> Interface:
    """Try the environment in a worker, and refuse models that cannot fit it."""
    interface = pool.result(pool.submit(probe_env, config.env, config.collect))
    assembly.check(config, interface)
    return interface


def check_unchanged(now: Interface, then: Interface) -> None:
    if (now.observation, now.action) != (then.observation, then.action):
        message = "its spaces have changed since the episodes were collected; start a new run"
        raise BadInput(message, "env.id")
