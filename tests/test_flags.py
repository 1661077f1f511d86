"""Numbers with two values, in the feed-forward M."""

import pytest
import torch

from wm.compute.adam import Adam
from wm.extensions.feedforward.dynamics import FastFeedForward, FeedForwardDynamics
from wm.extensions.feedforward.model import feed_forward_shape
from wm.paper.interfaces import Noise, State
from wm.models import ActionShape, Decision

ROWS = 4000


def calibrated(z, next_z):
    model = feed_forward_shape(z.shape[1], ActionShape(1, ()), 16).build()
    model.calibrate(z, next_z, torch.ones(2, 2), 0.1)
    return model


def test_a_flag_stays_between_its_values_and_an_amount_has_room():
    z = torch.tensor([[0.0, 0.0], [2.0, 1.0], [0.0, 2.0]])
    model = calibrated(z, z.roll(1, 0))
    assert (model.low.tolist(), model.high.tolist()) == ([0, -1], [2, 3])


def test_a_third_value_makes_a_flag_an_amount():
    z = torch.tensor([[0.0], [2.0], [1.0]])
    model = calibrated(z[:2], z[:2])
    assert model.has_flags
    model.recalibrate(z, z, torch.ones(2, 2), 0.1)
    assert not model.has_flags


@pytest.fixture(scope="module")
def touching():
    """Below a height of 0, a contact closes with a chance of 0.3. Once closed, it stays so."""
    torch.manual_seed(0)
    height, closed = torch.randn(ROWS), torch.rand(ROWS) < 0.2
    then = closed | ((height < 0) & (torch.rand(ROWS) < 0.3))
    z = torch.stack([torch.stack([height, 3.0 * x - 1], 1) for x in (closed, then)], 1)
    model, nothing = calibrated(*z.unbind(1)), torch.zeros(ROWS, 1)
    batch = {"z": z, "action": nothing[..., None], "reward": nothing, "ended": nothing}
    optimiser = Adam(model, 0)
    for step in range(400):
        model.step_loss(batch, 0, 0).backward()
        optimiser.step(0.03 * (1 - step / 400))
    return model.requires_grad_(False)


@pytest.mark.parametrize("kind", [FeedForwardDynamics, FastFeedForward])
@pytest.mark.parametrize(("z", "chance"), [([-1.0, -1.0], 0.3), ([1.0, -1.0], 0), ([1.0, 2.0], 1)])
def test_a_dream_sets_a_flag_wholly_and_as_often_as_the_data_do(touching, z, chance, kind):
    z, empty = torch.tensor(z).expand(1, ROWS, 2), torch.zeros(1, ROWS, 0)
    z = z * torch.stack([0.5 + torch.rand(ROWS), torch.ones(ROWS)], 1)
    actions, normal = torch.zeros(1, ROWS, 1), torch.randn(2, ROWS)
    step = kind(touching, 0.01).step(
        State(z, empty, empty, empty), Decision(actions, None), Noise(None, normal, None)
    )
    flag = step.state.z[..., 1]
    assert set(flag.unique().tolist()) <= {-1, 2}
    assert (flag == 2).float().mean() == pytest.approx(chance, abs=0.06)
    predicted = touching(z, actions, touching.blank(1)).next_latent.mean[..., 1]
    assert predicted.mean() == pytest.approx(flag.mean().item(), abs=0.1)


@torch.no_grad()
def test_the_fast_form_follows_a_change_of_the_batchs_size(touching):
    fast, plain = FastFeedForward(touching, 1), FeedForwardDynamics(touching, 1)
    for rows in (300, 1, 33, 300):
        z, actions, empty = (torch.randn(1, rows, size) for size in (2, 1, 0))
        found, expected = (x.head(State(z, empty, empty, empty), actions) for x in (fast, plain))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
