"""Refuse a run that cannot fit in memory or on disk, before any work.

Every estimate is a lower bound, so that no run which fits is refused. `wm check` measures instead.
"""

import math
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
import torch

from wm.agent.encoders import compresses
from wm.compute.devices import resolve_device, spread
from wm.config.schema import FIELDS, Config
from wm.envs import Interface
from wm.errors import BadInput
from wm.models import RnnShape, VaeShape
from wm.paper import assembly
from wm.pool.spawn import worker_count
from wm.run.learn import capacity as of_the_agent
from wm.run.learn.keys import recipe_of
from wm.run.objectives import candidates_per_task

Need = Callable[[Config], int]
"""In bytes."""
Demand = tuple[int, Callable[[], str]]
"""Bytes, and what finds the key to blame for them."""

_FLOAT = 4
_COPIES_TO_TRAIN, _COPIES_TO_SAVE = 4, 10
"""Of a model's weights: with gradients and Adam's moments, and while a checkpoint is written."""
_WORKER_BYTES = 10**8
_BEST_COMPRESSION = 200
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _vae_numbers(shape: VaeShape) -> tuple[int, int]:
    """Its weights, and the activations that one observation leaves for the backward pass."""
    weights = shape.hidden * (2 * shape.vector + 3 * shape.latents)
    activations = shape.vector + 4 * shape.hidden
    if shape.image and shape.channels:
        channels, (height, width, depth) = shape.channels, shape.image
        cells = math.ceil(height / shape.patch) * math.ceil(width / shape.patch)
        sizes = [count * math.ceil(cells / 4**layer) for layer, count in enumerate(channels)]
        weights += 2 * (depth * shape.patch**2 * channels[0] + shape.hidden * sizes[-1])
        weights += sum(2 * 16 * fine * coarse for fine, coarse in pairwise(channels))
        activations += 4 * (height * width * depth + sum(sizes))
    return weights, activations


def _rnn_numbers(shape: RnnShape, config: Config) -> tuple[int, int]:
    """Its weights, and the activations of one step."""
    width, head = shape.hidden, sum(shape.heads)
    core = 4 * (width + shape.inputs)
    cells = math.prod(config.rnn.pointer_grid or [0])
    return width * (core + head) + 500 * cells, 4 * width + 2 * head + cells


def _shapes(config: Config, interface: Interface) -> tuple[VaeShape, RnnShape]:
    vae, settings = assembly.vae_shape(config.vae, interface), config.rnn
    return vae, assembly.rnn_shape(settings, assembly.core_shape(settings, interface, vae.latents))


def evolution_numbers(config: Config, rnn: RnnShape, device: str) -> tuple[int, int]:
    """Those that the optimiser holds, and those of one task's dreams."""
    settings, shape = config.controller, assembly.controller_shape(config.controller, rnn)
    population = settings.population_size
    held = (population + 4) * shape.size
    if settings.optimiser == "cma" and not settings.foresight:  # In float64, and several times.
        held += 4 * population * shape.size
        held += 4 * shape.size**2 if shape.size <= settings.diagonal_above else 0
    chunk = min(population, candidates_per_task(settings, device))
    dreams = chunk * settings.number_of_samples
    weights, activations = _rnn_numbers(rnn, config)
    task = weights + chunk * shape.size + dreams * (activations // 2 + sum(shape.widths))
    return held, task if settings.objective == "dream" else 0


def _working_bytes(config: Config, interface: Interface, device: str) -> tuple[int, int]:
    """The peaks in the machine's memory and on the device. For the CPU, the first holds both."""
    vae, rnn = _shapes(config, interface)
    steps = min(config.rnn.sequence_length, interface.decisions, config.collect.steps)
    models = [(*_vae_numbers(vae), config.vae.batch_size)]
    models += [(*_rnn_numbers(rnn, config), config.rnn.batch_size * steps)]
    training = max(_COPIES_TO_TRAIN * weights + each * batch for weights, each, batch in models)
    saving = _COPIES_TO_SAVE * max(weights for weights, _, _ in models)
    held, task = evolution_numbers(config, rnn, "cpu" if config.ray else device)
    workers = 0 if config.ray else worker_count(config.workers)
    if device == "cpu":
        tasks = config.controller.population_size / candidates_per_task(config.controller, device)
        host, beside = max(saving, training, held + task * min(workers, math.ceil(tasks))), 0
    else:
        host, beside = max(saving // 2, held), max(training, task * bool(workers))
    return _FLOAT * host + _WORKER_BYTES * workers, _FLOAT * beside


def _stored_bytes(config: Config, interface: Interface, loop: bool) -> int:
    """Episodes, their latents in the cache and in a table, and checkpoints or snapshots."""
    (vae, rnn), steps, rounds = _shapes(config, interface), config.collect.steps, int(loop)
    limits, length = config.loop.limits, config.loop.round_steps
    if loop and limits.seconds == limits.target == math.inf:  # Those may end it at any round.
        rounds = int(max(1, min(limits.rounds, (limits.steps - steps) / length)))
    if loop and not config.offline:
        steps = min(steps + rounds * length, max(steps, config.loop.store_steps or 2**63))
    frame = math.prod(vae.image or [0]) + _FLOAT * vae.vector
    copies = 2 if config.collect.mirror else 1
    row = _FLOAT * (2 * vae.latents + rnn.action.size + 1) * copies
    weights = _vae_numbers(vae)[0] + _rnn_numbers(rnn, config)[0]
    data = steps // interface.action_repeat * (2 * row + frame // _BEST_COMPRESSION)
    return data + _FLOAT * weights * (_COPIES_TO_TRAIN + 1 + rounds)


def machine_memory() -> int:
    """The machine's with its swap, or a container's share."""
    limits = [psutil.virtual_memory().total]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    return min(limits) + psutil.swap_memory().total


def _with_default(config: Config, key: tuple[str, ...]) -> Config:
    *section, name = key
    value: Any = getattr(getattr(Config(), section[0]) if section else Config(), name)
    return config.changed(**{section[0]: {name: value}} if section else {name: value})


def _culprit(config: Config, need: Need) -> str:
    """The key whose default would save the most. The size of pictures is settled before this."""
    needs = {"env.resize" if config.env.resize else "env.id": need(config) * 0.75}
    for key in FIELDS:
        with suppress(BadInput):
            needs[".".join(key)] = need(_with_default(config, key))
    return min(needs, key=needs.__getitem__)


def _size(count: int) -> str:
    for unit, size in {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}.items():
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} bytes"


def _require(needed: int, room: int, where: str, culprit: Callable[[], str]) -> None:
    if needed > room:
        there = _size(room) if _size(room) != _size(needed) else f"{_size(needed - room)} less"
        raise BadInput(f"makes the run need at least {_size(needed)} {where} {there}", culprit())


def _needs(config: Config, interface: Interface, loop: bool, device: str) -> list[Demand]:
    """In memory, on the GPU and on disk."""
    if config.method == "agent":
        parts = of_the_agent.needs(config, interface)
        return [(_FLOAT * sum(x.values()), partial(max, x, key=x.__getitem__)) for x in parts]
    working = partial(_working_bytes, interface=interface, device=device)
    needs: list[Need] = [lambda each: working(each)[0], lambda each: working(each)[1]]
    needs.append(partial(_stored_bytes, interface=interface, loop=loop))
    return [(need(config), partial(_culprit, config, need)) for need in needs]


def device_for(config: Config, interface: Interface | None) -> torch.device:
    """The agent's networks for vectors are so small that a GPU mostly waits for their calls."""
    small = config.method == "agent" and interface and not compresses(interface, recipe_of(config))
    return resolve_device("cpu" if small and config.device == "auto" else config.device)


def check_capacity(config: Config, interface: Interface, output: Path, loop: bool) -> None:
    """`output` is the run's folder, which may not exist yet. What it holds needs no new room."""
    device, output = str(device_for(config, interface)), output.absolute()
    memory, gpu, disk = _needs(config, interface, loop, device)
    _require(memory[0], machine_memory(), "of memory, and there are", memory[1])
    if device.startswith("cuda"):
        room = min(torch.cuda.get_device_properties(each).total_memory for each in spread(device))
        _require(gpu[0], room, "on the GPU, which has", gpu[1])
    folder = next(path for path in (output, *output.parents) if os.path.isdir(path))  # noqa: PTH112
    room = shutil.disk_usage(folder).free
    if disk[0] > room:
        room += sum(path.lstat().st_size for path in output.rglob("*"))
    _require(disk[0], room, f"of disk, and {folder} has room for", disk[1])
