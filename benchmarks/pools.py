"""What a task costs on each pool, and how much faster two workers score a generation than one."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import click
import numpy as np
from options import device_option
from threadpoolctl import threadpool_limits

from wm.config.schema import ControllerConfig
from wm.models.actions import ActionShape
from wm.models.rnn import MdnRnn, RnnShape
from wm.models.weights import Weights, arrays_of
from wm.optimisers.cma_es import CmaEs
from wm.paper import assembly
from wm.paper.dream import DreamObjective
from wm.paper.starts import Starts
from wm.pool import Pool, Shared
from wm.pool.inline import InlinePool
from wm.pool.ray_cluster import ray_pool
from wm.pool.spawn import SpawnPool
from wm.run.objectives import candidates_per_task

# The sizes of the doom preset.
RNN = RnnShape(32, ActionShape(1, (3,)), 192, 3)
SETTINGS = ControllerConfig(number_of_samples=64, time_limit=40)
CONTROLLER = assembly.controller_shape(SETTINGS, RNN)
CHUNK = candidates_per_task(SETTINGS, "cpu")
TIMEOUT = 120


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def task_cost(pool: Pool) -> float:
    """The round trip of a task that carries a real task's parameters and does no work."""
    state, parameters = Shared("state", int), np.zeros((CHUNK, CONTROLLER.size), np.float32)

    def trip() -> object:
        return pool.result(pool.submit(np.shares_memory, parameters, state))

    return statistics.median(seconds(trip) for _ in range(500))


def generation(pool: Pool, device: str) -> Callable[[], object]:
    rng, sizes = np.random.default_rng(0), (RNN.latents, RNN.latents, RNN.hidden, RNN.hidden, 0)
    mean, std, *memory = (rng.random((64, size), np.float32) for size in sizes)
    starts, weights = Starts(mean, std, memory), Weights(RNN, arrays_of(MdnRnn(RNN)))
    dreamer = Shared("dream", assembly.dreamer, weights, starts, SETTINGS, device)
    population = rng.standard_normal((SETTINGS.population_size, CONTROLLER.size), np.float32) / 10
    objective = DreamObjective(
        pool, dreamer, candidates_per_task(SETTINGS, device), SETTINGS.time_limit
    )
    return partial(objective, population, list(range(SETTINGS.number_of_samples)))


def search_cost() -> float:
    """CMA-ES's part of a generation, over every weight, with the default kind of covariance."""
    sizes = (SETTINGS.sigma, SETTINGS.population_size, 0, SETTINGS.diagonal_above)
    search, rng = CmaEs(np.zeros(CONTROLLER.size), *sizes), np.random.default_rng(0)
    with threadpool_limits(1):
        return statistics.mean(
            seconds(lambda: search.tell(rng.random(len(search.ask())))) for _ in range(50)
        )


def measure(device: str) -> dict[str, float]:
    with SpawnPool(1, TIMEOUT) as one, SpawnPool(2, TIMEOUT) as two:
        work = [generation(one, device), generation(two, device)]
        # The two take turns, so that a busy moment hits both. The first rounds warm up.
        times = [[seconds(each) for each in work] for _ in range(13)][3:]
    alone, together = (statistics.median(column) for column in zip(*times, strict=True))
    results = {
        "two_worker_speedup": alone / together,
        "generation_seconds_on_one_worker": alone,
        "tasks_in_a_generation": SETTINGS.population_size / candidates_per_task(SETTINGS, device),
    }
    pools: dict[str, Callable[[], Pool]] = {"inline": InlinePool}
    pools["spawn"] = partial(SpawnPool, 1, TIMEOUT)
    if find_spec("ray"):
        pools["ray"] = partial(ray_pool, "local", 1, TIMEOUT, "")
    for name, make in pools.items():
        with make() as pool:
            results[f"{name}_milliseconds_a_task"] = 1000 * task_cost(pool)
    queues = results["tasks_in_a_generation"] * results["spawn_milliseconds_a_task"] / 1000
    searching = search_cost()
    return results | {"share_of_queues_and_search": (queues + searching) / (together + searching)}


@click.command(help=__doc__)
@click.option("--json", "as_json", is_flag=True)
@device_option("For the dreams.")
def main(as_json: bool, device: str) -> None:
    results = measure(device)
    lines = "\n".join(f"{name}: {value:.3g}" for name, value in results.items())
    click.echo(json.dumps(results) if as_json else lines)


if __name__ == "__main__":
    main()
