"""M: an LSTM that predicts the next latent, the reward and the end of the episode."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wm.models.actions import ActionShape
from wm.models.devices import full_precision
from wm.models.forecast import Forecaster
from wm.models.mixture import HALF_LOG_TAU, Mixture
from wm.models.pointer import SLOTS, Pointer

State = tuple[Tensor, Tensor]
"""`h` `[B, H]`, which a controller sees, and the rest: the LSTM's cell, then a pointer's counts."""

LOG_STD_RANGE = (-7.0, 2.0)
_POINTER_WEIGHT = 10.0


@dataclass(frozen=True)
class RnnShape:
    latents: int
    action: ActionShape
    hidden: int
    gaussians: int
    shared_components: bool = False
    forecasts: tuple[int, ...] = ()

    @property
    def inputs(self) -> int:
        """The width of the layer before the LSTM."""
        return min(max(self.hidden, 32), 128)

    @property
    def rest(self) -> int:
        """The size of the state beside `h`."""
        return self.hidden + (SLOTS if self.action.grid else 0)

    @property
    def draws(self) -> int:
        """How many components are drawn for one latent."""
        return 1 if self.shared_components else self.latents

    @property
    def heads(self) -> list[int]:
        """The sizes of the logits, the means, the log deviations, the rewards and the end."""
        return [self.gaussians * self.draws, *[self.gaussians * self.latents] * 2, 2, 1]


class Prediction(NamedTuple):
    next_latent: Mixture
    rewards: Tensor
    """`[..., 2]`: if the episode goes on, and if it ends here."""
    end_logit: Tensor
    state: State
    pointer: tuple[Tensor, Tensor] | None

    @property
    def reward(self) -> Tensor:
        """The expected one."""
        return self.rewards[..., 0].lerp(self.rewards[..., 1], self.end_logit.sigmoid())


class MdnRnn(nn.Module):
    """Each mean is a learned share of the last latent plus a step in units of `step_scale`.

    The LSTM then spends its state on what changes, however small the changes are.

    An episode's last reward has an output and a scale of its own. With one output, a large final
    reward would drown the others, and a dream could collect it without ending.
    """

    step_scale: Tensor
    repeat_scale: Tensor
    low: Tensor
    high: Tensor
    reward_mean: Tensor
    reward_scale: Tensor
    hazard_logit: Tensor

    def __init__(self, shape: RnnShape) -> None:
        super().__init__()
        self.shape = shape
        latents, grid = shape.latents, shape.action.grid
        self.input = nn.Linear(shape.action.features + latents, shape.inputs)
        self.lstm = nn.LSTM(shape.inputs, shape.hidden, batch_first=True)
        self.head = nn.Linear(shape.hidden, sum(shape.heads))
        self.keep = nn.Parameter(torch.ones(shape.gaussians, latents))
        self.pointer = Pointer(shape.action, latents, shape.hidden) if grid else None
        self.forecaster = Forecaster(shape.hidden, shape.forecasts) if shape.forecasts else None
        for name, value in {"step_scale": 1, "repeat_scale": 1, "low": -10, "high": 10}.items():
            self.register_buffer(name, torch.full((latents,), float(value)))
        self.register_buffer("reward_mean", torch.zeros(2))
        self.register_buffer("reward_scale", torch.ones(2))
        self.register_buffer("hazard_logit", torch.tensor(-4.0))

    @torch.no_grad()
    def calibrate(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        """Take scales and the trivial predictors from a sample of transitions `[N, Z]`.

        `rewards` `[2, 2]` are the means, then the deviations, of running and of final rewards.
        """
        slope = (z * next_z).sum(0) / z.square().sum(0).clamp(min=1e-12)
        self.keep.copy_(slope.clamp(0, 1))
        self.step_scale.copy_((next_z - self.keep[0] * z).square().mean(0).sqrt().clamp(min=1e-4))
        self._take_statistics(z, next_z, rewards, hazard)

    @torch.no_grad()
    def recalibrate(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        """The same for a trained model that meets new data. Its predictions stay as they are."""
        mean, scale, logit = (
            x.clone() for x in (self.reward_mean, self.reward_scale, self.hazard_logit)
        )
        self._take_statistics(z, next_z, rewards, hazard)
        new = torch.where(self.reward_scale > 0, self.reward_scale, torch.inf)
        self.head.weight[-3:-1] *= (scale / new).unsqueeze(-1)
        self.head.bias[-3:-1] = (mean + scale * self.head.bias[-3:-1] - self.reward_mean) / new
        self.head.bias[-1] += logit - self.hazard_logit

    def _take_statistics(self, z: Tensor, next_z: Tensor, rewards: Tensor, hazard: float) -> None:
        self.repeat_scale.copy_((next_z - z).square().mean(0).sqrt().clamp(min=1e-4))
        low, high = torch.cat([z, next_z]).aminmax(dim=0)
        self.low.copy_(low - (high - low) / 2)
        self.high.copy_(high + (high - low) / 2)
        self.reward_mean.copy_(rewards[0])
        self.reward_scale.copy_(rewards[1])
        self.hazard_logit.copy_(torch.tensor(hazard).logit(eps=1e-6))

    def action_features(self, actions: Tensor) -> Tensor:
        action = self.shape.action
        if self.pointer:
            return functional.embedding(action.cell(actions), self.pointer.embedding())
        if not action.categories:
            return actions
        one_hot = [
            actions[..., entry, None] == torch.arange(count, device=actions.device)
            for entry, count in enumerate(action.categories)
        ]
        return torch.cat(one_hot, -1).float()

    def blank(self, count: int) -> State:
        """The state at the start of `count` episodes."""
        return self.keep.new_zeros(count, self.shape.hidden), self.keep.new_zeros(
            count, self.shape.rest
        )

    def remember(self, z: Tensor, actions: Tensor, state: State) -> tuple[Tensor, State]:
        """Feed `z` `[B, T, Z]` and `actions` `[B, T, A]`: every `h` `[B, T, H]`, the last state."""
        x = functional.silu(self.input(torch.cat([self.action_features(actions), z], -1)))
        cell, counts = state[1].tensor_split([self.shape.hidden], 1)
        memory, (h, c) = self.lstm(x, (state[0][None], cell.contiguous()[None]))
        if self.pointer:
            counts = counts + self.pointer.places(z, self.shape.action.cell(actions)).sum(1)
        return memory.float(), (h[0].float(), torch.cat([c[0].float(), counts], 1))

    def forward(self, z: Tensor, actions: Tensor, state: State | None = None) -> Prediction:
        """A single step is a sequence of length one."""
        state = state or self.blank(len(z))
        memory, after = self.remember(z, actions, state)
        with full_precision(z):
            head = self.head(memory)
            mixture, (reward, end_logit), pointed = self.mixture(z, head), self.outcome(head), None
            if self.pointer:
                cells = self.shape.action.cell(actions)
                places = self.pointer.places(z, cells)
                counts = state[1][:, None, self.shape.hidden :] + places.cumsum(1) - places
                before = torch.cat([z, torch.cat([state[0][:, None], memory[:, :-1]], 1)], -1)
                pointed = self.pointer.at(before, (counts * places).sum(-1).clamp(min=0), cells)
                reward = reward * pointed[0][..., :1].sigmoid()
        return Prediction(mixture, reward, end_logit, after, pointed)

    def mixture(self, z: Tensor, head: Tensor) -> Mixture:
        """Over the latent after `z`, from the head's outputs."""
        parts = head.split(self.shape.heads, -1)[:3]
        logits, step, log_std = (x.unflatten(-1, (self.shape.gaussians, -1)) for x in parts)
        mean = self.keep * z.unsqueeze(-2) + self.step_scale * step
        return Mixture(logits, mean, log_std.clamp(*LOG_STD_RANGE) + self.step_scale.log())

    def outcome(self, head: Tensor) -> tuple[Tensor, Tensor]:
        """A prediction's `rewards` and `end_logit`, from the head's last three outputs."""
        rewards = self.reward_mean + self.reward_scale * head[..., -3:-1]
        return rewards, head[..., -1] + self.hazard_logit

    def losses(
        self, batch: dict[str, Tensor], reward_weight: float, termination_weight: float
    ) -> dict[str, Tensor]:
        """Each loss per step, beside that of its trivial predictor.

        `batch` holds `z` `[B, T + 1, Z]` and `action` `[B, T, A]`; `reward`, `ended`, `changed` and
        `valid` are `[B, T]`. What follows a termination is no target: it is often a blank frame.
        """
        z, next_z = batch["z"][:, :-1], batch["z"][:, 1:]
        valid, ended, rewards = batch["valid"], batch["ended"], batch["reward"]
        predicted = self(z, batch["action"])

        def mean(values: Tensor, mask: Tensor = valid) -> Tensor:
            return (values * mask).sum() / mask.sum().clamp(min=1)

        def surprise(logits: Tensor, events: Tensor) -> Tensor:
            return functional.softplus(logits) - logits * events

        goes_on = valid * (1 - ended)
        repeat = ((next_z - z) / self.repeat_scale).square() / 2 + self.repeat_scale.log()
        scales = torch.where(self.reward_scale > 0, self.reward_scale, 1)

        def squared_error(guesses: Tensor) -> Tensor:
            errors = ((guesses - rewards.unsqueeze(-1)) / scales).square()
            return mean(torch.where(ended > 0, errors[..., 1], errors[..., 0]))

        losses = {
            "latent": mean(-predicted.next_latent.log_prob(next_z), goes_on),
            "latent_baseline": mean((repeat + HALF_LOG_TAU).sum(-1), goes_on),
            "reward": squared_error(predicted.rewards),
            "reward_baseline": squared_error(self.reward_mean),
            "termination": mean(surprise(predicted.end_logit, ended)),
            "termination_baseline": mean(surprise(self.hazard_logit, ended)),
        }
        loss = losses["latent"] + reward_weight * losses["reward"]
        loss = loss + termination_weight * losses["termination"]
        if predicted.pointer:
            logits, choice = predicted.pointer
            events = torch.stack([(rewards != 0).float(), batch["changed"], 1 - ended], -1)
            losses["pointer"] = mean(surprise(logits, events).sum(-1) - choice / 4)
            loss = loss + _POINTER_WEIGHT * losses["pointer"]
        return {"loss": loss, **losses}
