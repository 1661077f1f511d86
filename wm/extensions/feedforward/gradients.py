"""`FeedForward.step_loss` with its gradients worked out, which is faster than autograd."""

import torch
from torch import Tensor
from torch.nn import functional

from wm.extensions.feedforward.model import (
    FLAG_WEIGHT,
    LATENT_WEIGHT,
    LEAST_ERROR,
    SPREAD_DIVISOR,
    FeedForward,
)
from wm.fast.layers import LearningLayers, learns_faster
from wm.method.fit import Shortcut
from wm.models import Batch
from wm.models.rnn import LOG_STD_RANGE


def shortcut(model: FeedForward, size: int, weights: tuple[float, float]) -> Shortcut | None:
    return StepGradients(model, size, weights) if learns_faster(model, size) else None


class StepGradients:
    """For batches of one `size`. Here features are rows, and steps are columns.

    Each part of the loss fills in the slopes of its own outputs, in the order of `RnnShape.heads`.
    """

    def __init__(self, model: FeedForward, size: int, weights: tuple[float, float]) -> None:
        self._model, self._weights, heads = model, weights, model.shape.heads
        of_log_std = slice(sum(heads[:2]), sum(heads[:3]))
        parts = [model.input, model.second, model.head]
        self._layers = layers = LearningLayers(parts, size, apart=of_log_std)
        self._outputs, self._slopes = (x.split(heads) for x in (layers.outputs, layers.slopes))
        layers.slopes.zero_()
        self._reward_scale = torch.where(model.reward_scale > 0, model.reward_scale, 1)[:, None]

    @torch.inference_mode()
    def __call__(self, batch: Batch, _: float) -> Batch:
        self._layers(self._model.action_features(batch["action"][:, 0]), batch["z"][:, 0])
        (z, next_z), ended = batch["z"].permute(1, 2, 0).contiguous(), batch["ended"][:, 0]
        shares = torch.stack([1 - ended, ended]).div_(len(ended))
        loss = self._latent(z, next_z, shares[0]) + self._outcomes(batch, shares)
        if self._model.has_flags:
            loss += self._flags(z, next_z, shares[0])
        self._layers.backward()
        return {"loss": loss}

    def _latent(self, z: Tensor, next_z: Tensor, share: Tensor) -> Tensor:
        (_, change, log_std, _, _), (_, of_change, of_log_std, _, _) = self._outputs, self._slopes
        misses = torch.addcdiv(change, z - next_z, self._model.step_scale[:, None])
        if self._model.has_flags:
            misses *= 1 - self._model.flags[:, None]
        errors, weight = misses.square(), LATENT_WEIGHT / len(z)
        length = errors.mean(0).add_(LEAST_ERROR).sqrt_()
        torch.mul(misses, weight * share / length, out=of_change)
        variance = log_std.clamp_(max=LOG_STD_RANGE[1]).exp_().square_()
        torch.mul(variance.sub_(errors), weight / SPREAD_DIVISOR * share, out=of_log_std)
        return LATENT_WEIGHT * length.dot(share)

    def _outcomes(self, batch: Batch, shares: Tensor) -> Tensor:
        (*_, rewards, end), (*_, of_rewards, of_end) = self._outputs, self._slopes
        (reward_weight, termination_weight), ended = self._weights, batch["ended"].T
        below_mean = self._model.reward_mean[:, None] - batch["reward"].T
        misses = torch.addcdiv(rewards, below_mean, self._reward_scale)
        torch.mul(misses, 2 * reward_weight * shares, out=of_rewards)
        logit = end + self._model.hazard_logit
        torch.mul(logit.sigmoid().sub_(ended), termination_weight / ended.numel(), out=of_end)
        surprise = functional.binary_cross_entropy_with_logits(logit, ended)
        squares = misses.mul_(of_rewards).sum().div_(2)  # A square is half its slope times x.
        return squares.add_(surprise, alpha=termination_weight)

    def _flags(self, z: Tensor, next_z: Tensor, share: Tensor) -> Tensor:
        model, change, of_change = self._model, self._outputs[1].T, self._slopes[1].T
        logits, raised = model.flag_logits(z.T, change), model.raised(next_z.T)
        weights = (FLAG_WEIGHT * model.flags[:, None] * share).T
        of_change.addcmul_(logits.sigmoid().sub_(raised), weights)
        each = functional.binary_cross_entropy_with_logits(logits, raised, reduction="none")
        return each.mul_(weights).sum()
