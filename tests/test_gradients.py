"""The gradients that are written out, against autograd's."""

import shutil

import numpy as np
import pytest
import torch

from wm.compute.devices import using_threads
from wm.extensions.feedforward.gradients import shortcut
from wm.extensions.feedforward.model import feed_forward_shape
from wm.extensions.value import FastValue, Value
from wm.extensions.value.training import _BATCH, _Sweeps, lambda_returns
from wm.fast.layers import WIDE
from wm.fast.stages import width as tile_width
from wm.fast.vae import vae_shortcut
from wm.method.fit import _limit_gradients
from wm.models import ActionShape, VaeShape

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def shaken(model):
    with torch.no_grad():
        for weights in model.parameters():
            weights += torch.randn_like(weights) / 10
    return model


def assert_as_autograd(model, faster, plain, batches):
    """The weights change between the batches, as they do in training."""
    for batch in batches:
        shaken(model).zero_grad()
        (loss := plain(batch)).backward()
        expected = {name: weights.grad for name, weights in model.named_parameters()}
        model.zero_grad()
        torch.testing.assert_close(faster(batch, 0.5)["loss"], loss, rtol=1e-4, atol=0)
        for name, weights in model.named_parameters():
            tolerance = 1e-4 * expected[name].abs().max()
            assert tolerance > 0
            torch.testing.assert_close(weights.grad, expected[name], rtol=0, atol=tolerance)


@pytest.mark.parametrize("flags", [0, 2])
@pytest.mark.parametrize("action", [ActionShape(2), ActionShape(2, (3,))])
@pytest.mark.parametrize("seed", range(3))
def test_the_feed_forward_model_gets_autograds_gradients(seed, action, flags):
    torch.manual_seed(seed)
    latents, width, size = (
        np.random.default_rng(seed).integers([3, 5, WIDE], [20, 70, 300]).tolist()
    )

    def batch():
        z = torch.randn(size, 2, latents)
        z[..., :flags] = z[..., :flags] > 0
        actions, ended = torch.randint(2, (size, 1, 2)).float(), torch.rand(size, 1) < 0.2
        return {"z": z, "action": actions, "reward": torch.randn(size, 1), "ended": ended.float()}

    model = feed_forward_shape(latents, action, width).build()
    model.calibrate(*batch()["z"].unbind(1), torch.tensor([[1, -2], [0.5, seed]]), 0.1)
    assert model.flags.sum() == flags
    faster = shortcut(model, size, (3, 7))
    assert_as_autograd(model, faster, lambda x: model.step_loss(x, 3, 7), [batch(), batch()])


def test_small_batches_and_large_models_are_left_to_autograd():
    small, large = (feed_forward_shape(3, ActionShape(1), width).build() for width in (16, 1024))
    assert shortcut(small, WIDE, (1, 1))
    assert not shortcut(small, WIDE - 1, (1, 1)) and not shortcut(large, WIDE, (1, 1))


def vae_losses(batch, done, vae):
    return vae.losses(batch, done, 0.1)


@pytest.mark.skipif(not tile_width(), reason="no kernels for this processor")
@pytest.mark.parametrize("seed", range(12))
def test_the_vae_gets_autograds_gradients_at_any_shape(seed):
    torch.manual_seed(seed)
    rng, vector, mask = np.random.default_rng(seed), 3 * (seed % 2), 2 * (seed % 3 == 0)
    *image, latents, patch, hidden, tiles = rng.integers(1, [20, 20, 5, 40, 5, 70, 3]).tolist()
    channels, size = tuple(rng.integers(1, 45, seed % 3 + 1).tolist()), tiles * tile_width()
    channels = {4: (1, 8), 5: (8, 1, 8)}.get(seed, channels)
    image = (16, 16, 3) if seed < 2 else tuple(image)
    shape = VaeShape(image, vector, latents, vector, channels, patch, hidden, mask=mask)

    def batch():
        parts = {"image": torch.randint(256, (size, *image), dtype=torch.uint8)}
        parts |= {"vector": torch.randn(size, vector), "mask": torch.rand(size, mask) < 0.5}
        return parts | {"noise": torch.randn(size, shape.latents)}

    (vae := shape.build()).calibrate(batch(), 0.5)
    faster = vae_shortcut(vae, size, vae_losses)
    assert_as_autograd(vae, faster, lambda x: vae_losses(x, 0.5, vae)["loss"], [batch(), batch()])
    assert not vae_shortcut(vae, size + 1, vae_losses) and not vae_shortcut(vae, 2**25, vae_losses)
    with using_threads(4):
        assert not vae_shortcut(vae, size, vae_losses)


@pytest.fixture
def value():
    torch.manual_seed(0)
    value = shaken(Value([1.0, 4.0, 0.5]))
    value.centre.fill_(5), value.scale.fill_(3), value.limits.copy_(torch.tensor([3, 6]))
    return value


@pytest.fixture
def sweeps(value):
    dreams = {name: torch.rand(4, 300) for name in ("reward", "survival", "alive")}
    return _Sweeps(value, dreams | {"seen": torch.randn(5, 300, 3)}, 0.9)


def test_the_value_gets_autograds_gradients(value, sweeps):
    sweeps.prepare(begin=True)
    batches = [{"rows": rows} for rows in torch.randint(1200, (2, _BATCH))]
    assert_as_autograd(value, sweeps.shortcut(), lambda x: sweeps.loss(x["rows"]), batches)


@torch.no_grad()
@pytest.mark.parametrize("tiled", [True, False])
def test_the_values_targets_do_not_depend_on_their_pieces(value, sweeps, tiled, monkeypatch):
    if not tiled:
        monkeypatch.setattr("wm.extensions.value.training.width", int)
    expected = lambda_returns(sweeps.reward, sweeps.survival, value(sweeps.seen[1:]))
    torch.testing.assert_close(sweeps.targets(), expected.flatten(), rtol=1e-4, atol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("grid", [(70,), (2, 35)])
def test_the_fast_value_is_the_value_within_its_limits(value, grid):
    seen = torch.randn(*grid, 3)
    assert (value(seen) != value.unbounded(seen)).any()
    torch.testing.assert_close(FastValue(value, grid)(seen), value(seen), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("slope", [0.1, 10, torch.nan])
def test_gradients_are_limited_as_torch_limits_them(slope):
    ours, theirs = (list(torch.nn.Linear(4, 3).parameters()) for _ in range(2))
    for weights, _ in (ours, theirs):  # The biases get no gradient.
        weights.grad = torch.ones(3, 4).fill_diagonal_(slope)
    _limit_gradients(ours, 5)
    torch.nn.utils.clip_grad_norm_(theirs, 5)
    torch.testing.assert_close(ours[0].grad, theirs[0].grad, rtol=0, atol=0, equal_nan=True)
