"""Train the value by TD(lambda), on dreams of the present controller."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from wm.compute.devices import full_precision
from wm.config import Config
from wm.data.latents import Latents
from wm.envs import Interface
from wm.extensions.value import Value, ValueDynamics, doubt_of, value_inputs, value_of
from wm.extensions.value.stages import tiled_values
from wm.fast.layers import LearningLayers, learns_faster
from wm.fast.networks import LoneController
from wm.fast.stages import width
from wm.files import Arrays
from wm.method.dream import DreamPolicy, dream
from wm.method.fit import Shortcut, Training
from wm.method.interfaces import Dynamics, Features, State
from wm.method.starts import STARTS, Starts, as_noise, many_starts, noise_sizes, recorded_starts
from wm.models import Batch, Controllers, ControllerShape, MdnRnn, Memory, RnnShape
from wm.seeds import Purpose, generator

_STEPS_PER_BATCH = 100
_OF_THE_HORIZON = 1 / 8
"""Without new steps to correct it, its dreams last this share of what the discount looks ahead.
Else evolution steers to states that the value has only guessed at, and it grows without end."""
_LONGEST, _FEWEST_DREAMS = 50, 1000
_BATCH, _BATCHES_IN_A_SWEEP = 384, 25
_PIECE = 512
"""So many states' layers stay in a CPU's cache."""
_LAMBDA = 0.9
_LEARNING_RATE = 3e-3
_DECAY = 0.01


def discount_for(interface: Interface, latents: Latents) -> float:
    """A long view gathers the model's errors and drowns a single choice, so it is kept short,
    except where episodes can end: a fall must cost more than the dash before it pays."""
    return 1 - 1 / min(max(interface.decisions / 3, 20), 200 if latents.terminated.any() else 50)


def lambda_returns(
    rewards: Tensor, survivals: Tensor, next_values: Tensor, trace: float = _LAMBDA
) -> Tensor:
    """All are `[T, ...]`, and the survivals hold the discount."""
    returns = [next_values[-1]]
    for step in reversed(range(len(rewards))):
        later = next_values[step].lerp(returns[-1], trace)
        returns.append(torch.addcmul(rewards[step], survivals[step], later))
    return torch.stack(returns[:0:-1])


def _dream_sizes(config: Config, discount: float, remembers: bool) -> tuple[int, int]:
    """The length and the number of the value's dreams."""
    evolutions, dreamt = config.controller.time_limit, _STEPS_PER_BATCH * config.rnn.value_batches
    # The value must know where evolution's dreams end, so its own go on: 3 steps beyond 3, and 8
    # beyond 5 or more. Where those are short, M is wrong sooner. A value of the memory learns most
    # from a dream's first step, whose `z` is real, so it gets more dreams instead.
    steps = evolutions + (0 if remembers else min(max(evolutions**2 // 3, 1), 8))
    if config.offline:
        steps = max(steps, min(int(_OF_THE_HORIZON / (1 - discount)), _LONGEST))
        dreamt = max(dreamt, min(steps, _LONGEST) * _FEWEST_DREAMS)
    return steps, math.ceil(dreamt / steps)


def dreamt_numbers(config: Config, shape: RnnShape) -> int:
    """The fewest that the value's training holds at once: dreamt memories, and int64 rows."""
    return config.rnn.value_batches * 2 * (_STEPS_PER_BATCH * shape.hidden + _BATCH)


def value_training(
    rnn: MdnRnn,
    world: Dynamics,
    controller: tuple[ControllerShape, np.ndarray, Features],
    config: Config,
    latents: Latents,
    fresh: bool,
) -> Training:
    value, root, (shape, parameters, features) = value_of(rnn), config.seed_of("rnn"), controller
    assert value
    rng, total = generator(root, Purpose.VALUE), config.rnn.value_batches
    steps, count = _dream_sizes(config, float(value.discount), bool(rnn.shape.hidden))
    if rnn.shape.hidden:
        starts = many_starts(latents, rnn, config.controller.warmup, rng, count)
        count = len(starts.mean)
    else:
        starts, count = recorded_starts(latents, rnn, 0, rng), min(count, STARTS)
    normal = rng.standard_normal((count, rnn.shape.latents), np.float32)
    uniform = rng.random((steps, sum(noise_sizes(rnn.shape)), count), np.float32)
    _take_limits(value, rnn, latents, fresh)
    kind = LoneController if width() else Controllers
    play = kind(shape, torch.tensor(parameters).float()[None])
    unsteady = ValueDynamics(world, value, shape)
    dreams = _dreams(
        unsteady, lambda x, draws: play(features(x), draws), starts, normal, uniform, rnn
    )
    sweeps = _Sweeps(value.requires_grad_(), dreams, max(_LAMBDA, 1 - 2 / steps))
    value.rescale(sweeps.targets())

    rows = rng.integers(steps * count, size=(total + 1, _BATCH))

    def batch(step: int) -> Arrays:
        return {"rows": rows[step]}

    def losses(batch: Batch, _: float) -> Batch:
        return {"loss": sweeps.loss(batch["rows"])}

    def before_step(done: float) -> None:
        sweeps.prepare(begin=round(done * total) % _BATCHES_IN_A_SWEEP == 0)

    settings = config.rnn.changed(batches=total, learning_rate=_LEARNING_RATE)
    parts = (sweeps, settings, batch, lambda: [batch(0)], losses, _DECAY)
    return Training(*parts, steady_from=0, before_step=before_step, shortcut=sweeps.shortcut)


class _Sweeps(nn.Module):
    """The returns come from a copy of the value that stays fixed for a sweep of batches.

    Were they to follow every step, its guesses beyond the dreams' ends would feed on themselves.
    """

    seen: Tensor
    reward: Tensor
    survival: Tensor
    alive: Tensor
    returns: Tensor

    def __init__(self, value: Value, dreams: Batch, trace: float) -> None:
        super().__init__()
        self.trace, self._prepared = trace, False
        self.value, self.fixed = value, copy.deepcopy(value).requires_grad_(False)
        returns = torch.zeros(dreams["reward"].numel())
        for name, column in (dreams | {"returns": returns}).items():
            self.register_buffer(name, column, persistent=False)

    def prepare(self, begin: bool) -> None:
        """A resumed training may join a sweep halfway."""
        if begin:
            self.fixed.load_state_dict(self.value.state_dict())
        if begin or not self._prepared:
            self.returns.copy_(self.targets())
        self._prepared = True

    @torch.no_grad()
    def targets(self) -> Tensor:
        seen = self.seen[1:].flatten(0, 1)
        if seen.is_cpu and width():
            values = tiled_values(self.fixed, seen)
        else:
            values = torch.cat([*map(self.fixed, seen.split(_PIECE if seen.is_cpu else STARTS))])
        values = values.view_as(self.reward)
        return lambda_returns(self.reward, self.survival, values, self.trace).flatten()

    def loss(self, rows: Tensor) -> Tensor:
        with full_precision(rows):
            errors = self.value.unbounded(self.seen.flatten(0, 1)[rows]) - self.returns[rows]
            return (self.alive.flatten()[rows] * (errors / self.value.scale).square()).mean()

    def shortcut(self) -> Shortcut | None:
        """`loss`, with its gradients worked out."""
        value = self.value
        if not learns_faster(value, _BATCH):
            return None
        layers = LearningLayers(value.layers, _BATCH, normed=True)
        columns = (self.seen.flatten(0, 1), self.returns, self.alive.flatten())

        @torch.inference_mode()
        def losses(batch: Batch, _: float) -> Batch:
            seen, returns, alive = (column.index_select(0, batch["rows"]) for column in columns)
            errors = layers(seen.mul_(value.gains))[:, 0].addcdiv(
                value.centre - returns, value.scale
            )
            slopes = torch.mul(errors, alive.mul_(2 / _BATCH), out=layers.slopes[0])
            loss = slopes.dot(errors) / 2
            layers.backward()
            return {"loss": loss}

        return losses


@torch.no_grad()
def _dreams(
    dynamics: ValueDynamics,
    policy: DreamPolicy,
    starts: Starts,
    normal: np.ndarray,
    uniform: np.ndarray,
    rnn: MdnRnn,
) -> Batch:
    """`[T, N, ...]`, with one more of `seen`. They do not depend on the value."""
    length, _, count = uniform.shape
    seen = torch.empty(length + 1, count, len(dynamics.value.gains))
    reward, survival = torch.empty(length, count), torch.empty(length, count)
    for own in (slice(first, min(first + STARTS, count)) for first in range(0, count, STARTS)):
        start = starts.state(np.r_[own], normal[own], 1, torch.device("cpu"))
        noise = as_noise(torch.from_numpy(uniform[..., own]), rnn.shape)
        seen[0, own] = value_inputs(start)[0]
        for at, step in enumerate(dream(dynamics, policy, start, noise)):
            seen[at + 1, own] = value_inputs(step.state)[0]
            reward[at, own], survival[at, own] = step.reward[0], step.survival[0]
    alive = torch.cat([torch.ones_like(survival[:1]), survival[:-1].cumprod(0)])
    return {"seen": seen, "reward": reward, "survival": survival, "alive": alive}


def _take_limits(value: Value, rnn: MdnRnn, latents: Latents, fresh: bool) -> None:
    """No return lies outside what the rewards so far allow. A new value begins at their mean."""
    rewards, last = latents.columns["reward"], latents.first_rows + latents.lengths - 1
    final = rewards[last[latents.terminated]]
    running = np.delete(rewards, np.concatenate([last + 1, last[latents.terminated]]))
    returns = np.concatenate([running / (1 - float(value.discount)), final])
    doubt = doubt_of(rnn)
    cost = float(doubt.price) / (1 - float(value.discount)) if doubt else 0
    value.limits.copy_(torch.tensor([returns.min() - cost, returns.max()]))
    if fresh:
        hazard = rnn.hazard_logit.sigmoid()
        reward = rnn.reward_mean[0].lerp(rnn.reward_mean[1], hazard)
        value.centre.copy_(reward / (1 - value.discount * (1 - hazard)))


@torch.no_grad()
def promise_and_truth(rnn: MdnRnn, batch: Batch) -> tuple[float, float, float]:
    """Over the steps of real episodes: the mean value, the mean discounted return, and its unit.

    `batch` is one for `MdnRnn.losses`. What the value expects after a cut is taken off its promise.
    """
    value, z, valid = value_of(rnn), batch["z"], batch["valid"]
    assert value
    memory = rnn.blank(*z.shape[:2])
    for step in range(valid.shape[1] if rnn.shape.hidden else 0):
        before = Memory(*(part[:, step].contiguous() for part in memory))
        _, after = rnn.remember(z[:, step, None], batch["action"][:, step, None], before)
        memory.h[:, step + 1], memory.cell[:, step + 1] = after.h, after.cell
    values = value(value_inputs(State(z, *memory)))
    truth, beyond, sums = torch.zeros(len(z)), values[:, -1], torch.zeros(2)
    for step in reversed(range(valid.shape[1])):
        within, carried = valid[:, step] > 0, value.discount * (1 - batch["ended"][:, step])
        truth = torch.where(within, batch["reward"][:, step] + carried * truth, 0)
        beyond = torch.where(within, carried * beyond, values[:, step])
        sums += torch.stack([values[:, step] - beyond, truth]).sum(1)
    promise, real = (sums / valid.sum()).tolist()
    return promise, real, float(value.scale)
