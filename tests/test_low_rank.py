"""The agent's evolution strategy, and the short dreams that give its fitness."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from agent_parts import network, sequences, trusting
from test_models import ACTIONS

from wm.agent.controller import controller_shape, first_parameters
from wm.agent.critic import critic_shape
from wm.agent.experience import Experience
from wm.agent.fitness import Dreamer, Vectors
from wm.agent.recipe import Recipe
from wm.agent.search import PairedSearch
from wm.compute.devices import has_bfloat16, mixed_precision
from wm.models import Controllers, State, VaeShape

BOX, CHOICES = ACTIONS[:2]
SMALL = Recipe(features=6, population=14, sigma=0.5, temperature=1, regression_starts=500)
ROUNDING = 0.05 if has_bfloat16(torch.device("cpu")) else 1e-3
ENCODER = VaeShape(None, 5, 0, 5, (), 1, 4).build()


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


class InTurn(Experience):
    """A sample of as many steps as it has holds each once."""

    def draw(self, rng, count):
        rows = torch.cat(list(self.batches())).unique()
        return rows[rng.permutation(max(count, len(rows)))[:count] % len(rows)]


def searching(action=BOX, memory="lstm", z=None, last_layer=0, **settings):
    """A dreamer with random weights and no critic, and a search in episodes `z` `[N, T, Z]`."""
    recipe, rng = replace(SMALL, **settings), np.random.default_rng(0)
    z = rng.standard_normal((3, 4, 5)) if z is None else z
    model = network(z.shape[2], action, memory)
    for weights in model.parameters():
        weights += torch.randn_like(weights) / 5
    data = sequences(z, np.zeros((*z[:, 1:].shape[:2], action.size)))
    shape = controller_shape(model.shape, recipe)
    mean = first_parameters(shape, model.shape, ENCODER, data.z.numpy(), recipe, rng)
    shape.layers(mean)[-1][:] = last_layer
    dream = Dreamer(recipe, model, None, shape, trusting(1))
    return dream, PairedSearch(dream, torch.tensor(mean), InTurn(data, model, recipe, rng), rng)


def told(fitness, **settings):
    """The mean after one generation."""
    _, search = searching(last_layer=0.3, **settings)
    search.ask()
    search.tell(torch.tensor(fitness))
    return search.mean.numpy()


def last_inputs(dream, mean, state):
    """`[R, F + 1]`: those of the controller's last layer, in float64."""
    with mixed_precision(dream.model.device):
        (x,) = Controllers(dream.controller, mean[None]).hidden(dream.model.features(state))
    return np.c_[x.double(), np.ones(len(x))]


def full_weights(dream, pair):
    """`[2, size]`: a pair's candidates as the module's docstring describes them."""
    (v,), weights = last_inputs(dream, pair.mean, pair.starts), np.stack([pair.mean] * 2)
    mutation = np.outer(v / (v @ v), pair.u)
    dream.controller.layers(weights)[-1][:] += [mutation, -mutation]
    return torch.tensor(weights)


def without_a_past(dream, z):
    return State(torch.tensor(z[None], dtype=torch.float32), *dream.model.blank(1, len(z)))


@pytest.mark.parametrize("memory", [None, "history", "lstm"])
@pytest.mark.parametrize("action", [BOX, CHOICES])
def test_pairs_dream_as_their_full_weights_would(action, memory):
    dream, search = searching(action, memory, last_layer=0.3, sigma=2, choice_gain=1, horizon=3)
    pairs = search.ask().split(2)
    expected = [dream.score(Vectors(x.starts, x.seed, full_weights(dream, x))) for x in pairs]
    assert np.abs(np.diff(expected)).max() > 2 * ROUNDING
    np.testing.assert_allclose([dream.score(pair) for pair in pairs], expected, atol=ROUNDING)


def test_a_pair_is_mirrored_and_shifts_the_outputs_at_its_start_by_its_noise():
    dream, search = searching(last_layer=0.3)
    pairs = search.ask()
    (mean,) = Controllers(dream.controller, search.mean[None]).network(pairs.starts.seen)
    outputs = pairs.outputs(dream.controller, dream.model)(pairs.starts)
    torch.testing.assert_close(outputs, torch.stack([mean + pairs.u, mean - pairs.u]))


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("dreams", [1, 2, 5, 14, 99])
def test_tasks_of_any_size_hold_each_candidate_once_and_in_order(dreams, repeats):
    dream, search = searching(memory="history", dreams_per_candidate=repeats)
    pairs = search.ask()
    parts = pairs.split(dreams)
    assert sum(len(dream.score(part)) for part in parts) == 14
    assert torch.equal(torch.cat([part.u for part in parts]), pairs.u)
    for name in ("z", "extra"):
        joined = torch.cat([getattr(part.starts, name) for part in parts], 1)
        assert torch.equal(joined, getattr(pairs.starts, name))


def test_only_the_difference_within_a_pair_moves_the_mean():
    fitness = np.random.default_rng(0).normal(size=14)
    mean = told(fitness)
    assert np.abs(mean - told(-fitness)).max() > 1e-3
    np.testing.assert_allclose(told(1000 * fitness + 1e4 * np.arange(7).repeat(2)), mean, atol=1e-5)


def test_the_same_fitness_gives_the_same_update_whatever_the_model_and_the_critic():
    """So no gradient reaches the controller from either, and none leaves it for them."""
    fitness, scores, means = np.random.default_rng(0).normal(size=(3, 14)), [], []
    for sign in (1, -1):
        dream, search = searching(memory="history", last_layer=0.3)
        dream.critic = critic_shape(dream.model.shape, SMALL).build()
        for weights in [*dream.critic.parameters(), *dream.model.body.parameters()]:
            weights += sign * torch.randn_like(weights) / 5
        dream.model.requires_grad_()
        for own in fitness:
            scores.append(dream.score(search.ask()))
            search.tell(torch.tensor(own))
        means.append(search.mean)
        assert all(x.grad is None for x in [*dream.model.parameters(), *dream.critic.parameters()])
    assert not np.allclose(scores[:3], scores[3:], atol=0.1)
    assert torch.equal(*means)


def test_a_broken_pair_counts_as_a_tie():
    broken = told(np.r_[np.nan, 1, np.inf, 0, np.arange(10)])
    np.testing.assert_array_equal(broken, told(np.r_[1, 1, 0, 0, np.arange(10)]))


def test_a_lead_counts_up_to_the_largest_lead_and_ties_do_not_shrink_it():
    """Beside six faint leads, the first pair's is seven mean leads. Beside six ties it is one."""
    lead, faint = 5 * np.eye(14)[0], np.tile([1e-9, 0], 7)
    tied, alone, limited, whole = (
        told(fitness, largest_lead=largest)
        for fitness, largest in [(0 * lead, 3), (lead, 3), (lead + faint, 3), (lead + faint, 30)]
    )
    assert np.abs(whole - tied).max() > 1e-3
    np.testing.assert_allclose(limited - tied, (whole - tied) * 3 / 7, atol=1e-6)
    np.testing.assert_allclose(alone - tied, (whole - tied) / 7, atol=1e-6)


@pytest.mark.parametrize(("trust", "steps"), [(0, 0), (0.2, 1), (0.5, 2), (0.75, 4), (1, 6)])
def test_a_dream_lasts_as_long_as_the_trust_within_the_horizon(trust, steps):
    dream, search = searching(horizon=6)
    made = []
    dream.trust = trusting(trust)
    dream.terms = [lambda state, actions, after: made.append(1) or 0 * actions[..., 0]]
    dream.score(search.ask())
    assert len(made) == steps


@pytest.mark.parametrize("trust", [0, 0.2, 0.6, 1])
def test_the_steps_that_a_gpu_dreams_beyond_that_change_no_fitness(trust, monkeypatch):
    dream, search = searching(horizon=6)
    dream.critic, dream.trust = critic_shape(dream.model.shape, SMALL).build(), trusting(trust)
    dream.critic.members[0].head.weight.normal_()
    pairs = search.ask()
    exact = dream.score(pairs)
    monkeypatch.setattr(Dreamer, "is_padded", True)
    assert len(dream.follows()) == 6 and exact.std() > 0
    assert torch.equal(dream.score(pairs), exact)


def test_a_quiet_memory_moves_the_controller_as_much_as_the_latent_does():
    loud = np.random.default_rng(0).standard_normal((500, 12), np.float32)
    dream, search = searching(z=loud.reshape(50, 10, 12), features=64, memory_scale=4)
    hidden, _ = dream.controller.layers(search.mean.numpy())
    by_h, by_z = (
        (x @ hidden[:-1]).std(0).mean() for x in (np.c_[0 * loud, loud / 4], np.c_[loud, 0 * loud])
    )
    assert by_h / by_z == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("features", [None, 300])
def test_the_step_is_a_ridge_regression(features):
    """Its features are nearly alike, which is the hardest case for float32."""
    rng = np.random.default_rng(0)
    z, fitness = 5 + rng.standard_normal((900, 2, 3)) / 10, rng.normal(size=200)
    settings = {"features": features, "population": 200, "search_rate": 1, "largest_lead": 1e9}
    settings |= {"ridge": 0.03, "regression_starts": 900}
    dream, search = searching(BOX, None, z, **settings)
    pairs = search.ask()
    search.tell(torch.tensor(fitness))
    x = last_inputs(dream, search.mean, without_a_past(dream, z[:, 0]))
    leads = fitness[::2] - fitness[1::2]
    moments = x.T @ x / len(x) + 0.03 * np.mean(x**2) * np.eye(x.shape[1])
    shifts = leads[:, None] * pairs.u.numpy() / np.abs(leads).sum()
    expected = x @ np.linalg.solve(
        moments, last_inputs(dream, search.mean, pairs.starts).T @ shifts
    )
    step = dream.controller.layers(search.mean.numpy())[-1]
    np.testing.assert_allclose(x @ step, expected, atol=np.abs(expected).max() / 1000)


@pytest.mark.parametrize("trust", [0, 0.25, 1])
def test_a_fitness_weighs_a_discounted_dream_and_its_terms_against_the_critic_alone(trust):
    dream, search = searching(BOX, None, horizon=1, temperature=1e-9, jitter=0)
    dream.critic, dream.trust = critic_shape(dream.model.shape, SMALL).build(), trusting(trust)
    dream.terms = [lambda state, actions, after: actions.sum(-1)]
    dream.critic.centre.fill_(7)
    dream.critic.discount.fill_(0.9)
    starts, weights = search.ask().starts, torch.zeros(1, dream.controller.size)
    weights[0, -2:] = -0.5
    actions = torch.full((1, 7, 2), -0.5).tanh()
    noise = dream.model.shape.noise(torch.rand(7, sum(dream.model.shape.noise_sizes)))
    step = dream.model.imagine(starts, actions, noise, 1e-9)
    dreamt = float((step.reward + actions.sum(-1) + 0.9 * step.survival * 7).mean())
    expected = trust * dreamt + (1 - trust) * 7
    assert dream.score(Vectors(starts, 1, weights)).item() == pytest.approx(
        expected, abs=ROUNDING / 5
    )
