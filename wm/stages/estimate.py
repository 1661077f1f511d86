"""Estimate a run's time, memory and disk from a few seconds of its real work."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import psutil
import torch
from torch import nn

from wm.config.schema import Config, RnnConfig
from wm.data.episodes import Episode
from wm.data.frames import MOST_BYTES
from wm.envs.interface import Interface
from wm.models.adam import Adam
from wm.models.devices import mixed_precision, resolve_device
from wm.models.rnn import MdnRnn, RnnShape
from wm.models.vae import Vae
from wm.models.weights import Weights, arrays_of
from wm.pool import Pool
from wm.rollout.dream import Dreamer, DreamRules, Starts
from wm.rollout.kernels import WORTH_COMPILING
from wm.rollout.real import shared_env
from wm.rollout.tasks import Share, collect_share
from wm.run.files import Arrays
from wm.stages.dashboards import check_extras
from wm.stages.dreams import candidates_per_task, controller_shape
from wm.stages.fit import Batch, using_threads
from wm.stages.forecasts import WINDOWS, forecast_losses, with_chance
from wm.stages.foresight import probed_steps
from wm.stages.real_objective import most_real_steps
from wm.stages.request import Request
from wm.stages.rnn import rnn_shape
from wm.stages.vae import vae_shape
from wm.stages.workplace import probe, workplace

_SAMPLE_STEPS = 300


@dataclass(frozen=True)
class Estimate:
    interface: Interface
    device: str
    latents: int
    controller_weights: int
    steps_per_second: float
    seconds: dict[str, float]
    memory: int
    disk: int


def _seconds(work: Callable[[], object]) -> float:
    """The quickest of a few calls after a first one."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times) < 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def _step_seconds(
    model: nn.Module, losses: Callable[[Batch], Batch], shapes: Batch, device: torch.device
) -> float:
    batch = {name: tensor.to(device) for name, tensor in shapes.items()}
    optimiser = Adam(model.to(device), 0)

    def step() -> float:
        with mixed_precision(device):
            loss = losses(batch)["loss"]
        loss.backward()
        optimiser.step(0)
        return loss.item()

    return _seconds(step)


def _rnn_seconds(settings: RnnConfig, shape: RnnShape, device: torch.device) -> float:
    """All gradient steps, those of the forecasts included."""

    def windows(count: int) -> Arrays:
        size = (count, settings.sequence_length)
        return dict.fromkeys(["reward", "ended", "changed", "valid"], np.ones(size, "f")) | {
            "z": np.zeros((count, size[1] + 1, shape.latents), "f"),
            "action": np.zeros((*size, shape.action.size), "f"),
        }

    def timed(model: nn.Module, losses: Callable[[Batch], Batch], batch: Arrays) -> float:
        return _step_seconds(model, losses, {k: torch.tensor(x) for k, x in batch.items()}, device)

    plain = MdnRnn(replace(shape, forecasts=()))
    seconds = timed(plain, lambda batch: plain.losses(batch, 1, 1), windows(settings.batch_size))
    if not shape.forecasts:
        return settings.batches * seconds
    rnn = MdnRnn(shape).to(device)
    assert rnn.forecaster
    batch = with_chance(windows(WINDOWS), shape, np.random.default_rng(0))
    forecasting = timed(rnn.forecaster, partial(forecast_losses, rnn), batch)
    return settings.batches * seconds + settings.forecast_batches * forecasting


def _size(model: nn.Module) -> int:
    return 4 * sum(parameter.numel() for parameter in model.parameters())


def estimate(request: Request) -> Estimate:
    config = request.config
    with request.blaming():
        resolve_device(config.device)
        check_extras(config.logging)
        with workplace(config, request.folders, request.debug) as pool:
            return _measure(config, pool, probe(config, pool))


def _measure(config: Config, pool: Pool, interface: Interface) -> Estimate:
    device, steps, settings = resolve_device(config.device), config.collect.steps, config.controller
    task = (collect_share, shared_env(config.env), interface, config.collect)
    pool.result(pool.submit(*task, Share(config.seed, 0, 1, 0, 1)))
    began = time.perf_counter()
    sample = pool.result(
        pool.submit(*task, Share(config.seed, 0, steps, 0, min(steps, _SAMPLE_STEPS)))
    )
    sampled = sum(episode.steps for episode in sample)
    per_step = (time.perf_counter() - began) / sampled
    frame = {
        k: torch.tensor(x[:1]) for k, x in Episode.from_bytes(sample[0].data).observations.items()
    }

    vae = Vae(vae_shape(config.vae, interface.observation))
    rnn = MdnRnn(rnn_shape(config.rnn, interface.action, vae.shape.latents))
    controller, latents = controller_shape(settings, rnn.shape), vae.shape.latents
    per_act = _seconds(partial(vae.encode, frame)) * 2 / interface.action_repeat

    blank = [
        np.zeros((1, size), np.float32)
        for size in (latents, latents, rnn.shape.hidden, rnn.shape.rest)
    ]
    chunk = min(candidates_per_task(settings, str(device)), settings.population_size)
    enough = max(20, math.ceil(WORTH_COMPILING / (chunk * settings.number_of_samples)))
    rules = DreamRules(min(settings.time_limit, enough), settings.temperature)
    dreamer = Dreamer(
        Weights(rnn.shape, arrays_of(rnn)), controller, Starts(*blank), rules, str(device)
    )
    with using_threads(1):
        tasks = [(chunk, settings.number_of_samples), (1, settings.number_of_evaluations)]
        scoring, rescoring = (
            _seconds(partial(dreamer, np.zeros((count, controller.size)), range(dreams)))
            for count, dreams in tasks
        )
    waves = math.ceil(settings.population_size / chunk / pool.size)
    generation = (waves * scoring + rescoring) * settings.time_limit / rules.steps
    per_dream_step = scoring / (chunk * settings.number_of_samples * rules.steps)
    probes = probed_steps(settings, controller, settings.max_generations) * per_dream_step

    size = config.vae.batch_size
    frames = {name: x.repeat_interleave(size, 0) for name, x in frame.items()}
    frames["noise"] = torch.zeros(size, latents)
    per_frames = _step_seconds(vae, lambda batch: vae.losses(batch, 1, 1), frames, device)

    decisions = steps // interface.action_repeat * (2 if config.collect.mirror else 1)
    episodes = (
        settings.validation_episodes * settings.validation_candidates + config.evaluation.count
    )
    seconds = {
        "collect": steps * per_step / pool.size,
        "vae": config.vae.batches * per_frames,
        "rnn": _rnn_seconds(config.rnn, rnn.shape, device) + decisions * per_frames / size / 5,
        "controller": settings.max_generations * generation + probes / pool.size,
        "real episodes, at most": episodes
        * interface.time_limit
        * (per_step + per_act)
        / pool.size,
    }
    if settings.objective == "real":
        most = most_real_steps(settings, settings.max_generations, interface)
        del seconds["controller"]
        seconds["real episodes, at most"] += most * (per_step + per_act) / pool.size
    models, frame_bytes = _size(vae) + _size(rnn), sum(x.nbytes for x in frame.values())
    covariance = 0 if controller.size > settings.diagonal_above else 32 * controller.size**2
    search = covariance + 40 * controller.size * settings.population_size
    # A worker that has loaded torch is about as large as this process.
    memory = psutil.Process().memory_info().rss * (1 + pool.size) + search
    stored = sum(len(episode.data) for episode in sample) * steps // sampled
    temporary = min(decisions * frame_bytes, MOST_BYTES)
    disk = stored + temporary + 8 * latents * decisions + 10 * models
    return Estimate(
        interface, str(device), latents, controller.size, 1 / per_step, seconds, memory, disk
    )
