"""Whole dreams in C, against the models' own forward passes in the one dream loop."""

import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from test_kernels import needs_stages, use_compiler  # noqa: F401

from wm import assembly
from wm.config.schema import ControllerConfig, RnnConfig
from wm.extensions.feedforward.model import feed_forward_shape
from wm.extensions.value import ValueDynamics, value_of
from wm.fast.networks import LoneController, OwnNetwork
from wm.fast.stages import Stages, fetch, new_rows, run, store
from wm.method.dream import Dreamer
from wm.method.starts import Starts
from wm.models import ActionShape, Controllers, ControllerShape, RnnShape, Weights, arrays_of
from wm.optimisers.low_rank import LowRankEs

pytestmark = needs_stages

BOX, CHOICES, MIXED = ActionShape(3), ActionShape(2, (4, 2)), ActionShape(3, (3,))
FLAGS = 2


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr("wm.assembly.WIDE", 0)
    monkeypatch.setattr("wm.fast.WORTH_COMPILING", 0)


def world(rng, action, remembers, valued):
    """Of random sizes. Some of its numbers are flags, and each limit of its outputs bites."""
    latents, width, gaussians = rng.integers([3, 1, 1], [20, 40, 19]).tolist()
    shape = RnnShape(latents, action, width, gaussians, bool(rng.integers(2)))
    shape = shape if remembers else feed_forward_shape(latents, action, width)
    rnn = assembly.rnn_shape(RnnConfig(discount=0.9 if valued else None), shape).build()
    z = torch.randn(2, 100, latents)
    z[..., :FLAGS] = z[..., :FLAGS] > 0
    rnn.calibrate(*z, torch.tensor([[0.3, -0.7], [2, 3]]), 0.05)
    for weights in rnn.requires_grad_(False).parameters():
        weights += torch.randn_like(weights) / 5
    if not remembers:
        rnn.reward_range.copy_(torch.tensor([-1, 1.5]))
    if value := value_of(rnn):
        value.centre.fill_(2), value.scale.fill_(30), value.discount.fill_(0.9)
        value.limits.copy_(torch.tensor([-25, 25]))
    return rnn


def check(seed, action, remembers, valued, paired):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    rnn = world(rng, action, remembers, valued)
    steps, candidates, dreams, hidden = rng.integers([1, 4, 1, 1], [45, 30, 40, 12]).tolist()
    rules = {"time_limit": min(steps, 6) if valued else steps, "temperature": 0.7}
    rules |= {"hidden_size": hidden if seed % 2 else None, "sample_actions": seed % 3 == 0}
    settings = ControllerConfig(**rules, stop_when_total_reward_exceeded=seed % 4 == 2)
    sizes = (*[rnn.shape.latents] * 2, *[rnn.shape.hidden] * 2, 0)
    mean, std, *memory = (rng.random((9, size), np.float32) for size in sizes)
    weights, starts = Weights(rnn.shape, arrays_of(rnn)), Starts(mean, std, memory)
    whole = assembly.dreamer(weights, starts, settings)
    dynamics, shape = assembly.plain_dynamics(rnn, 0.7), whole.controller
    if valued:
        restraint = whole.dynamics_for((1, 1)).restraint
        dynamics = ValueDynamics(dynamics, value_of(rnn), shape, restraint)
    plain = Dreamer(rnn, lambda _: dynamics, whole.features, shape, starts, settings)
    for _ in range(2):  # The second batch must inherit nothing from the first.
        batch = rng.standard_normal((candidates, shape.size), np.float32) / 2
        if paired:
            seen = np.concatenate([mean, memory[0]], 1)
            batch = LowRankEs(batch[0], 0.5, 4 * candidates, 0, shape, seen, 0, 0).ask()
        seeds = range(2 if paired else dreams)
        expected = plain(batch, seeds)
        assert expected.std() > 0.01
        # Rounding may choose another action or component, and that dream then goes its own way.
        with mock.patch.object(Dreamer, "returns", None):
            assert np.isclose(whole(batch, seeds), expected, rtol=1e-3, atol=1e-3).mean() > 0.97


@pytest.mark.parametrize("paired", [False, True], ids=["own", "paired"])
@pytest.mark.parametrize("valued", [False, True], ids=["bare", "valued"])
@pytest.mark.parametrize("remembers", [False, True], ids=["feed_forward", "lstm"])
@pytest.mark.parametrize("action", [BOX, CHOICES, MIXED], ids=["box", "choices", "mixed"])
def test_a_whole_dream_returns_what_the_plain_one_does(action, remembers, valued, paired):
    for seed in range(4):
        check(seed + 4 * paired, action, remembers, valued, paired)


@pytest.mark.parametrize(
    "compiler",
    [
        *("cc -ffast-math", "c++", "clang", "cc -mno-avx2", "cc -D__AVX512F__"),
        *("cc -mno-avx512f -U__znver2__ -U__znver3__", "cc -mno-avx512f -D__znver3__"),
    ],
)
def test_other_compilers_and_vectors_give_the_same_dreams(compiler, use_compiler):  # noqa: F811
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"no {compiler}")
    use_compiler(compiler)
    for seed in range(4):
        check(seed, MIXED, remembers=seed < 2, valued=True, paired=seed % 2)


@pytest.mark.parametrize("most_rows", [20, 300])
@pytest.mark.parametrize("seed", range(30))
def test_a_tile_fetches_and_stores_any_layout_and_stays_inside_it(seed, most_rows):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("sprf", rng.integers(1, [4, 9, 50, most_rows]).tolist(), strict=True))
    axes = "".join(x for x in rng.permutation(list("sprf")) if x == "f" or rng.random() < 0.7)
    source, grid = torch.randn(*map(sizes.get, axes)), (sizes["p"], sizes["r"])
    rows, around = new_rows(sizes["f"]), torch.full((sizes["f"] + 2, *grid), 7.0)
    run(grid, sizes["s"], Stages(), fetch(rows, source, axes), store(rows, around[1:-1]))
    expected = torch.einsum(f"{axes},sprf->sfpr", source, torch.ones(*sizes.values()))[-1]
    assert torch.equal(around[1:-1], expected)
    assert (around[0] == 7).all() and (around[-1] == 7).all()


def test_dreams_with_parts_in_python_go_step_by_step(monkeypatch):
    def whole(action, **rnn):
        shape = assembly.rnn_shape(RnnConfig(**rnn), RnnShape(8, action, 4, 2))
        weights = Weights(shape, arrays_of(shape.build()))
        return assembly.dreamer(weights, None, ControllerConfig()).whole(OwnNetwork, (2, 2))

    assert whole(CHOICES) and whole(CHOICES, discount=0.9)
    assert not whole(replace(CHOICES, masked=True))
    assert not whole(CHOICES, forecasts=[2]) and not whole(CHOICES, discount=0.9, pessimism=1)
    monkeypatch.setattr(assembly, "features", lambda _: lambda state: -state.seen)
    assert not whole(CHOICES)


@pytest.mark.parametrize("hidden", [None, 7, 64])
def test_a_lone_controller_gives_the_plain_ones_outputs(hidden):
    torch.manual_seed(0)
    shape = ControllerShape(5, MIXED, hidden)
    weights, seen = torch.randn(1, shape.size), torch.randn(1, 5, 70).mT
    found, expected = (x(shape, weights).network(seen) for x in (LoneController, Controllers))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
