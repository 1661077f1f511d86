import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from support import TINY, train

import wm
from wm.cli import program
from wm.config import layer_of_values
from wm.envs import probe_env
from wm.pool.spawn import SpawnPool
from wm.run import capacity
from wm.run.request import make_request


@pytest.fixture(autouse=True)
def free(monkeypatch):
    """A machine with 16 GB of memory, whose disk has this much room."""
    disk = SimpleNamespace(free=10**11)
    monkeypatch.setattr(capacity, "machine_memory", lambda: 16 * 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    return disk


def parts(overrides, source=TINY):
    config = make_request(source, layer_of_values(overrides, "")).config
    return config, probe_env(config.env, config.collect)


def check(folder, overrides, loop=False):
    capacity.check_capacity(*parts(overrides), folder, loop)


@pytest.mark.parametrize(
    ("key", "value", "others", "what"),
    [
        ("collect.steps", 10**12, {}, "disk"),
        ("loop.max_rounds", 10**9, {}, "disk"),
        ("loop.max_steps", 10**12, {"loop.max_rounds": None}, "disk"),
        ("loop.round_steps", 10**12, {}, "disk"),
        ("rnn.hidden_size", 16384, {}, "memory"),
        ("rnn.batch_size", 16384, {"rnn.hidden_size": 2000, "rnn.sequence_length": 50}, "memory"),
        ("rnn.pointer_grid", [9999, 9999], {"env.id": "toy_envs:Target-v0"}, "memory"),
        ("vae.channels", [16384, 16384], {}, "memory"),
        ("env.resize", [2000, 2000], {"vae.channels": [32, 64], "vae.hidden_size": 256}, "memory"),
        ("controller.hidden_size", 16384, {"controller.population_size": 9999}, "memory"),
        ("controller.diagonal_above", 10**9, {"controller.hidden_size": 2000}, "memory"),
        ("workers", 9999, {}, "memory"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_key(tmp_path, key, value, others, what):
    with pytest.raises(wm.BadInput, match=rf"at least [\d,.]+ [GT]B of {what}") as refusal:
        check(tmp_path, others | {key: value}, loop=key.startswith("loop"))
    assert refusal.value.key in (key, *others)


@pytest.mark.parametrize(
    "overrides",
    [
        {"agent.critic_batch_size": 16384, "agent.target_updates": 10**6},
        {"agent.model_size": 16384},
        {"agent.horizon": 10**5, "agent.dreams_per_task": 10**5, "agent.population": 10**5},
    ],
)
def test_an_agent_that_cannot_fit_is_refused_with_its_key(tmp_path, overrides):
    message = rf"{next(iter(overrides))}: makes the run need at least [\d,.]+ [GT]B of memory"
    with pytest.raises(wm.BadInput, match=message):
        wm.learn("toy_envs:Slider-v0", 1000, output=tmp_path, overrides=overrides, debug=True)


def test_an_encoder_that_is_scaled_too_far_is_refused(tmp_path):
    overrides = {"agent.scale": 16, "agent.encoder_batch_size": 16384}
    with pytest.raises(wm.BadInput, match=r"encoder_batch_size: makes the run need at least"):
        wm.learn("wm/Dodge-v0", 5000, output=tmp_path, overrides=overrides, debug=True)


def test_it_is_refused_before_any_work(tmp_path, free):
    free.free = 10**4
    with pytest.raises(wm.BadInput, match=r"[1-9]\d*\.\d [kM]B of disk, .* room for 10\.0 kB"):
        train(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_what_a_run_has_stored_needs_no_new_room(pixel_run, tmp_path, free):
    """So the estimate is also below what this run really took."""
    free.free = 0
    check(pixel_run, {})
    with pytest.raises(wm.BadInput, match="of disk"):
        check(tmp_path, {})


def test_a_loop_that_may_end_early_is_not_refused_for_its_longest_course(tmp_path):
    endless = {"loop.max_rounds": 10**9}
    check(tmp_path, endless | {"loop.max_seconds": 60}, loop=True)
    with pytest.raises(wm.BadInput):
        check(tmp_path, endless, loop=True)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"env.id": "toy_envs:Slider-v0"},
        {"env.id": "toy_envs:Target-v0", "rnn.pointer_grid": [16, 16], "vae.channels": [8, 9, 10]},
    ],
)
def test_the_counted_weights_are_a_close_lower_bound(overrides):
    config, interface = parts(overrides, {})
    vae, rnn = capacity._shapes(config, interface)
    counted = (capacity._vae_numbers(vae)[0], capacity._rnn_numbers(rnn, config)[0])
    for shape, count in zip((vae, rnn), counted, strict=True):
        assert 0.6 < count / sum(x.numel() for x in shape.build().parameters()) <= 1


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_memory_that_runs_out_all_the_same_is_one_message(allocate, monkeypatch, capsys):
    """No system grants so much, so none is used."""
    monkeypatch.setattr("wm.api.export", lambda *_: allocate(2**60))
    monkeypatch.setattr(sys, "argv", ["wm", "export", "run", "file"])
    assert program.exit_status(None) == 1
    assert capsys.readouterr().err.startswith("Error: memory ran out")


def test_memory_that_runs_out_in_a_worker_is_one_message_too(caplog):
    with SpawnPool(1, 60) as pool, pytest.raises(wm.RunFailed, match=r"\Amemory ran out[^\n]*\Z"):
        pool.result(pool.submit(bytearray, 2**60))
    assert "redone" not in caplog.text
