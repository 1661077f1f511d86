"""The table of real steps that a round learns from."""

import numpy as np
import pytest
import torch
from agent_parts import network, sequences

from wm.agent.experience import Experience
from wm.agent.recipe import Recipe
from wm.compute.devices import has_bfloat16, mixed_precision

LENGTHS = [1, 7, 8, 9, 30, 16]
TERMINATED = [True, False, True, False, True, False]


def numbered(lengths=LENGTHS, terminated=TERMINATED):
    """A latent is its episode's number and its step's. Actions and rewards spell them out too."""
    z = [np.c_[np.full(n + 1, episode), np.arange(n + 1)] for episode, n in enumerate(lengths)]
    rewards = [own[:-1] @ [100, 1] for own in z]
    return sequences(z, [own[:, None] / 1024 for own in rewards], rewards, terminated)


def table(data, model=None, seed=0, **settings):
    recipe = Recipe(**{"piece_steps": 8, "warmup": 3, "working_steps": 10_000} | settings)
    return Experience(data, model or network(2), recipe, np.random.default_rng(seed))


def all_rows(experience):
    return torch.cat(list(experience.batches())).unique()


def places(experience, rows):
    """The episodes and the steps."""
    return experience.states(rows).z.long().numpy().T


@pytest.mark.parametrize("piece", [1, 8, 100])
@pytest.mark.parametrize("warmup", [0, 3])
def test_each_step_is_there_once_with_what_followed_it(piece, warmup):
    experience = table(numbered(), piece_steps=piece, warmup=warmup)
    rows = all_rows(experience)
    steps, expected = (
        experience.steps(rows),
        [(e, t) for e, n in enumerate(LENGTHS) for t in range(n)],
    )
    assert experience.is_whole
    assert list(map(tuple, steps.state.z.tolist())) == expected
    assert steps.next_z.tolist() == [[e, t + 1] for e, t in expected]
    assert steps.rewards.tolist() == [100 * e + t for e, t in expected]
    assert torch.equal(1024 * steps.actions[:, 0], steps.rewards)
    assert steps.ended.tolist() == [TERMINATED[e] and t + 1 == LENGTHS[e] for e, t in expected]
    assert torch.equal(experience.states(rows + 1).z, steps.next_z)


@pytest.mark.parametrize("memory", ["history", "lstm"])
@pytest.mark.parametrize("warmup", [0, 3, 1000])
def test_a_state_has_the_memory_of_its_piece_and_of_the_warm_up_before(memory, warmup):
    data, model = numbered(), network(2, memory=memory)
    experience = table(data, model, warmup=warmup)
    rows = all_rows(experience)
    rounding = 0.03 if memory == "lstm" and has_bfloat16(model.device) else 1e-5
    for row, episode, step in zip(rows, *places(experience, rows), strict=True):
        first = data.first_rows[episode]
        past = slice(first + max(0, step // 8 * 8 - warmup), first + step + 2)
        z, actions = data.z[None, past], torch.tensor(data.columns["action"][None, past])
        with mixed_precision(model.device):
            along = model.states_along(z, actions)
        before_and_after = experience.states(torch.stack([row, row + 1]))
        for found, expected in zip(before_and_after.memory, along.memory, strict=True):
            torch.testing.assert_close(found, expected[0, -2:], atol=rounding, rtol=rounding)


def test_a_segment_follows_on_only_within_an_episode_and_favours_no_step():
    experience = table(numbered())
    rows, follows = experience.segments(np.random.default_rng(0), 4, 20_000)
    rewards = experience.rewards[rows]
    assert ((rewards.diff(dim=0) == 1) | (follows[:-1] == 0)).all()
    episodes, steps = places(experience, rows.flatten())
    inside_a_piece = (steps + 1 < np.take(LENGTHS, episodes)) & ((steps + 1) % 8 > 0)
    np.testing.assert_array_equal(follows.flatten(), inside_a_piece)
    counts = rows.unique(return_counts=True)[1].numpy()
    assert counts == pytest.approx(np.full(sum(LENGTHS), rows.numel() / sum(LENGTHS)), rel=0.15)


@pytest.mark.parametrize("most", [1, 50, 1000])
def test_it_holds_its_working_steps_and_less_than_a_piece_more(most):
    experience = table(numbered([500] * 10, False), working_steps=most)
    assert most <= len(all_rows(experience)) < most + 8
    assert not experience.is_whole


@pytest.mark.parametrize("most", [400, 10_000])
def test_steps_are_drawn_by_their_priority_even_from_a_sample(most):
    """A sample holds nearly all of the favoured episodes, and few of the others."""
    lengths, priorities = np.tile([4, 20, 11, 8], 30), np.tile([1, 0.02, 0.1, 0.5], 30)
    data, rng, drawn = numbered(lengths, False), np.random.default_rng(0), []
    data.priorities = priorities
    for seed in range(100):
        experience = table(data, seed=seed, working_steps=most)
        drawn.append(places(experience, experience.draw(rng, 500))[0] % 4)
    expected = (lengths * priorities)[:4]
    shares = np.bincount(np.concatenate(drawn)) / 50_000
    assert shares == pytest.approx(expected / expected.sum(), rel=0.1)


@pytest.mark.parametrize(("levelling", "share"), [(0, 0.01), (0.5, 1 / (1 + 99**0.5)), (1, 0.5)])
def test_an_observation_that_repeats_is_drawn_less_often(levelling, share):
    z, rng = np.zeros((1, 101, 1)), np.random.default_rng(0)
    z[0, 50] = 1
    experience = Experience(sequences(z), network(1), Recipe(levelling=levelling), rng)
    drawn = experience.states(experience.draw(rng, 20_000)).z
    assert drawn.mean() == pytest.approx(share, rel=0.15)
