"""The critic that ends the agent's dreams."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from wm.agent.critic import CriticShape, fit_critic, gathered, lambda_returns
from wm.agent.imagine import Dream
from wm.agent.recipe import Recipe
from wm.models import State


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_with_a_memory_it_reads_all_of_that_and_not_the_latent():
    critic, state = CriticShape(10, 16, 4).build(), State(*torch.randn(4, 9, 5))
    critic.head.weight.normal_()
    changed = (replace(state, **{part: torch.randn(9, 5)}) for part in ("z", "h", "cell"))
    alike = [torch.equal(critic(critic.inputs(x)), critic(critic.inputs(state))) for x in changed]
    assert alike == [True, False, False]


def test_lambda_returns_mix_the_returns_of_every_length():
    rewards, survivals, values = torch.tensor([[1.0, 2], [0.5, 0.8], [10, 20]])
    one, two = 1 + 0.5 * 10, 1 + 0.5 * (2 + 0.8 * 20)
    expected = [0.1 * one + 0.9 * two, 2 + 0.8 * 20]
    assert lambda_returns(rewards, survivals, values, 0.9).tolist() == pytest.approx(expected)


def test_new_units_leave_its_values_as_they_were():
    critic, seen = CriticShape(4, 16, 4).build(), torch.randn(9, 4)
    critic.head.weight.normal_()
    before = critic(seen)
    critic.rescale(300 + 50 * torch.randn(100))
    torch.testing.assert_close(critic(seen), before, atol=1e-3, rtol=1e-3)
    assert 30 < critic.scale < 70


def test_it_learns_the_discounted_sum_of_rewards_and_bonuses():
    """A state never changes. It pays its first number, and its bonus is the second."""
    z, critic = 2 * torch.rand(1, 500, 2) - 1, CriticShape(2, 32, 4).build()
    rewards, bonuses = z.expand(4, 1, 500, 2).unbind(-1)
    dream = Dream([State(z, *[z[..., :0]] * 3)] * 5, rewards, bonuses, torch.full((4, 1, 500), 0.9))
    critic.discount.fill_(0.8)
    fit_critic(
        critic, gathered(critic, [dream]), Recipe(critic_rate=0.02), np.random.default_rng(0)
    )
    assert (critic(z) - z.sum(-1) / (1 - 0.8 * 0.9)).abs().mean() < 0.1
