"""The agent's evolution strategy, and the short dreams that give its fitness."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from test_models import ACTIONS

from wm.agent.controller import controller_shape, first_parameters
from wm.agent.critic import critic_shape
from wm.agent.fitness import Dreamer, Vectors
from wm.agent.model import model_shape
from wm.agent.recipe import Recipe
from wm.agent.search import PairedSearch, start_count
from wm.agent.starts import Starts
from wm.compute.devices import has_bfloat16, mixed_precision
from wm.models import ActionShape, ControllerShape, VaeShape

BOX, CHOICES = ACTIONS[:2]
SMALL = Recipe(model_size=12, features=6, population=14, sigma=0.5, temperature=1)
ROUNDING = 0.05 if has_bfloat16(torch.device("cpu")) else 1e-3
ENCODER = VaeShape(None, 5, 0, 5, (), 1, 4).build()


def dreamer(action=BOX, remembers=True, z=None, **settings):
    """With random weights, a last layer of zeros, and no critic."""
    torch.manual_seed(0)
    recipe, z = replace(SMALL, **settings), torch.randn(9, 5) if z is None else torch.tensor(z)
    model = model_shape(z.shape[1], action, remembers, recipe).build().requires_grad_(False)
    for weights in model.parameters():
        weights += torch.randn_like(weights) / 5
    memory = model.blank(len(z))
    starts = Starts(z, None, memory._make(map(torch.rand_like, memory)))
    shape = controller_shape(model.shape, recipe)
    parameters = first_parameters(shape, ENCODER, z.numpy(), recipe, np.random.default_rng(0))
    return Dreamer(recipe, model, None, None, starts, shape, parameters)


def asked(dream):
    search = PairedSearch(dream, np.random.default_rng(0))
    return search, search.ask()


@torch.no_grad()
def last_inputs(dream):
    """`[S, F + 1]`: those of the controller's last layer at each start, in float64."""
    with mixed_precision(dream.model.device):
        (x,) = dream.first.hidden(
            dream.starts.state(np.arange(len(dream.starts.mean))).seen
        ).double()
    return np.c_[x, np.ones(len(x))]


def full_weights(dream, pairs):
    """`[2 N, size]`: the candidates as the module's docstring describes them."""
    rows = []
    for u, v in zip(pairs.u, last_inputs(dream)[pairs.starts], strict=True):
        for sign in (1, -1):
            rows.append(dream.parameters.copy())
            dream.controller.layers(rows[-1])[-1][:] = pairs.layer + sign * np.outer(v / (v @ v), u)
    return np.stack(rows)


@pytest.mark.parametrize("remembers", [True, False])
@pytest.mark.parametrize("action", [BOX, CHOICES])
def test_pairs_dream_as_their_full_weights_would(action, remembers):
    dream = dreamer(action, remembers, sigma=2, horizon=3)
    dream.controller.layers(dream.parameters)[-1][:] = 0.3
    _, pairs = asked(dream)
    expected = []
    for number, weights in enumerate(full_weights(dream, pairs)):
        pair = slice(number // 2, number // 2 + 1)
        expected += [*dream.score(Vectors(weights[None], pairs.starts[pair], 3))]
    alone = (replace(part, seed=3) for part in pairs.split(2))
    assert np.abs(np.subtract(expected[::2], expected[1::2])).max() > 0.2
    found = np.concatenate([dream.score(part) for part in alone])
    np.testing.assert_allclose(found, expected, atol=ROUNDING)


def test_a_pair_is_mirrored_and_shifts_the_outputs_at_its_start_by_its_noise():
    dream = dreamer()
    dream.controller.layers(dream.parameters)[-1][:] = 0.3
    _, pairs = asked(dream)
    start = dream.starts.state(pairs.starts)
    (mean,) = dream.controllers(dream.parameters[None]).network(start.seen).numpy()
    np.testing.assert_allclose(
        pairs.policy(dream)(start), [mean + pairs.u, mean - pairs.u], atol=1e-5
    )


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("dreams", [1, 2, 5, 14, 99])
def test_tasks_of_any_size_hold_each_candidate_once_and_in_order(dreams, repeats):
    dream = dreamer(dreams_per_candidate=repeats)
    _, pairs = asked(dream)
    parts = pairs.split(dreams)
    assert sum(len(dream.score(part)) for part in parts) == 14
    np.testing.assert_array_equal(np.concatenate([part.u for part in parts]), pairs.u)
    np.testing.assert_array_equal(np.concatenate([part.starts for part in parts]), pairs.starts)


@pytest.mark.parametrize(("features", "count"), [(256, 4096), (512, 8192), (4096, 16_384)])
def test_more_features_get_more_starts_up_to_a_limit(features, count):
    assert start_count(ControllerShape(5, BOX, features), Recipe()) == count


def test_only_the_difference_within_a_pair_moves_the_mean():
    (first, _), (second, _) = asked(dreamer()), asked(dreamer())
    fitness = np.random.default_rng(0).normal(size=14)
    first.tell(fitness)
    second.tell(1000 * fitness + 1e4 * np.arange(7).repeat(2))
    assert first.mean[-1] != 0
    np.testing.assert_allclose(first.mean, second.mean, atol=1e-5)


def test_a_broken_pair_counts_as_a_tie():
    (first, _), (second, _) = asked(dreamer()), asked(dreamer())
    first.tell(np.r_[np.nan, 1, np.inf, 0, np.arange(10)])
    second.tell(np.r_[1, 1, 0, 0, np.arange(10)])
    np.testing.assert_array_equal(first.mean, second.mean)


def test_a_lone_lead_among_ties_counts_up_to_the_largest_lead():
    """One pair of seven differs, so its lead is seven mean leads."""
    means = []
    for largest, lead in [(3, 0), (3, 5), (30, 5)]:
        search, _ = asked(dreamer(largest_lead=largest))
        search.tell(lead * np.eye(14)[0])
        means.append(search.mean)
    tied, limited, whole = means
    assert np.abs(whole - tied).max() > 1e-3
    np.testing.assert_allclose(limited - tied, (whole - tied) * 3 / 7, atol=1e-6)


def test_it_reaches_outputs_that_no_odd_function_gives_and_leaves_the_hidden_layer():
    seen = np.random.default_rng(0).standard_normal((500, 2), np.float32)
    settings = {"features": 64, "population": 200, "sigma": 0.4, "search_rate": 0.05}
    dream, wanted = dreamer(ActionShape(1), False, seen, **settings), seen.prod(1).clip(-1, 1)
    search, _ = asked(dream)
    for _ in range(150):
        pairs = search.ask()
        outputs = pairs.policy(dream)(dream.starts.state(pairs.starts)).numpy()[..., 0]
        search.tell(pairs.fitness(-((outputs - wanted[pairs.starts]) ** 2)))
    outputs = dream.controllers(search.mean[None]).network(torch.tensor(seen[None])).numpy()
    assert np.mean((outputs.ravel() - wanted) ** 2) < wanted.var() / 3
    np.testing.assert_array_equal(search.mean[: 3 * 64], dream.parameters[: 3 * 64])


def test_a_quiet_memory_moves_the_controller_as_much_as_the_latent_does():
    loud = np.random.default_rng(0).standard_normal((500, 64), np.float32)
    dream = dreamer(z=loud, model_size=64, features=64)
    hidden, _ = dream.controller.layers(dream.parameters)
    by_h, by_z = (
        (x @ hidden[:-1]).std(0).mean() for x in (np.c_[0 * loud, loud / 4], np.c_[loud, 0 * loud])
    )
    assert by_h / by_z == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("features", [None, 300])
@torch.no_grad()
def test_the_step_is_a_ridge_regression(features):
    """Its features are nearly alike, which is the hardest case for float32."""
    rng = np.random.default_rng(0)
    seen, fitness = 5 + rng.standard_normal((900, 3), np.float32) / 10, rng.normal(size=200)
    settings = {"features": features, "population": 200, "search_rate": 1, "largest_lead": 1e9}
    dream = dreamer(BOX, False, seen, **settings)
    search, pairs = asked(dream)
    search.tell(fitness)
    x, leads = last_inputs(dream), fitness[::2] - fitness[1::2]
    moments = x.T @ x / len(x) + 0.03 * np.mean(x**2) * np.eye(x.shape[1])
    calls = x[pairs.starts].T @ (leads[:, None] * pairs.u) / np.abs(leads).sum()
    expected, step = x @ np.linalg.solve(moments, calls), dream.controller.layers(search.mean)[-1]
    np.testing.assert_allclose(x @ step, expected, atol=np.abs(expected).max() / 1000)


@torch.no_grad()
def test_a_fitness_is_discounted_unsteady_and_restrained_and_ends_with_the_critic():
    dream = dreamer(BOX, False, horizon=1, restraint=0.1, jitter=1)
    dream.critic = critic_shape(dream.model, dream.recipe).build()
    dream.critic.centre.fill_(7)
    dream.critic.discount.fill_(0.9)
    weights, rows = np.zeros((1, dream.controller.size), np.float32), np.arange(9)
    weights[0, -2:] = -3.5
    numbers = np.random.default_rng(1).random((9, sum(dream.model.shape.noise_sizes)), np.float32)
    noise = dream.model.shape.noise(torch.tensor(numbers))
    actions = (float(np.tanh(-3.5)) + 2 * noise.uniform[None] - 1).clamp(-1, 1)
    step = dream.model.imagine(dream.starts.state(rows), actions, noise, 1)
    expected = float((step.reward - 0.1 * 2**2 + 0.9 * step.survival * 7).mean())
    assert dream.score(Vectors(weights, rows, 1)) == pytest.approx([expected], abs=ROUNDING / 5)
