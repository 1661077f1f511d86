import json
import random
import signal

import numpy as np
import pytest
import torch
from support import command, config_file, metrics, results, start, train, until_finished, wait_for

import wm
from wm.run.lineage import STAGES
from wm.run.stage import StageFolder

# Over 300 weights with a full covariance: the case in which cma draws numbers of its own.
LONGER = {
    "env.resize": [24, 24],
    "collect.steps": 2000,
    "vae.batches": 60,
    "rnn.batches": 60,
    "rnn.hidden_size": 100,
    "controller.max_generations": 15,
    "controller.diagonal_above": 1000,
    "controller.validation_episodes": 6,
    "evaluation.episodes": 15,
    "logging.checkpoint_seconds": 0,
}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    train(run, LONGER)
    return run


def same_outcome(run, other):
    ours, theirs = (
        {k: v for k, v in results(r).items() if "seconds" not in k} for r in (run, other)
    )
    assert ours == theirs
    for stage in STAGES:
        assert [row["step"] for row in metrics(run, stage)] == [
            r["step"] for r in metrics(other, stage)
        ]


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_give_the_controller_of_debug_mode(undisturbed, tmp_path, workers):
    train(tmp_path, LONGER | {"workers": workers, "logging.checkpoint_seconds": 15}, debug=False)
    same_outcome(tmp_path, undisturbed)


def test_another_seed_gives_another_controller(pixel_run, tmp_path):
    assert (
        train(tmp_path, {"seed": 1})["controller_sha256"] != results(pixel_run)["controller_sha256"]
    )


def test_signals_in_every_stage_change_nothing(undisturbed, tmp_path):
    arguments = ("run", "-c", config_file(tmp_path, LONGER | {"workers": 1}), "-o", "run")
    signals = [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM] + [signal.SIGKILL] * 2
    for stage, number in zip(STAGES, signals, strict=True):
        in_one_process = ["--debug"] if stage in ("rnn", "selection") else []
        process = start(*arguments, *in_one_process, cwd=tmp_path)
        wait_for((tmp_path / "run" / stage / "previous.safetensors").exists)
        process.send_signal(number)
        _, err = process.communicate(timeout=60)
        assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number), err
        assert "Traceback" not in err
        assert not json.loads((tmp_path / "run" / stage / "stage.json").read_text())["done"]
    assert "evaluation: resuming" in command(*arguments, cwd=tmp_path)[1]
    same_outcome(tmp_path / "run", undisturbed)


def test_a_stop_after_each_checkpoint_changes_nothing(pixel_run, tmp_path, monkeypatch):
    """Each attempt gets one checkpoint further, so it also fails if a stage starts again."""
    save, saved = StageFolder.save, []

    def save_and_stop(stage, progress, arrays, facts):
        save(stage, progress, arrays, facts)
        if (stage.name, progress) not in saved:
            saved.append((stage.name, progress))
            raise KeyboardInterrupt
        assert (stage.name, progress) == saved[-1]

    monkeypatch.setattr(StageFolder, "save", save_and_stop)
    until_finished(tmp_path, lambda: train(tmp_path, {"logging.checkpoint_seconds": 0}))
    assert {name for name, _ in saved} == set(STAGES)
    same_outcome(tmp_path, pixel_run)


def test_raising_max_generations_extends_a_run(run, tmp_path):
    train(run, {"controller.max_generations": 5})
    before = metrics(run, "controller")
    train(run, {"controller.max_generations": 8})
    assert metrics(run, "controller")[:5] == before
    train(tmp_path / "straight", {"controller.max_generations": 8})
    same_outcome(run, tmp_path / "straight")


def test_library_calls_leave_the_global_random_state_alone(tmp_path):
    def state():
        return random.getstate(), np.random.get_state()[1:3], torch.get_rng_state().numpy()

    before = state()
    settings = {
        "env.id": "toy_envs:Faulty-v0",
        "controller.hidden_size": 20,
        "logging.report": True,
    }
    train(tmp_path / "run", settings | {"logging.tensorboard": True})
    wm.evaluate(tmp_path / "run", episodes=2, debug=True)
    wm.export(tmp_path / "run", tmp_path / "agent")
    wm.load(tmp_path / "agent").act(0)
    wm.DreamEnv(tmp_path / "run").reset()
    wm.diagnose(tmp_path / "run")
    np.testing.assert_equal(state(), before)


def test_a_nan_loss_stops_training_and_names_the_step(tmp_path):
    with pytest.raises(wm.RunFailed, match="vae: the loss became NaN or infinite at step 2"):
        train(tmp_path, {"vae.learning_rate": 1e30, "vae.batches": 100})
    assert not (tmp_path / "vae/best.safetensors").exists()
