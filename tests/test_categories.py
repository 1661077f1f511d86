"""One-hot entries, which the feed-forward model dreams as one category each."""

import numpy as np
import pytest
import torch
from agent_parts import fitted, network, sequences

from wm.agent.categories import Categories, one_hot_places
from wm.agent.imagine import predict
from wm.config import CollectConfig, EnvConfig
from wm.envs import probe_env
from wm.models import State
from wm.models.standardiser import standardiser_shape

PLACES = ((1, 2), (3, 4), (8, 1), (9, 3))
ENTRIES = [slice(first, first + size) for first, size in PLACES]
OTHERS = [0, 7, 12]
ROWS = 20_000


@pytest.fixture
def logits():
    torch.manual_seed(0)
    return torch.randn(13)


def drawn(logits, possible, normal):
    raised = torch.full_like(normal, 0.25)
    return Categories(PLACES, 13).drawn(raised, logits.expand_as(normal), possible, normal)


def test_each_entry_has_its_own_softmax_and_other_flags_their_sigmoid(logits):
    categories, expected = Categories(PLACES, 13), logits.sigmoid()
    for entry in ENTRIES:
        expected[entry] = logits[entry].softmax(0)
    torch.testing.assert_close(categories.chances(logits), expected)
    chosen = [1, 6, 8, 10]
    raised = torch.zeros(13).index_fill(0, torch.tensor(chosen + OTHERS), 1)
    torch.testing.assert_close(categories.loss(logits, raised), -expected[chosen].log().sum())


def test_one_flag_of_each_entry_is_raised_at_its_chance_and_apart_from_the_others(logits):
    flags = drawn(logits, torch.ones(13, dtype=torch.bool), torch.randn(ROWS, 13))
    assert (flags[:, OTHERS] == 0.25).all()
    for entry in ENTRIES:
        assert set(flags[:, entry].unique().tolist()) <= {0, 1}
        assert (flags[:, entry].sum(1) == 1).all()
        torch.testing.assert_close(
            flags[:, entry].mean(0), logits[entry].softmax(0), atol=0.015, rtol=0
        )
    assert abs(np.corrcoef(flags[:, 1], flags[:, 3])[0, 1]) < 0.03


@pytest.mark.parametrize("unseen", [3, 4, 6])
def test_an_unseen_category_is_never_drawn_whatever_its_logit_and_the_noise(logits, unseen):
    logits[unseen] = 50
    normal = torch.linspace(-9, 9, 999)[:, None].expand(-1, 13)
    flags = drawn(logits, torch.arange(13) != unseen, normal)[:, 3:7]
    assert (flags.sum(1) == 1).all()
    assert flags.any(0).tolist() == [place != unseen for place in range(3, 7)]


def test_the_places_are_those_of_the_entries_in_the_latent():
    settings = EnvConfig(id="toy_envs:Spaces-v0", kwargs={"observation": "nested"}, resize=[4, 4])
    codec = probe_env(settings, CollectConfig()).observation
    encoder = standardiser_shape(codec).build()

    def latent(entries):
        rest = (np.zeros((20, 10)), np.array(entries), np.zeros(2, int))
        seen = codec.encode({"eye": np.zeros((12, 12, 3), np.uint8), "rest": rest})
        return encoder.encode({name: torch.tensor(x[None]) for name, x in seen.items()})[0][0]

    (first, two), (second, three), *_ = one_hot_places(codec, 64)
    assert (two, three) == (2, 3)
    changed = (latent([1, 2]) - latent([0, 0])).nonzero().flatten()
    assert changed.tolist() == [first, first + 1, second, second + 2]


def test_a_model_dreams_whole_categories_as_often_as_the_data_have_them():
    """A die shows 1, 2 or 3, never 0. A lamp shows whether it was 1, and a third entry is stuck."""
    rng, chances = np.random.default_rng(0), [0, 0.6, 0.3, 0.1]
    dice = rng.choice(4, (200, 22), p=chances)
    lamps, stuck = np.eye(2)[(dice[:, :-1] == 1).astype(int)], np.tile([0, 1], (200, 21, 1))
    z = 2 * np.concatenate([np.eye(4)[dice[:, 1:]], lamps, stuck], -1) - 1
    model = network(8, categories=((0, 4), (4, 2), (6, 2)))
    experience = fitted(model, sequences(z))
    steps = experience.steps(experience.draw(rng, ROWS))
    dreamt = predict(model, steps.state, steps.actions, 0.01, rng).state.z.numpy()
    assert set(np.unique(dreamt)) == {-1, 1}
    die, lamp, rest = np.split(dreamt > 0, [4, 6], 1)
    assert (die.sum(1) == 1).all() and (lamp.sum(1) == 1).all() and (rest == [0, 1]).all()
    assert die.mean(0) == pytest.approx(chances, abs=0.03) and not die[:, 0].any()
    assert (lamp[:, 1] == (steps.state.z[:, 1] > 0).numpy()).mean() > 0.99


def test_a_category_that_was_seen_once_in_many_steps_is_dreamt_from_as_a_category():
    rng = np.random.default_rng(0)
    values = rng.integers(3, size=200_001)
    values[777] = 3
    data = sequences([np.eye(4)[values]])
    model = network(4, categories=((0, 4),))
    for _ in range(5):
        data.calibrate(model, rng, fresh=True)
        state = State(torch.eye(4)[[3] * 50], *model.blank(50))
        z = predict(model, state, torch.zeros(50, 1), 1, rng).state.z
        assert z.sum(1).tolist() == [1] * 50
        assert model.high.tolist() == [1] * 4
