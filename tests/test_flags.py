"""Numbers with two values, in the feed-forward model."""

import pytest
import torch

from wm.agent.experience import Steps
from wm.agent.model import FeedForwardShape
from wm.agent.recipe import Recipe
from wm.compute.adam import Adam
from wm.models import ActionShape, Noise, State

ROWS = 4000


def calibrated(z, next_z):
    model = FeedForwardShape(z.shape[1], ActionShape(1), 32).build()
    model.calibrate(z, next_z, torch.ones(4, 2), 0.1, fresh=True)
    return model


def test_a_flag_stays_between_its_values_and_an_amount_has_room():
    z = torch.tensor([[0.0, 0.0], [2.0, 1.0], [0.0, 2.0]])
    model = calibrated(z, z.roll(1, 0))
    assert (model.low.tolist(), model.high.tolist()) == ([0, -1], [2, 3])


def test_a_third_value_makes_a_flag_an_amount():
    z = torch.tensor([[0.0], [2.0], [1.0]])
    model = calibrated(z[:2], z[:2])
    assert model.has_flags
    model.calibrate(z, z, torch.ones(4, 2), 0.1, fresh=False)
    assert not model.has_flags


@pytest.fixture(scope="module")
def touching():
    """Below a height of 0, a contact closes with a chance of 0.3. Once closed, it stays so."""
    torch.manual_seed(0)
    height, closed = torch.randn(ROWS), torch.rand(ROWS) < 0.2
    then = closed | ((height < 0) & (torch.rand(ROWS) < 0.3))
    z = torch.stack([torch.stack([height, 3.0 * x - 1], 1) for x in (closed, then)], 1)
    model, nothing = calibrated(*z.unbind(1)), torch.zeros(ROWS, 1)
    state = State(z[:, 0], *model.blank(ROWS))
    steps = Steps(state, nothing, z[:, 1], nothing[:, 0], nothing[:, 0])
    optimiser, recipe = Adam(model, 0), Recipe(reward_weight=0, termination_weight=0)
    for step in range(400):
        model.loss(steps, nothing, recipe).backward()
        optimiser.step(0.03 * (1 - step / 400))
    return model.requires_grad_(False)


@pytest.mark.parametrize(("z", "chance"), [([-1.0, -1.0], 0.3), ([1.0, -1.0], 0), ([1.0, 2.0], 1)])
def test_a_dream_sets_a_flag_wholly_and_as_often_as_the_data_do(touching, z, chance):
    z, empty = torch.tensor(z).expand(1, ROWS, 2), torch.zeros(1, ROWS, 0)
    z = z * torch.stack([0.5 + torch.rand(ROWS), torch.ones(ROWS)], 1)
    actions, normal = torch.zeros(1, ROWS, 1), torch.randn(ROWS, 2)
    step = touching.imagine(State(z, empty, empty, empty), actions, Noise(None, normal, None), 0.01)
    flag = step.state.z[..., 1]
    assert set(flag.unique().tolist()) <= {-1, 2}
    assert (flag == 2).float().mean() == pytest.approx(chance, abs=0.06)
