"""Train the RNN's forecasts by temporal differences, once the rest of it is trained.

They are those of a player who always takes the action with the best forecast at the longest
horizon. That player improves as they do, so this is Q-learning, with traces. Each window follows
a recorded episode and then turns into a dream: records alone are too few, and dreams alone teach
the RNN's mistakes.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from wm.compute.devices import full_precision
from wm.config.schema import RnnConfig
from wm.data.latents import Latents
from wm.files import Arrays
from wm.models import Batch, Decision, Memory, Noise, RnnShape, State
from wm.paper.dream import dream
from wm.paper.fit import Training
from wm.paper.forecasts.model import Branches, ForecastRnn
from wm.paper.interfaces import Step
from wm.seeds import Purpose, generator

WINDOWS = 64
_EXPLORATION = 0.1
_TRACE, _TRACE_OF_OTHER_ACTIONS = 0.8, 0.25


def with_noise(windows: Arrays, shape: RnnShape, rng: np.random.Generator) -> Arrays:
    """Add which steps are dreamt, their noise, and `choice`: an action's number, or -1: the best.

    A window's last step is always dreamt, as an episode's last observation may be blank.
    """
    count, length = size = windows["valid"].shape
    categories = shape.action.categories
    turn = np.minimum(rng.integers(length, size=count), windows["valid"].sum(1) - 1)
    dreamt = np.arange(length) >= turn[:, None]
    recorded = np.ravel_multi_index(tuple(windows["action"].astype(int).T), categories).T
    random = rng.integers(math.prod(categories), size=size)
    explored = np.where(rng.random(size) < _EXPLORATION, random, -1)
    waits = rng.standard_exponential((*size, *shape.mixture), np.float32)
    normal = rng.standard_normal((*size, shape.latents), np.float32)
    plan = {"z": windows["z"], "dreamt": dreamt, "choice": np.where(dreamt, explored, recorded)}
    return plan | {"gumbel": -np.log(waits.clip(min=1e-30)), "normal": normal}


class BranchDynamics:
    """Each step takes one of the branches that the player has just tried anyway."""

    def __init__(self, rnn: ForecastRnn) -> None:
        self.rnn, self.look_ahead = rnn, lru_cache(1)(rnn.look_ahead)
        self.choices = rnn.shape.action.choices(rnn.device)

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        rnn, grid = self.rnn, state.z.shape[:2]
        chosen = (decision.actions.flatten(0, 1)[:, None] == self.choices).all(-1).max(1).indices
        rows = torch.arange(len(chosen), device=chosen.device)
        self.taken = taken = Branches(*(x[rows, chosen] for x in self.look_ahead(state)))
        memory = Memory(taken.h.unflatten(0, grid), taken.c.unflatten(0, grid), state.extra)
        after = rnn.sample(state.z, memory, noise, 1.0).state
        return Step(after, taken.reward.view(grid), taken.go_on.view(grid))


@torch.no_grad()
def _play(rnn: ForecastRnn, batch: Batch) -> tuple[Branches, Tensor, Tensor]:
    """The branches taken `[B, T, ...]`, if each was the best, and the best forecasts after it."""
    dynamics, plan, was_best, steps = BranchDynamics(rnn), iter(batch["choice"].T), [], []

    def policy(state: State, _: Tensor) -> Decision:
        scores, choice = dynamics.look_ahead(state).forecasts[..., -1], next(plan)
        chosen = torch.where(choice < 0, scores.argmax(1), choice)
        was_best.append(chosen == scores.argmax(1))
        return Decision(dynamics.choices[chosen][None], scores[None])

    start = State(batch["z"][None, :, 0], *rnn.blank(1, len(batch["z"])))
    gumbel, normal = batch["gumbel"].transpose(0, 1), batch["normal"].transpose(0, 1)
    noise = map(Noise, gumbel, normal, normal[..., :0])
    for step, (state, _, _) in enumerate(dream(dynamics, policy, start, noise)):
        state.z = torch.where(batch["dreamt"][:, step, None], state.z, batch["z"][:, step + 1])
        forecasts = dynamics.look_ahead(state).forecasts
        best = forecasts.take_along_dim(forecasts[..., -1:].argmax(1, keepdim=True), 1)
        steps.append((*dynamics.taken, best[:, 0]))
    *branches, after = (torch.stack(column, 1) for column in zip(*steps, strict=True))
    return Branches(*branches), torch.stack(was_best, 1), after


def forecast_losses(rnn: ForecastRnn, batch: Batch) -> Batch:
    with full_precision(batch["z"]):
        taken, was_best, targets = _play(rnn, batch)
        traces = torch.where(was_best, _TRACE, _TRACE_OF_OTHER_ACTIONS).unsqueeze(-1)
        carried = traces * taken.go_on * rnn.forecaster.discounts
        for step in range(targets.shape[1] - 1, 0, -1):
            targets[:, step - 1] += carried[:, step] * (targets[:, step] - taken.later[:, step])
        alive = torch.where(batch["dreamt"], taken.go_on.squeeze(-1), 1).cumprod(1)
        errors = (rnn.forecaster(taken.h, taken.c) - targets).square().mean(-1)
        return {"loss": (alive * errors).mean()}


def forecast_training(
    rnn: ForecastRnn, settings: RnnConfig, root: int, latents: tuple[Latents, ...], fresh: bool
) -> Training:
    if fresh:
        rnn.forecaster.calibrate(rnn.reward_mean, rnn.reward_scale, rnn.hazard_logit.sigmoid())

    def batch(step: int, source: Latents = latents[0]) -> Arrays:
        rng = generator(root, Purpose.FORECASTS, step)
        return with_noise(source.batch(rng, WINDOWS, settings.sequence_length), rnn.shape, rng)

    head, own = rnn.forecaster.requires_grad_(), settings.changed(batches=settings.forecast_batches)
    held_out = [batch(0, latents[1])]
    parts = (head, own, batch, lambda: held_out)
    return Training(*parts, lambda x, _: forecast_losses(rnn, x), steady_from=0)
