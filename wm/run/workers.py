"""Start the workers that a config asks for, and try its environment in one."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from wm.config import Config, EnvConfig
from wm.envs import Interface, probe_env, seeded_env
from wm.envs.objects import for_workers
from wm.errors import BadInput
from wm.pool import Pool, Shared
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


def environment(settings: EnvConfig, slot: str = "env", *options: int) -> Shared:
    """A worker keeps one for each slot open, so a single instance always takes the same."""
    slot = "env" if settings.single_instance else slot
    return Shared(slot, seeded_env, for_workers(settings), *options)


def probe(config: Config, pool: Pool, stored: Interface | None = None) -> Interface:
    """Try the environment in a worker.

    Where episodes are `stored`, observations go on being read as they were.
    """
    if config.offline:
        raise BadInput(
            "is none: this needs an environment, which `wm evaluate` takes as --env", "env.id"
        )
    interface = pool.result(pool.submit(probe_env, for_workers(config.env), config.collect))
    return read_as(interface, stored)


def read_as(now: Interface, then: Interface | None) -> Interface:
    if not then:
        return now
    if not now.fits(then):
        message = "its spaces have changed since the episodes were collected; start a new run"
        raise BadInput(message, "env.id")
    return replace(now, observation=then.observation)
