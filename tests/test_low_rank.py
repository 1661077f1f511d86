"""The low-rank evolution strategy, and the value that ends its dreams."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from test_dream import CPU, dreamer, has_stages, kind, rules_of  # noqa: F401
from test_kernels import use_compiler  # noqa: F401
from test_models import ACTIONS

from wm.compute.devices import using_threads
from wm.config.loading import read_config
from wm.extensions.value import Value, ValueDynamics, ValueShape, value_inputs
from wm.extensions.value.training import lambda_returns
from wm.paper.dream import RnnDynamics
from wm.paper.interfaces import State
from wm.paper.starts import DreamNoise, as_noise, noise_sizes, start_count
from wm.models import ActionShape, Controllers, ControllerShape, Decision
from wm.optimisers.low_rank import LowRankEs, initial, layers_of


def asked(action, largest_lead=3, **options):
    dream, parameters = dreamer(action, rules_of(5, 1.0), hidden=6, **options)
    seen = np.concatenate([dream.starts.mean, dream.starts.memory[0]], 1)
    mean = parameters[0].astype(float)
    search = LowRankEs(mean, 0.5, 14, 0, dream.controller, seen, 0.1, largest_lead)
    return dream, search, search.ask()


@pytest.mark.usefixtures("kind")
@pytest.mark.parametrize("forecasts", [(), None], ids=["lstm", "feed_forward"])
@pytest.mark.parametrize("action", ACTIONS[:2])
@pytest.mark.parametrize("wide", [1, 1000], ids=["compiled", "plain"])
def test_pairs_dream_as_their_full_weights_would(wide, action, forecasts, monkeypatch):
    monkeypatch.setattr("wm.fast.whole.WIDE", wide)
    if wide == 1 and has_stages():
        monkeypatch.delattr("wm.optimisers.low_rank._network_of_pairs")
    dream, _, pairs = asked(action, forecasts=forecasts)
    rng, shape = np.random.default_rng([3, int(pairs.starts[0])]), dream.rnn.shape
    normal = rng.standard_normal((7, 5), np.float32)
    uniform = torch.tensor(rng.random((5, sum(noise_sizes(shape)), 7), np.float32))
    expected = []
    for pair, weights in enumerate(np.asarray(pairs).reshape(7, 2, -1)):
        start = dream.starts.state(pairs.starts[[pair]], normal[[pair]], 2, CPU)
        noise = as_noise(uniform[..., [pair]].contiguous(), shape)
        with torch.inference_mode():
            expected += dream.returns(dream.policy(weights, (2, 1)), start, noise).tolist()
    assert np.abs(np.subtract(expected[::2], expected[1::2])).max() > 0.01
    np.testing.assert_allclose(dream(pairs, [3]), expected, rtol=1e-3, atol=1e-3)


def test_a_pair_is_mirrored_and_shifts_the_outputs_at_its_start_by_its_noise():
    dream, search, pairs = asked(ACTIONS[0])
    full = torch.tensor(np.asarray(pairs))
    np.testing.assert_allclose((full[::2] + full[1::2]) / 2, [search.mean] * 7, atol=1e-6)
    seen = torch.tensor(search._seen[pairs.starts.repeat(2)])[:, None]
    units = Controllers(dream.controller, full).network(seen)[:, 0]
    np.testing.assert_allclose((units[::2] - units[1::2]) / 2, pairs.u, atol=1e-5)


@pytest.mark.parametrize("chunk", [1, 2, 3, 5, 14, 99])
def test_tasks_of_any_size_hold_each_candidate_once_and_in_order(chunk):
    dream, _, pairs = asked(ACTIONS[0])
    parts = [pairs[first : first + chunk] for first in range(0, 14, chunk)]
    assert sum(len(dream(part, [1])) for part in parts) == 14
    np.testing.assert_array_equal(np.concatenate([part for part in parts if len(part)]), pairs)


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 4096),
        ({"hidden_size": 512}, 8192),
        ({"hidden_size": 4096}, 16_384),
        ({"hidden_size": 512, "optimiser": "cma"}, 4096),
        ({"hidden_size": 512, "start": "episode_start"}, 4096),
    ],
)
def test_more_features_get_more_starts_up_to_a_limit(settings, count):
    config = read_config({"extends": "auto", "env.id": "any", "controller": settings})
    shape = ControllerShape(5, ACTIONS[0], config.controller.hidden_size)
    assert start_count(config, shape) == count


def test_only_the_difference_within_a_pair_moves_the_mean():
    (_, first, _), (_, second, _) = asked(ACTIONS[0]), asked(ACTIONS[0])
    fitness = np.random.default_rng(0).normal(size=14)
    first.tell(fitness)
    second.tell(1000 * fitness + 1e4 * np.arange(7).repeat(2))
    np.testing.assert_allclose(first.mean, second.mean, atol=1e-5)


def test_a_lone_lead_among_ties_counts_up_to_the_largest_lead():
    """One pair of seven differs, so its lead is seven mean leads."""
    means = []
    for largest, lead in [(3, 0), (3, 5), (30, 5)]:
        _, search, _ = asked(ACTIONS[0], largest)
        search.tell(lead * np.eye(14)[0])
        means.append(search.mean)
    tied, limited, whole = means
    assert np.abs(whole - tied).max() > 1e-3
    np.testing.assert_allclose(limited - tied, (whole - tied) * 3 / 7, atol=1e-6)


def test_it_reaches_outputs_that_no_odd_function_gives_and_leaves_the_hidden_layer():
    rng, shape = np.random.default_rng(0), ControllerShape(2, ActionShape(1), 64)
    seen, first = rng.standard_normal((500, 2), np.float32), initial(shape, [1, 1], rng)
    wanted, search = seen.prod(1).clip(-1, 1), LowRankEs(first, 0.4, 200, 0, shape, seen, 0.05, 3)

    def outputs(parameters, inputs):
        weights = torch.tensor(np.asarray(parameters, np.float32))
        return Controllers(shape, weights).network(torch.tensor(inputs)).numpy()[..., 0]

    for _ in range(150):
        rows = (pairs := search.ask()).starts.repeat(2)
        search.tell(-((outputs(pairs, seen[rows, None])[:, 0] - wanted[rows]) ** 2))
    assert np.mean((outputs([search.mean], seen[None]) - wanted) ** 2) < wanted.var() / 3
    np.testing.assert_array_equal(search.mean[: 3 * 64], first[: 3 * 64])


@torch.no_grad()
def test_a_quiet_memory_moves_the_controller_as_much_as_the_latent_does():
    torch.manual_seed(0)
    rnn, loud = ValueShape(64, ActionShape(1), 64, 1).build(), torch.randn(500, 64)
    shape = ControllerShape(128, rnn.shape.action, 64)
    hidden, _ = layers_of(shape, initial(shape, rnn.shape.gains, np.random.default_rng(0)))
    z, h = torch.cat([loud, 0 * loud], 1), torch.cat([0 * loud, loud / 4], 1)
    by_h, by_z = ((x @ torch.tensor(hidden[:-1]).float()).std(0).mean() for x in (h, z))
    assert by_h / by_z == pytest.approx(1, abs=0.4)


@torch.no_grad()
def test_the_value_of_a_model_with_a_memory_reads_all_of_that_and_not_the_latent():
    value, state = ValueShape(5, ActionShape(1), 5, 1).build().value, State(*torch.randn(4, 9, 5))
    value.head.weight.normal_()
    changed = (replace(state, **{part: torch.randn(9, 5)}) for part in ("z", "h", "cell"))
    alike = [torch.equal(value(value_inputs(x)), value(value_inputs(state))) for x in changed]
    assert alike == [True, False, False]


def test_lambda_returns_mix_the_returns_of_every_length():
    rewards, survivals, values = torch.tensor([[1.0, 2], [0.5, 0.8], [10, 20]])
    one, two = 1 + 0.5 * 10, 1 + 0.5 * (2 + 0.8 * 20)
    expected = [0.1 * one + 0.9 * two, 2 + 0.8 * 20]
    assert lambda_returns(rewards, survivals, values).tolist() == pytest.approx(expected)


@torch.no_grad()
def test_new_units_leave_the_value_as_it_was():
    value, seen = Value([1.0] * 4), torch.randn(9, 4)
    value.head.weight.normal_()
    before = value(seen)
    value.rescale(300 + 50 * torch.randn(100))
    torch.testing.assert_close(value(seen), before, atol=1e-3, rtol=1e-3)
    assert 30 < value.scale < 70


@torch.no_grad()
def test_a_dream_with_a_value_is_discounted_unsteady_and_restrained():
    source, _ = dreamer(ACTIONS[0], rules_of(1, 1.0))
    noise, plain = DreamNoise(source.rnn.shape, range(5), CPU), RnnDynamics(source.rnn, 1.0)
    start, draws = noise.start(source.starts), next(iter(noise))
    valued = ValueDynamics(plain, Value([1.0] * 24), source.controller, restraint=0.1)
    valued.value.centre.fill_(7)
    step = valued.step(start, Decision(torch.zeros(1, 5, 2), torch.full((1, 5, 2), 3.5)), draws)
    expected = plain.step(start, Decision(0.35 * (2 * draws.uniform.T[None] - 1), None), draws)
    torch.testing.assert_close(step[1:], (expected.reward - 0.1 * 2**2, 0.99 * expected.survival))
    assert valued.remaining(step.state).tolist() == [[7] * 5]


@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
@pytest.mark.parametrize("hidden", [None, 300])
def test_the_step_is_a_ridge_regression_on_any_threads(hidden, compiler, use_compiler):  # noqa: F811
    """Its features are nearly alike, which is the hardest case for float32."""
    use_compiler(compiler)
    rng, shape, steps = np.random.default_rng(0), ControllerShape(3, ActionShape(2), hidden), []
    seen, first = 5 + rng.standard_normal((900, 3), np.float32) / 10, initial(shape, [1] * 3, rng)
    fitness = rng.normal(size=200)
    for threads in (1, 3):
        with using_threads(threads):
            search = LowRankEs(first, 0.4, 200, 0, shape, seen, 1, np.inf)
            pairs = search.ask()
            search.tell(fitness)
        steps.append(layers_of(shape, search.mean)[-1])
    x, leads = seen.astype(float), fitness[::2] - fitness[1::2]
    for layer in layers_of(shape, first)[:-1]:
        x = np.tanh(x @ layer[:-1] + layer[-1])
    x = np.c_[x, np.ones(len(x))]
    moments = x.T @ x / len(x) + 0.03 * np.mean(x**2) * np.eye(x.shape[1])
    calls = x[pairs.starts].T @ (leads[:, None] * pairs.u) / np.abs(leads).sum()
    expected = x @ np.linalg.solve(moments, calls)
    np.testing.assert_allclose(x @ steps[0], expected, atol=np.abs(expected).max() / 1000)
    np.testing.assert_array_equal(*steps)
