import numpy as np
import pytest
import torch
from test_models import ACTIONS, DEVICES, needs_cuda

from wm.compute.devices import spread
from wm.config.schema import ControllerConfig
from wm.models import Controllers, Memory, RnnShape, State, weights_of
from wm.paper import assembly
from wm.paper.forecasts import with_forecasts
from wm.paper.foresight import constant_controllers, held_returns
from wm.paper.pointer.model import Grid, PointerRnnShape
from wm.paper.starts import DreamNoise, Starts
from wm.pool.base import WORKER_INDEX
from wm.run.objectives import candidates_per_task

CPU = torch.device("cpu")


def rules_of(steps, temperature, stop_at_one=False, trust=None):
    limits = {"time_limit": steps, "stop_when_total_reward_exceeded": stop_at_one, "trust": trust}
    return ControllerConfig(temperature=temperature, **limits)


def model(action, shared=False, spread=1, forecasts=(), gain=1):
    torch.manual_seed(0)
    shape = (PointerRnnShape if isinstance(action, Grid) else RnnShape)(5, action, 12, 3, shared)
    rnn, z = (with_forecasts(shape, forecasts) if forecasts else shape).build(), torch.randn(100, 5)
    rewards = torch.tensor([[0.3, 0.3 - spread], [2 * spread, 3 * spread], [-9, -9], [9, 9]])
    rnn.calibrate(z, 0.6 * z + torch.randn(100, 5) / 2, rewards, 0.05, fresh=True)
    if forecasts:
        rnn.forecaster.calibrate(rnn.reward_mean, rnn.reward_scale, rnn.hazard_logit.sigmoid())
    for parameter in rnn.requires_grad_(False).parameters():
        parameter += torch.randn_like(parameter) / 5
    rnn.lstm.weight_ih_l0 *= gain
    return rnn


def dreamer(action, rules, hidden=None, sample=False, device="cpu", **options):
    rng, rnn = np.random.default_rng(0), model(action, **options)
    sizes = (5, 5, *rnn.shape.memory)
    mean, std, *memory = (rng.random((9, size), np.float32) for size in sizes)
    settings = rules.changed(hidden_size=hidden, sample_actions=sample)
    dream = assembly.dreamer(weights_of(rnn), Starts(mean, std, memory), settings, device)
    return dream, rng.standard_normal((4, dream.controller.size), np.float32) / 2


def returns_of(dream, parameters, seeds):
    """As a tensor on the dream's device."""
    with torch.inference_mode():
        policy = dream.policy(parameters, (len(parameters), len(seeds)))
        return dream.seeded(policy, len(parameters), seeds)


def expected_reward(predicted):
    return predicted.rewards[..., 0].lerp(predicted.rewards[..., 1], predicted.end_logit.sigmoid())


def naive(dream, parameters, seed, handover=(None, None)):
    """One controller in one dream, through the model's own forward pass."""
    rnn, rules, noise = dream.rnn, dream.settings, DreamNoise(dream.rnn.shape, [seed], CPU)
    start = noise.start(dream.starts)
    z, memory = start.z[0], Memory(*(x[0] for x in start.memory))
    controller = Controllers(dream.controller, torch.tensor(parameters)[None])
    total, alive = 0.0, 1.0
    for step, (gumbel, normal, uniform) in zip(range(rules.time_limit), noise, strict=False):
        if step == handover[0]:
            controller = Controllers(dream.controller, torch.tensor(handover[1])[None])
        seen = dream.controller.features_of(rnn)(State(z[None], *(x[None] for x in memory)))
        action, outputs = controller(seen, uniform)
        predicted = rnn(z[None], action, memory)
        trusted = 1.0
        if rules.trust and isinstance(rnn.shape.action, Grid):
            cell = int(rnn.shape.action.cell(action))
            collecting = seen[1][0, 0, -1, cell].exp()
            trusted = min(1, float(rules.trust * collecting / outputs.softmax(-1)[0, 0, cell]))
        total += alive * trusted * float(expected_reward(predicted))
        alive *= 1 - float(predicted.end_logit.sigmoid())
        if rules.stop_when_total_reward_exceeded and total >= 1:
            break
        memory = rnn.remember(z[None], action, memory)[1]
        z = predicted.next_latent.at(rules.temperature).sample(gumbel, normal)[0]
        z = z.clamp(rnn.low, rnn.high)
    return total


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(
    ("rules", "options"),
    [
        (rules_of(25, 1.0), {}),
        (rules_of(8, 0.4, trust=1.1), {"shared": True, "sample": True}),
        (rules_of(8, 1.7, stop_at_one=True), {"hidden": 6}),
    ],
)
def test_batched_dreams_equal_a_naive_loop(action, rules, options):
    dream, parameters = dreamer(action, rules, **options)
    expected = [[naive(dream, row, seed) for seed in (3, 4, 5)] for row in parameters]
    assert np.std(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(dream(parameters, [3, 4, 5]), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("grid", [(1, 1), (1, 37), (33, 1), (7, 5), (8, 16)])
def test_any_batch_shape_gives_each_dream_its_own_return(grid):
    dream, _ = dreamer(ACTIONS[0], rules_of(4, 1.0))
    parameters = np.random.default_rng(0).standard_normal((grid[0], dream.controller.size), "f")
    expected = [[naive(dream, row, seed) for seed in range(grid[1])] for row in parameters]
    np.testing.assert_allclose(dream(parameters, range(grid[1])), expected, rtol=1e-3, atol=1e-3)


def test_saturated_gates_stay_finite_and_nan_spreads_only_to_its_candidate():
    box = next(action for action in ACTIONS if action.continuous)
    dream, parameters = dreamer(box, rules_of(5, 1.0), gain=1e4)
    parameters[1] = np.nan
    assert np.isfinite(dream(parameters, [1, 2])).all(1).tolist() == [True, False, True, True]


def test_a_batch_inherits_nothing_from_the_one_before():
    box = next(action for action in ACTIONS if action.continuous)
    dream, parameters = dreamer(box, rules_of(5, 1.0))
    first = returns_of(dream, parameters, range(5))
    expected = first.clone()
    assert np.isnan(dream(parameters * np.nan, range(5, 10))).all()
    assert torch.equal(first, expected)
    assert torch.equal(returns_of(dream, parameters, range(5)), expected)
    np.testing.assert_allclose(dream(parameters[:3], [1, 2]), expected[:3, 1:3], rtol=1e-4)


def test_another_controller_takes_over_after_a_held_action():
    dream, parameters = dreamer(ACTIONS[0], rules_of(9, 1.0))
    constants, handover = constant_controllers(dream.controller), (3, parameters[0])
    expected = [[naive(dream, row, seed, handover) for seed in (3, 4)] for row in constants]
    held = held_returns(dream, *handover, [3, 4])
    np.testing.assert_allclose(held, expected, rtol=1e-3, atol=1e-3)
    assert np.abs(dream(constants, [3, 4]) - expected).max() > 0.01


@pytest.mark.parametrize("action", ACTIONS)
def test_broken_weights_score_nan_whatever_the_actions(action):
    dream, parameters = dreamer(action, rules_of(3, 1.0))
    parameters[1, 0], parameters[2, -1] = np.nan, np.inf
    assert np.isnan(dream(parameters, [1, 2])).all(1).tolist() == [False, True, True, False]


def test_the_noise_has_the_right_distributions():
    steps = iter(DreamNoise(RnnShape(5, ACTIONS[0], 12, 3), range(200), CPU))
    gumbel, normal, uniform = map(torch.stack, zip(*(next(steps) for _ in range(50)), strict=True))
    moments = [float(f(x)) for x in (gumbel, normal, uniform) for f in (torch.mean, torch.std)]
    assert moments == pytest.approx([0.5772, np.pi / 6**0.5, 0, 1, 0.5, 12**-0.5], abs=0.015)


def test_candidates_share_their_starts_and_noise():
    dream, parameters = dreamer(ACTIONS[0], rules_of(10, 1.0))
    returns = dream(parameters[[0, 0, 0]], [1, 2])
    np.testing.assert_allclose(returns, returns[[0, 0, 0]], rtol=1e-4)
    assert abs(returns[0, 0] - returns[0, 1]) > 0.01


def test_a_dream_can_end_when_its_return_reaches_one():
    def returns(stop):
        dream, parameters = dreamer(ACTIONS[0], rules_of(30, 1.0, stop), spread=0)
        return dream(parameters, [1, 2])

    assert (returns(False) > 1.5).all()
    assert ((returns(True) >= 1) & (returns(True) < 1.3)).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("action", ACTIONS)
def test_a_dream_stays_on_its_device_and_never_waits_for_it(device, action):
    dream, parameters = dreamer(action, rules_of(3, 1.0, True), sample=True, device=device)
    returns = returns_of(dream, parameters, [1, 2])
    assert (returns.device.type, returns.shape) == (device, (4, 2))


@needs_cuda
@pytest.mark.parametrize("action", ACTIONS)
def test_a_longer_dream_on_cuda_synchronises_no_more_often(action):
    def waits(steps):
        dream, parameters = dreamer(action, rules_of(steps, 1.0), device="cuda")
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
        "wm.paper.assembly.spread", lambda _: [torch.device("cpu"), torch.device("meta")]
    )
    for number, device in enumerate(["cpu", "meta", "cpu"]):
        monkeypatch.setenv(WORKER_INDEX, str(number))
        assert dreamer(ACTIONS[0], rules_of(1, 1.0))[0].rnn.keep.device.type == device
