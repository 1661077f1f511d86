import re
from functools import partial

import numpy as np
import pytest
import torch
from support import LEARNS_MATCH, command, config_file, metrics, results, train
from test_dream import dreamer, expected_reward, model, naive, returns_of, rules_of
from test_models import DEVICES
from test_play import press, window_system  # noqa: F401

import wm
from wm.compute.adam import Adam
from wm.compute.devices import on_device
from wm.config.schema import RnnConfig
from wm.models import Memory, State
from wm.models.actions import ActionShape
from wm.models.controller import Controllers
from wm.paper.fit import Training, gradient_step
from wm.paper.forecasts import ActionScoring
from wm.paper.forecasts.training import forecast_losses, with_noise
from wm.real.policy import ControllerPolicy
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot, round_snapshot
from wm.run.stage import StageFolder
from wm.tools.play import Player

QUICK = {"rnn.forecasts": [2, 5], "rnn.forecast_batches": 4}
PATIENCE = LEARNS_MATCH | {
    "env.id": "toy_envs:Patience-v0",
    "env.time_limit": 18,
    "rnn.forecasts": [1, 10],
    "rnn.forecast_batches": 250,
    "controller.max_generations": 10,
}
TWO_CHOICES = ActionShape(2, (3, 2))
HORIZONS = (2, 8)
PAIRS = [[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]]

forecasting = partial(model, TWO_CHOICES, forecasts=HORIZONS)


def look_ahead(rnn, z, memory):
    return rnn.look_ahead(State(z[None], *(x[None] for x in memory)))


def windows(lengths, length=6):
    rng = np.random.default_rng(0)
    return {
        "z": rng.standard_normal((len(lengths), length + 1, 5), np.float32),
        "action": rng.integers([3, 2], size=(len(lengths), length, 2)).astype(np.float32),
        "valid": (np.arange(length) < np.array(lengths)[:, None]).astype(np.float32),
    }


@pytest.fixture(scope="module")
def patient_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("patience") / "run"
    train(run, PATIENCE | {"logging.report": True})
    return run


@pytest.mark.parametrize("rows", [4, 1000])
def test_looking_ahead_equals_taking_each_action(rows):
    rnn, z, state = (
        forecasting(),
        torch.randn(rows, 5),
        Memory(torch.randn(rows, 12), torch.randn(rows, 12), torch.zeros(rows, 0)),
    )
    tried, discounts = look_ahead(rnn, z, state), torch.tensor([1 / 2, 7 / 8])
    for number, pair in enumerate(PAIRS):
        step = (z[:, None], torch.tensor(pair).float().expand(rows, 1, 2), state)
        taken, memory = rnn(*step), rnn.remember(*step)[1]
        later = torch.sigmoid(-taken.end_logit) * rnn.forecaster(*memory[:2])
        now = expected_reward(taken) / rnn.forecaster.unit
        forecasts = (1 - discounts) * now + discounts * later
        actual = tuple(x[:, number] for x in (tried.h, tried.c, tried.forecasts))
        torch.testing.assert_close(actual, (*memory[:2], forecasts), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("hidden", "sample"), [(None, False), (3, True)])
def test_batched_dreams_equal_a_naive_loop(hidden, sample):
    dream, parameters = dreamer(TWO_CHOICES, rules_of(8, 1.0), hidden, sample, forecasts=HORIZONS)
    expected = [[naive(dream, row, seed) for seed in (3, 4, 5)] for row in parameters]
    assert np.std(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(dream(parameters, [3, 4, 5]), expected, rtol=1e-3, atol=1e-3)


def test_a_controller_takes_the_action_with_the_best_weighted_forecasts():
    shape = ActionScoring(2, TWO_CHOICES)
    forecasts = torch.tensor([[0, 0], [0, 0], [0, 0], [3, 0], [0, 3], [2, 2]]).float()
    controllers = Controllers(shape, torch.tensor([[1, 0, 0], [0, 1, 0], [1, 1, 0]]).float())
    actions, _ = controllers(forecasts.expand(3, 1, 6, 2), torch.rand(1, 2))
    assert actions[:, 0].tolist() == PAIRS[3:]


def test_a_window_follows_its_record_and_is_a_dream_by_its_last_step():
    lengths = np.tile([1, 3, 6], 100)
    recorded = windows(lengths)
    batch = with_noise(recorded, forecasting().shape, np.random.default_rng(0))
    dreamt = batch["dreamt"]
    assert (np.diff(dreamt.astype(int)) >= 0).all()
    assert dreamt[np.arange(300), lengths - 1].all()
    assert set((~dreamt).sum(1)) == set(range(6))
    assert (np.array(PAIRS)[batch["choice"][~dreamt]] == recorded["action"][~dreamt]).all()
    assert set(batch["choice"][dreamt]) == set(range(-1, 6))


def test_the_loss_equals_a_naive_loop_over_each_window():
    rnn, discounts, lengths = forecasting(), torch.tensor([1 / 2, 7 / 8]), [1, 2, 4, *[6] * 9]
    rnn.hazard_logit.fill_(-1)
    batch = with_noise(windows(lengths), rnn.shape, np.random.default_rng(0))
    (batch,) = on_device([batch], torch.device("cpu"))

    def from_step(row, step, z, state, alive):
        """The return of the best play before this step, and the errors from it on."""
        tried = look_ahead(rnn, z, state)
        best = int(tried.forecasts[0, :, 1].argmax())
        if step == 6:
            return tried.forecasts[0, best], 0
        choice = int(batch["choice"][row, step])
        choice = best if choice < 0 else choice
        given = (z[None], torch.tensor([[PAIRS[choice]]]).float(), state)
        taken, memory = rnn(*given), rnn.remember(*given)[1]
        go_on, z = float(torch.sigmoid(-taken.end_logit)), batch["z"][None, row, step + 1]
        if batch["dreamt"][row, step]:
            drawn = taken.next_latent.sample(batch["gumbel"][row, step], batch["normal"][row, step])
            z, alive = drawn[0].clamp(rnn.low, rnn.high), alive * go_on
        target, errors = from_step(row, step + 1, z, memory, alive)
        surprise = target - rnn.forecaster(*memory[:2])[0]
        carried = (0.8 if choice == best else 0.25) * go_on * discounts * surprise
        return tried.forecasts[0, best] + carried, errors + alive * surprise.square().mean()

    errors = [from_step(row, 0, batch["z"][None, row, 0], rnn.blank(1), 1)[1] for row in range(12)]
    torch.testing.assert_close(forecast_losses(rnn, batch)["loss"], sum(errors) / 72)


def test_a_draw_of_exactly_zero_gives_finite_noise():
    class Unlucky(np.random.Generator):
        def standard_exponential(self, size, dtype):
            return np.zeros(size, dtype)

    batch = with_noise(windows([6]), forecasting().shape, Unlucky(np.random.PCG64(0)))
    assert np.isfinite(batch["gumbel"]).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shared", [False, True])
def test_training_and_dreams_stay_on_their_device_and_never_wait_for_it(device, shared):
    rnn, options = forecasting(shared), {"shared": shared, "forecasts": HORIZONS}
    dream, parameters = dreamer(TWO_CHOICES, rules_of(8, 1.0), device=device, **options)
    assert returns_of(dream, parameters, [1, 2]).device.type == device
    head = rnn.to(device).forecaster.requires_grad_()
    training = Training(head, RnnConfig(), None, None, lambda batch, _: forecast_losses(rnn, batch))
    batch = with_noise(windows([2, 6]), rnn.shape, np.random.default_rng(0))
    (batch,) = on_device([batch], torch.device(device))
    assert gradient_step(training, Adam(head, 0), batch, 0.5)["loss"].device.type == device


def test_the_forecasts_are_the_returns_of_the_best_play(patient_run):
    policy = ControllerPolicy(read_snapshot(patient_run))
    z, _ = policy.encoder.encode({"vector": torch.tensor([[1.0, 0, 0]])})
    tried = look_ahead(policy.model, z, policy.model.blank(1))
    returns = tried.forecasts[0] * policy.model.forecaster.unit * torch.tensor([1, 10])
    waiting = 6 * 0.9**2 / (1 - 0.9**3)
    np.testing.assert_allclose(returns[:, 0], [0, 1], atol=0.2)
    np.testing.assert_allclose(returns[:, 1], [waiting, 1 + 0.9 * waiting], rtol=0.1)


def test_the_agent_waits_for_a_late_reward(patient_run, tmp_path):
    assert results(patient_run)["real"]["mean"] == 36
    wm.export(patient_run, tmp_path / "agent")
    agent = wm.load(tmp_path / "agent")
    assert [agent.act(waited) for waited in (0, 1, 2, 0)] == [0] * 4
    assert (patient_run / "report.html").exists()


def test_evolution_leaves_a_short_sighted_start(patient_run, tmp_path, monkeypatch):
    monkeypatch.setattr(ActionScoring, "initial", lambda *_: np.array([0.2, 0, 0]))

    def evolved(sigma):
        settings = PATIENCE | {"controller.sigma": sigma}
        return train(tmp_path / str(sigma), settings, from_run=patient_run)["real"]["mean"]

    assert (evolved(1e-6), evolved(0.3)) == (18, 36)


def test_the_controller_plays_in_the_dream_window(patient_run):
    player = Player(patient_run, 0.3, [])
    press(player, "c")
    for _ in range(18):
        player.advance()
    assert player.last_return > 30


def test_a_stop_after_each_checkpoint_changes_nothing(tmp_path, monkeypatch):
    settings, save, saved = QUICK | {"logging.checkpoint_seconds": 0}, StageFolder.save, []
    expected = train(tmp_path / "undisturbed", settings)

    def save_and_stop(stage, progress, arrays, facts):
        save(stage, progress, arrays, facts)
        if stage.name == "rnn/forecasts":
            saved.append(progress)
            raise KeyboardInterrupt

    monkeypatch.setattr(StageFolder, "save", save_and_stop)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "stopped", settings)
    assert train(tmp_path / "stopped", settings)["real"] == expected["real"]
    assert saved == [1, 2, 3, 4]
    agents = {path.read_bytes() for path in tmp_path.glob("*/selection/agent.safetensors")}
    assert len(agents) == 1
    logged = [metrics(run, "rnn/forecasts") for run in tmp_path.iterdir()]
    assert logged[0] == logged[1]
    assert [row["step"] for row in logged[0] if row["validation_loss"] > 0] == [1, 2, 3, 4]


@pytest.mark.parametrize("change", ["upstream", "damage", None])
def test_a_part_keeps_its_checkpoint_only_while_it_builds_on_the_same(tmp_path, change):
    stage = StageFolder(tmp_path)
    stage.part("later", "a").save(1, {}, "saved")
    if change == "damage":
        (tmp_path / "later/stage.json").write_text("{")
    restored = stage.part("later", "b" if change == "upstream" else "a").restore()
    assert restored == (None if change else ({}, "saved"))


def test_a_loop_trains_the_forecasts_on_from_the_last_round(tmp_path):
    rounds = {"loop.max_rounds": 1, "loop.round_steps": 200, "loop.learning_rate_factor": 0.01}
    train(tmp_path, QUICK | rounds, stage="loop")
    run = Run(tmp_path)
    before, after = (
        round_snapshot(run, row).model.arrays["forecaster.layer.weight"]
        for row in run.summary("loop")["rounds"]
    )
    assert 0 < np.abs(after - before).max() < 1e-3


def test_several_choices_at_once_are_valid_actions(tmp_path):
    env = {"env.id": "toy_envs:Spaces-v0", "env.kwargs": {"action": "multi_discrete"}}
    train(tmp_path, QUICK | env | {"vae.latent_size": None})
    assert read_snapshot(tmp_path).parameters.shape == (3,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.id": "Pendulum-v1"}, "rnn.forecasts: needs at most 64 discrete actions"),
        (
            {"env.id": "Pendulum-v1", "env.actions": [[i / 99] for i in range(65)]},
            "rnn.forecasts: needs",
        ),
        ({"controller.foresight": [2]}, "controller.foresight: should be empty with rnn.forecasts"),
    ],
)
def test_what_cannot_be_forecast_is_refused_before_collecting(tmp_path, settings, message):
    with pytest.raises(wm.BadInput, match=message):
        train(tmp_path, QUICK | settings)
    assert not list(tmp_path.rglob("*.npz"))


def test_check_counts_the_time_of_the_forecasts(tmp_path):
    path = config_file(tmp_path, QUICK | {"rnn.forecast_batches": 10**9})
    out, _ = command("check", "-c", path, "--debug", cwd=tmp_path)
    assert "3 weights" in out
    assert int(re.search(r"rnn (\d+) min", out)[1]) > 1000
