"""The critic that ends the agent's dreams, what it learns from, and the trust in the model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from agent_parts import network, sequences, trusting

from wm.agent.critic import critic_shape
from wm.agent.experience import Experience
from wm.agent.fitness import Dreamer
from wm.agent.imagine import Actor, lambda_returns
from wm.agent.lessons import Segments, Teacher, lessons_of
from wm.agent.recipe import Recipe
from wm.agent.targets import CriticTraining, discount_for, earned_trust
from wm.compute.threads import threads_as_lanes
from wm.models import ActionShape, ControllerShape, Model, ModelShape, State, Transition
from wm.seeds import private_global_random

STAY_OR_GO = ActionShape(1, (2,))
DISCOUNT = 0.7
RECIPE = Recipe(
    critic_width=32,
    critic_batch_size=64,
    critic_first_updates=200,
    critic_updates=100,
    critic_rate=0.01,
    critic_decay=0,
    target_updates=5,
    dreamt_share=0.5,
)
GOING = Actor(
    ControllerShape(3, STAY_OR_GO), lambda state: torch.arange(2.0).expand(*state.z.shape[:2], 2)
)
ONE_LAP = DISCOUNT ** np.array([[3, 2], [2, 1], [1, 0]])
"""The worth of staying and of going at each place, for one who then always goes."""
ALL_LAPS = ONE_LAP / (1 - DISCOUNT**3)


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Ring(Model):
    """Three places. Action 1 goes on, and from the last it pays 1. Staying pays the `lie`."""

    def __init__(self, lie=0):
        super().__init__(ModelShape(3, STAY_OR_GO))
        self.lie = lie

    def imagine(self, state, actions, noise, temperature):
        z = state.z.lerp(state.z.roll(1, -1), actions)
        reward = actions * state.z[..., 2:] + self.lie * (1 - actions)
        rewards, survival = torch.cat([reward] * 2, -1), torch.ones_like(reward[..., 0])
        return Transition(State(z, *self.blank(*z.shape[:-1])), rewards, survival)


def laps(terminated, stays=4):
    """Each episode is one lap, with fewer than so many `stays` at each place."""
    rng, z, actions, rewards = np.random.default_rng(0), [], [], []
    for _ in range(100):
        places = np.append(np.arange(3).repeat(1 + rng.integers(stays, size=3)), 3)
        z.append(np.eye(3)[places % 3])
        actions.append(np.diff(places)[:, None])
        rewards.append(places[1:] == 3)
    return sequences(z, actions, rewards, terminated)


def trained(model, data, trust=0, critic=None, terms=(), **settings):
    recipe, rng, fresh = replace(RECIPE, **settings), np.random.default_rng(0), critic is None
    critic = critic or critic_shape(model.shape, recipe).build()
    critic.discount.fill_(DISCOUNT)
    dreamer = Dreamer(recipe, model, critic, GOING.shape, trusting(float(trust)), terms)
    training = CriticTraining(dreamer, data, Experience(data, model, recipe, rng), rng, fresh)
    training.advance(lambda: GOING, 1)
    training.finish()
    return critic


def test_threads_change_nothing_and_show_the_search_no_unfinished_block():
    data, seen = laps(True), {}
    for wanted in (False, True):
        with private_global_random(0):
            critic = critic_shape(Ring().shape, RECIPE).build()
        rng = np.random.default_rng(0)
        dreamer = Dreamer(RECIPE, Ring(), critic, GOING.shape, trusting(0.7))
        experience = Experience(data, dreamer.model, RECIPE, rng)
        with threads_as_lanes(wanted) as lanes:
            training = CriticTraining(dreamer, data, experience, rng, True, lanes)
            seen[wanted] = []
            for share in (0.1, 0.1, 0.5, 1):
                training.advance(lambda: GOING, share)
                seen[wanted].append(values(critic).tolist())
    assert seen[False] == seen[True]
    assert seen[True][0] == seen[True][1] != seen[True][2]


def values(critic):
    """`[place, action]`"""
    model = Ring()
    state = State(torch.eye(3)[:, None], *model.blank(3, 1))
    return critic(model, state, torch.arange(2.0).view(1, 2, 1)).numpy()


def trust_in(model, critic, data):
    rng = np.random.default_rng(0)
    return earned_trust(model, critic, GOING, Experience(data, model, RECIPE, rng), RECIPE, rng)


def random_critic(model):
    critic = critic_shape(model.shape, RECIPE).build()
    critic.add_member()
    for weights in critic.parameters():
        weights += torch.randn_like(weights) / 3
    return critic


def random_state(model):
    return State(torch.randn(9, 5), *map(torch.rand_like, model.blank(9)))


@pytest.mark.parametrize(("memory", "parts"), [("history", ["extra"]), ("lstm", ["h", "cell"])])
def test_it_reads_the_latent_the_memory_and_the_action(memory, parts):
    model = network(5, memory=memory)
    critic, state, actions = random_critic(model), random_state(model), torch.rand(9, 1)
    usual = critic(model, state, actions)
    assert not torch.allclose(critic(model, state, -actions), usual)
    for part in ["z", *parts]:
        changed = replace(state, features=None, **{part: -getattr(state, part)})
        assert not torch.allclose(critic(model, changed, actions), usual)


def test_lambda_returns_mix_the_returns_of_every_length():
    rewards, continues, later = map(list, torch.tensor([[1.0, 2], [0.5, 0.8], [10, 20]]))
    one, two = 1 + 0.5 * 10, 1 + 0.5 * (2 + 0.8 * 20)
    found = torch.stack(lambda_returns(rewards, continues, later, [0.9, 0.9]))
    assert found.tolist() == pytest.approx([0.1 * one + 0.9 * two, 2 + 0.8 * 20])


@pytest.mark.parametrize(
    ("taken", "follows", "weight"),
    [([1, 0, 0], 1, 0.8), ([1, 0.5, -0.5], 1, 0.8 / np.e), ([0, 0, 0], 1, 0), ([1, 0, 0], 0, 0)],
)
def test_a_later_reward_counts_as_far_as_the_actor_would_have_acted_alike(taken, follows, weight):
    """The actor takes choice 1 and two amounts of 0. A new critic gives everything the value 0."""
    model = Model(ModelShape(1, ActionShape(3, (2,))))
    recipe = Recipe(trace=0.8, trace_reach=0.5)
    outputs = torch.tensor([[[0.0, 1, 0, 0]]] * 2)
    actor = Actor(ControllerShape(1, model.shape.action), lambda _: outputs)
    critic = critic_shape(model.shape, recipe).build()
    critic.discount.fill_(DISCOUNT)
    states = State(torch.zeros(2, 1, 1), *model.blank(2, 1))
    actions, rewards = torch.tensor([[[0.0, 1, 1]], [taken]]), torch.tensor([[1.0], [10]])
    segments = Segments(states, actions, rewards, torch.ones(2, 1), states, follows)
    dreamer = Dreamer(recipe, model, critic, actor.shape, trusting(1))
    returns = lessons_of(dreamer, actor, segments, np.random.default_rng(0)).returns(critic)
    assert returns.ravel().tolist() == pytest.approx([1 + DISCOUNT * weight * 10, 10])


@pytest.mark.parametrize(
    ("terminated", "longest", "view"), [(False, 999, 50), (True, 999, 100), (True, 70, 70)]
)
def test_it_looks_further_where_episodes_end_but_not_past_the_limit(terminated, longest, view):
    data = sequences(
        [np.zeros((10_001, 1))], [np.zeros((10_000, 1))], [np.ones(10_000)], terminated
    )
    assert discount_for(longest, data, Recipe()) == pytest.approx(1 - 1 / view)


def test_new_units_leave_its_values_as_they_were():
    model = network(5)
    critic, step = random_critic(model), (model, random_state(model), torch.rand(9, 1))
    before = critic(*step)
    critic.rescale(40 + 50 * torch.randn(100))
    torch.testing.assert_close(critic(*step), before, atol=1e-3, rtol=1e-3)
    assert 30 < critic.scale < 70


def test_a_batch_that_misses_the_rare_reward_erases_nothing():
    model = network(5)
    critic, step = random_critic(model), (model, random_state(model), torch.rand(9, 1))
    before = critic(*step)
    critic.rescale(torch.zeros(100))
    torch.testing.assert_close(critic(*step), before, atol=1e-3, rtol=1e-3)


def test_what_it_has_forgotten_does_not_come_back_in_new_units():
    model = network(5)
    critic, step = random_critic(model), (model, random_state(model), torch.rand(9, 1))
    critic.forget(torch.tensor(1.0), torch.tensor(True))
    critic.rescale(1 + torch.randn(100) / 100)
    torch.testing.assert_close(critic(*step), torch.ones(9))


def test_a_member_that_joins_does_not_pull_the_values_down():
    model = network(5)
    critic, step = random_critic(model), (model, random_state(model), torch.rand(9, 1))
    critic.members[0].head.bias.data += 100
    before = critic(*step)
    critic.add_member()
    assert torch.equal(critic(*step), before)


@pytest.mark.parametrize(("terminated", "worth"), [(True, ONE_LAP), (False, ALL_LAPS)])
def test_real_steps_give_the_worth_of_the_actor_and_only_a_termination_ends_it(terminated, worth):
    """The data dawdle, which the actor would not."""
    critic = trained(Ring(lie=1), laps(terminated), critics=1, critics_with_endings=2)
    np.testing.assert_allclose(values(critic), worth, atol=0.05)
    assert critic.shape.members == 1 + terminated


def test_dreamt_steps_give_the_worth_of_an_action_that_was_never_tried():
    critic = trained(Ring(), laps(False, stays=1), trust=1)
    np.testing.assert_allclose(values(critic), ALL_LAPS, atol=0.05)


@pytest.mark.parametrize("trust", [0, 1])
def test_a_reward_term_counts_in_real_and_in_dreamt_steps(trust):
    def toll(state, actions, after):
        return -2 * actions[..., 0] * after.z[..., 0]

    critic = trained(Ring(), laps(False), trust, terms=[toll], dreamt_share=1)
    np.testing.assert_allclose(values(critic), -ALL_LAPS, atol=0.05)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(("trust", "length", "share"), [(0, 0, 0), (0.5, 2, 0.25), (1, 5, 1)])
def test_the_trust_sets_the_share_and_the_length_of_its_dreams_on_a_gpu_too(
    trust, length, share, padded, monkeypatch
):
    """A dreamt step earns 1 and a real one 0, so a return tells how many steps it had left."""
    monkeypatch.setattr(Dreamer, "is_padded", padded)
    recipe = replace(RECIPE, dreamt_share=1, trace=1, trial_sharpness=1000)
    model, rng = Ring(), np.random.default_rng(0)
    data = sequences([np.tile([1.0, 0, 0], (50, 1))])
    critic = critic_shape(model.shape, recipe).build()
    critic.discount.fill_(1)

    def wage(state, actions, after):
        return 1 - state.z[..., 2]  # With the ring's own reward.

    dreamer = Dreamer(recipe, model, critic, GOING.shape, trusting(trust), [wage])
    teacher = Teacher(dreamer, Experience(data, model, recipe, rng), torch.tensor(0.0), rng)
    block = teacher.block(GOING, 5)
    returns = block.targets(critic)[1][block.batches].ravel()
    shares = returns.long().bincount() / len(returns)
    assert shares.tolist() == pytest.approx([1 - share, *[share / max(length, 1)] * length])


@pytest.mark.parametrize("horizon", [1, 2, 3, 4, 5, 20])
def test_a_gpu_has_room_for_the_dreams_of_any_trust(horizon, monkeypatch):
    monkeypatch.setattr(Dreamer, "is_padded", True)
    recipe, model = replace(RECIPE, dreamt_share=1, horizon=horizon), Ring()
    rng, critic = np.random.default_rng(0), critic_shape(model.shape, recipe).build()
    experience = Experience(laps(False), model, recipe, rng)
    for trust in np.linspace(0, 1, 101):
        dreamer = Dreamer(recipe, model, critic, GOING.shape, trusting(trust))
        block = Teacher(dreamer, experience, torch.tensor(0.0), rng).block(GOING, 1)
        assert len(block.counted.unique()) == recipe.critic_batch_size


def test_trust_goes_to_whichever_predicts_real_steps_better():
    data = laps(False)
    rough, good = trained(Ring(), data, critic_first_updates=10), trained(Ring(), data)
    assert trust_in(Ring(), rough, data) > 0.99
    assert trust_in(Ring(lie=1), good, data) < 0.01


def test_real_steps_correct_a_model_that_lies():
    data, liar = laps(False), Ring(lie=1)
    critic = trained(liar, data, trust=1, dreamt_share=1)
    assert values(critic).argmax(1).tolist()[:2] == [0, 0]
    for _ in range(3):
        trained(liar, data, trust_in(liar, critic, data), critic)
    np.testing.assert_allclose(values(critic), ALL_LAPS, atol=0.05)
