import shutil

import numpy as np
import pytest
import torch
from support import train
from test_models import ACTIONS, DEVICES, needs_cuda

from wm.config.schema import ControllerConfig
from wm.models.controller import Controllers, ControllerShape
from wm.models.devices import spread
from wm.models.lookahead import advantages
from wm.models.rnn import MdnRnn, RnnShape
from wm.models.weights import Weights, arrays_of
from wm.pool.seat import SEAT
from wm.rollout import kernels
from wm.rollout.dream import Chance, Dreamer, DreamRules, Starts
from wm.rollout.kernels.layout import Buffers
from wm.stages.dreams import candidates_per_task


def model(action, shared=False, spread=1, forecasts=()):
    torch.manual_seed(0)
    rnn, z = MdnRnn(RnnShape(5, action, 12, 3, shared, forecasts)), torch.randn(100, 5)
    rewards = torch.tensor([[0.3, 0.3 - spread], [2 * spread, 3 * spread]])
    rnn.calibrate(z, 0.6 * z + torch.randn(100, 5) / 2, rewards, 0.05)
    if rnn.forecaster:
        rnn.forecaster.calibrate(rnn.reward_mean, rnn.reward_scale, rnn.hazard_logit.sigmoid())
    for parameter in rnn.requires_grad_(False).parameters():
        parameter += torch.randn_like(parameter) / 5
    return rnn


def dreamer(action, rules, hidden=None, sample=False, device="cpu", **options):
    rng, rnn = np.random.default_rng(0), model(action, **options)
    starts = Starts(*(rng.random((9, size), np.float32) for size in (5, 5, 12, rnn.shape.rest)))
    horizons = len(rnn.shape.forecasts)
    shape = ControllerShape(horizons or 17, action, hidden, sample, each_action=bool(horizons))
    dream = Dreamer(Weights(rnn.shape, arrays_of(rnn)), shape, starts, rules, device)
    return dream, rng.standard_normal((4, shape.size), np.float32) / 2


def naive(dream, parameters, seed):
    """One controller in one dream, through the model's own forward pass."""
    rnn, rules, chance = dream.rnn, dream.rules, Chance(dream.rnn.shape, [seed])
    z, *state = map(torch.tensor, chance.begin(dream.starts))
    controller = Controllers(dream.controller, torch.tensor(parameters)[None])
    total, alive, noise = 0.0, 1.0, chance.steps(torch.device("cpu"))
    for step in range(rules.steps):
        if rules.handover and step == rules.handover[0]:
            controller = Controllers(dream.controller, torch.tensor(rules.handover[1])[None])
        gumbel, normal, uniform = next(noise)
        features = advantages(rnn, z, state) if rnn.forecaster else torch.cat([z, state[0]], 1)
        features = features[None]
        maps = rnn.pointer and rnn.pointer.maps(features, state[1][:, 12:], rnn.pointer.tables())
        action = controller.act(features, uniform.T, maps)
        predicted = rnn(z[None], action, state)
        trusted = 1.0
        if rules.trust and rnn.pointer:
            cell = int(rnn.shape.action.cell(action))
            chance_of_cell = controller.outputs(features, maps).softmax(-1)[0, 0, cell]
            trusted = min(1, float(rules.trust * maps[0, 0, -1, cell].exp() / chance_of_cell))
        total += alive * trusted * float(predicted.reward)
        alive *= 1 - float(predicted.end_logit.sigmoid())
        if rules.stop_at_one and total >= 1:
            break
        z = predicted.next_latent.at(rules.temperature).sample(gumbel[..., 0], normal[:, 0])[0]
        z, state = z.clamp(rnn.low, rnn.high), predicted.state
    return total


@pytest.fixture(params=["eager", "fused"])
def kind(request, monkeypatch):
    if request.param == "fused":
        if not shutil.which("cc"):
            pytest.skip("no C compiler")
        monkeypatch.setattr(kernels, "WORTH_COMPILING", 0)
        monkeypatch.setattr(kernels.Eager, "__init__", None)


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(
    ("rules", "options"),
    [
        (DreamRules(25, 1.0), {}),
        (DreamRules(8, 0.4, trust=1.1), {"shared": True, "sample": True}),
        (DreamRules(8, 1.7, stop_at_one=True), {"hidden": 6}),
    ],
)
def test_batched_dreams_equal_a_naive_loop(action, rules, options, kind):
    dream, parameters = dreamer(action, rules, **options)
    expected = [[naive(dream, row, seed) for seed in (3, 4, 5)] for row in parameters]
    assert np.std(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(dream(parameters, [3, 4, 5]), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("grid", [(1, 1), (1, 37), (33, 1), (7, 5), (8, 16)])
def test_any_batch_shape_gives_each_dream_its_own_return(grid, kind):
    dream, _ = dreamer(ACTIONS[0], DreamRules(4, 1.0))
    parameters = np.random.default_rng(0).standard_normal((grid[0], dream.controller.size), "f")
    expected = [[naive(dream, row, seed) for seed in range(grid[1])] for row in parameters]
    np.testing.assert_allclose(dream(parameters, range(grid[1])), expected, rtol=1e-3, atol=1e-3)


def test_saturated_gates_stay_finite_and_nan_spreads_only_to_its_candidate(kind):
    box = next(action for action in ACTIONS if not (action.categories or action.grid))
    dream, parameters = dreamer(box, DreamRules(5, 1.0))
    dream._matrices.gates *= 1e4
    parameters[1] = np.nan
    assert np.isfinite(dream(parameters, [1, 2])).all(1).tolist() == [True, False, True, True]


def test_a_batch_inherits_nothing_from_the_one_before(kind):
    box = next(action for action in ACTIONS if not (action.categories or action.grid))
    dream, parameters = dreamer(box, DreamRules(5, 1.0))
    first = dream.returns(parameters, range(5))
    expected = first.clone()
    assert np.isnan(dream(parameters * np.nan, range(5, 10))).all()
    assert torch.equal(first, expected)
    assert torch.equal(dream.returns(parameters, range(5)), expected)
    np.testing.assert_allclose(dream(parameters[:3], [1, 2]), expected[:3, 1:3], rtol=1e-4)


def test_later_generations_build_no_buffers(tmp_path, monkeypatch):
    grids, build = [], Buffers.__init__

    def noted(self, shape, grid, device):
        grids.append(grid)
        build(self, shape, grid, device)

    monkeypatch.setattr(Buffers, "__init__", noted)
    sizes = {"population_size": 8, "candidates_per_task": 3, "number_of_samples": 5}
    settings = sizes | {"number_of_evaluations": 7, "max_generations": 4}
    train(tmp_path, {f"controller.{key}": value for key, value in settings.items()})
    assert [grids.count(grid) for grid in [(3, 5), (2, 5), (1, 7)]] == [1, 1, 1]


def test_another_controller_takes_over_at_the_handover():
    plain, parameters = dreamer(ACTIONS[0], DreamRules(9, 1.0))
    dream, _ = dreamer(ACTIONS[0], DreamRules(9, 1.0, handover=(3, parameters[0])))
    expected = [[naive(dream, row, seed) for seed in (3, 4)] for row in parameters]
    np.testing.assert_allclose(dream(parameters, [3, 4]), expected, rtol=1e-3, atol=1e-3)
    assert np.abs(plain(parameters, [3, 4]) - expected).max() > 0.01


def test_the_noise_has_the_right_distributions():
    steps = Chance(RnnShape(5, ACTIONS[0], 12, 3), range(200)).steps(torch.device("cpu"))
    gumbel, normal, uniform = map(torch.stack, zip(*(next(steps) for _ in range(50)), strict=True))
    moments = [float(f(x)) for x in (gumbel, normal, uniform) for f in (torch.mean, torch.std)]
    assert moments == pytest.approx([0.5772, np.pi / 6**0.5, 0, 1, 0.5, 12**-0.5], abs=0.015)


def test_candidates_share_their_starts_and_noise():
    dream, parameters = dreamer(ACTIONS[0], DreamRules(10, 1.0))
    returns = dream(parameters[[0, 0, 0]], [1, 2])
    np.testing.assert_allclose(returns, returns[[0, 0, 0]], rtol=1e-4)
    assert abs(returns[0, 0] - returns[0, 1]) > 0.01


def test_a_dream_can_end_when_its_return_reaches_one():
    def returns(stop):
        dream, parameters = dreamer(ACTIONS[0], DreamRules(30, 1.0, stop), spread=0)
        return dream(parameters, [1, 2])

    assert (returns(False) > 1.5).all()
    assert ((returns(True) >= 1) & (returns(True) < 1.3)).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("action", ACTIONS)
def test_a_dream_stays_on_its_device_and_never_waits_for_it(device, action):
    dream, parameters = dreamer(action, DreamRules(3, 1.0, True), sample=True, device=device)
    returns = dream.returns(parameters, [1, 2])
    assert (returns.device.type, returns.shape) == (device, (4, 2))


@needs_cuda
@pytest.mark.parametrize("action", ACTIONS)
def test_a_longer_dream_on_cuda_synchronises_no_more_often(action):
    def waits(steps):
        dream, parameters = dreamer(action, DreamRules(steps, 1.0), device="cuda")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with pytest.warns(UserWarning, match="synchronizing") as caught:
                dream(parameters, [1, 2])
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in caught)

    assert waits(3) >= waits(70)


def test_workers_and_candidates_are_shared_out_over_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [str(device) for device in spread("cuda")] == ["cuda:0", "cuda:1", "cuda:2"]
    settings = ControllerConfig(population_size=32)
    assert [candidates_per_task(settings, name) for name in ("cuda", "cuda:1")] == [11, 32]

    monkeypatch.setattr(
        "wm.rollout.dream.spread", lambda _: [torch.device("cpu"), torch.device("meta")]
    )
    for number, device in enumerate(["cpu", "meta", "cpu"]):
        monkeypatch.setenv(SEAT, str(number))
        assert dreamer(ACTIONS[0], DreamRules(1, 1.0))[0].device.type == device
