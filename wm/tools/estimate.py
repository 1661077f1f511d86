"""Estimate a run's time, memory and disk from a few seconds of its real work."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch

from wm.compute.adam import Adam
from wm.compute.devices import on_device, resolve_device, using_threads
from wm.config import Config
from wm.data.episodes import EpisodeStore
from wm.data.frames import MOST_BYTES, Frames, frame_bytes
from wm.data.latents import Latents
from wm.data.sequences import encode
from wm.envs import Interface
from wm.gui.observer import GuiObserver
from wm.models import Weights, arrays_of, frozen
from wm.paper import assembly
from wm.paper.fit import Training, stepper
from wm.paper.starts import episode_starts
from wm.paper.train_rnn import rnn_training
from wm.paper.train_vae import vae_training
from wm.pool import Pool
from wm.real.collect import Shard, collect_shard
from wm.real.play import Rules
from wm.run.capacity import check_capacity, evolution_numbers
from wm.run.dashboards import check_extras
from wm.run.idle_keys import warn_of_idle_keys
from wm.run.objectives import candidates_per_task, most_real_steps
from wm.run.request import Request
from wm.run.results import duration
from wm.run.stage import StageFolder
from wm.run.stages.collect import store_episode
from wm.run.workers import environment, probe, worker_pool

_SAMPLE_STEPS = 300
_TIMED_STEPS = 20


def _seconds(work: Callable[[], object]) -> float:
    """The quickest of a few calls after a first one."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times) < 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def _training_seconds(training: Training, device: torch.device) -> float:
    if not list(training.model.parameters()):
        return 0.0
    optimiser = Adam(training.model.to(device), 0)
    descend = stepper(training, optimiser, device)
    (batch,) = on_device([training.batch(1)], device)
    step = _seconds(lambda: descend(batch, 0.5)["loss"].item())
    return training.settings.batches * step


def estimate(request: Request) -> dict[str, str]:
    config = request.config
    with request.blaming():
        resolve_device(config.device)
        check_extras(config.logging)
        with worker_pool(config, request.folders, request.debug) as pool:
            interface = probe(config, pool)
            assembly.check(config, interface)
            check_capacity(config, interface, request.output, loop=False)
            warn_of_idle_keys(replace(request, last="rnn"), interface)  # A loop may follow.
            with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                return _measure(config, pool, interface, Path(scratch))


def _sample(config: Config, pool: Pool, interface: Interface, scratch: Path) -> float:
    """Store a few real episodes, and return the seconds that a step took."""
    rules = Rules(interface, GuiObserver, patience=config.collect.patience, record=True)
    task = (collect_shard, rules, environment(config.env), config.collect)
    pool.result(pool.submit(*task, Shard(config.seed, 0, 0, 1)))
    began, steps = time.perf_counter(), min(config.collect.steps, _SAMPLE_STEPS)
    sample = pool.result(pool.submit(*task, Shard(config.seed, 0, 0, steps)))
    per_step = (time.perf_counter() - began) / sum(episode.steps for episode in sample)
    entries = [store_episode(StageFolder(scratch), 0, *pair) for pair in enumerate(sample)]
    EpisodeStore.write_index(scratch, interface, entries)
    return per_step


def _measure(config: Config, pool: Pool, interface: Interface, scratch: Path) -> dict[str, str]:
    device, steps, settings = resolve_device(config.device), config.collect.steps, config.controller
    per_step, store = _sample(config, pool, interface, scratch), EpisodeStore(scratch)
    frames = Frames(store, store.entries, scratch)
    shape = assembly.vae_shape(config.vae, interface)
    of_vae = vae_training(shape, config, (frames, frames), None, lambda *_: None)
    vae = frozen(Weights(shape, arrays_of(of_vae.model)))
    per_act = _seconds(partial(encode, vae, frames.spread(1))) * 2 / interface.action_repeat
    latents = Latents(store, store.entries, vae, scratch)
    core = assembly.core_shape(config.rnn, interface, shape.latents)
    training = rnn_training(core, config, (latents, latents), None)
    of_rnn, rnn = [training], Weights(core, arrays_of(training.model))
    for _, head, whole in assembly.head_trainings(config, rnn, (latents, latents), None):
        of_rnn, rnn = [*of_rnn, head], Weights(whole.shape, arrays_of(whole.to(device)))

    chunk = min(candidates_per_task(settings, str(device)), settings.population_size)
    short = settings.changed(time_limit=min(settings.time_limit, _TIMED_STEPS))
    dreamer = assembly.dreamer(rnn, episode_starts(latents, frozen(rnn)), short, str(device))
    size, generations = dreamer.controller.size, settings.max_generations
    with using_threads(1):
        tasks = [(chunk, settings.number_of_samples), (1, settings.number_of_evaluations)]
        scoring, rescoring = (
            _seconds(partial(dreamer, np.zeros((count, size)), range(dreams))) / short.time_limit
            for count, dreams in tasks
        )
    waves = math.ceil(settings.population_size / chunk / pool.size)
    evolving = generations * (waves * scoring + rescoring) * settings.time_limit
    _, probes = assembly.extra_work(config, dreamer.controller, generations)
    evolving += probes * scoring / (chunk * settings.number_of_samples * pool.size)

    decisions = steps // interface.action_repeat * (2 if config.collect.mirror else 1)
    seconds = {"collect": steps * per_step / pool.size, "vae": _training_seconds(of_vae, device)}
    encoding = decisions * seconds["vae"] / (5 * config.vae.batches * config.vae.batch_size)
    seconds["rnn"] = encoding + sum(_training_seconds(each, device) for each in of_rnn)
    if settings.objective == "dream":
        seconds["controller"] = evolving
    episodes = settings.validation_episodes * settings.validation_candidates
    episodes += config.evaluation.count
    most = episodes * interface.time_limit + most_real_steps(settings, generations, interface)
    seconds["real episodes, at most"] = most * (per_step + per_act) / pool.size

    # A worker that has loaded torch is about as large as this process.
    memory = psutil.Process().memory_info().rss * (1 + pool.size)
    held, _ = evolution_numbers(config, rnn.shape, "cpu")
    memory += 8 * held  # Twice the least that they take.
    sampled = sum((scratch / entry.file).stat().st_size for entry in store.entries)
    disk = sampled * steps // sum(entry.steps for entry in store.entries)
    disk += min(decisions * frame_bytes(store), MOST_BYTES) + 8 * shape.latents * decisions
    disk += 10 * sum(x.nbytes for x in [*arrays_of(vae).values(), *rnn.arrays.values()])
    speed = f"{1 / per_step:,.0f} steps a second, at most {interface.time_limit:,} in an episode"
    times = (f"{name} {duration(each)}" for name, each in seconds.items())
    return {
        "environment": f"{interface.env_id}, {speed}",
        **interface.described(),
        "models": f"z of {shape.latents} on {device}, a controller of {size:,} weights",
        "time": f"about {duration(sum(seconds.values()))} ({', '.join(times)})",
        "memory": f"about {memory / 1e9:.1f} GB",
        "disk": f"about {disk / 1e6:,.0f} MB at the peak",
    }
