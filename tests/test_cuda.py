"""What only a real GPU can show."""

import logging
from functools import partial
from itertools import product

import pytest
import torch
from support import GPU_LEARNS, GPU_RUNS, TINY_LEARN, results, train, until_finished
from test_dream import model
from test_models import ACTIONS, needs_cuda

import wm
from wm.compute.graphs import Graphed
from wm.compute.replaying import replayed
from wm.pool.spawn import SpawnPool
from wm.progress import Warnings
from wm.run.stage import StageFolder

pytestmark = needs_cuda

LOOP = {"device": "cuda", "loop.max_rounds": 2, "loop.round_steps": 300, "loop.generations": 5}
LOOP |= {"loop.updates_per_step": 0.04, "vae.channels": [32, 64]}
RUNS = {name: own | {"controller.number_of_samples": 40} for name, own in GPU_RUNS.items()}
RUNS["forecasts"] = RUNS["pixels"] | {"rnn.forecasts": [2, 5], "rnn.forecast_batches": 10}


@pytest.mark.parametrize("kind", RUNS)
def test_workers_and_a_debug_run_that_is_often_stopped_give_one_controller(
    kind, tmp_path, monkeypatch, caplog, capfd
):
    save, saved, settings = StageFolder.save, set(), RUNS[kind] | LOOP
    expected = train(tmp_path / "whole", settings | {"workers": 1}, debug=False, stage="loop")

    def save_and_stop(stage, progress, arrays, facts):
        save(stage, progress, arrays, facts)
        if progress == 4 and stage.path not in saved:
            saved.add(stage.path)
            raise KeyboardInterrupt

    monkeypatch.setattr(StageFolder, "save", save_and_stop)
    stopped, often = tmp_path / "stopped", settings | {"logging.checkpoint_seconds": 0}
    until_finished(stopped, lambda: train(stopped, often, stage="loop"))
    assert len(saved) >= 6
    assert results(stopped)["controller_sha256"] == expected["controller_sha256"]
    assert "slow" not in caplog.text + capfd.readouterr().err


@pytest.mark.parametrize("kind", GPU_LEARNS)
def test_wm_learn_gives_one_controller_with_workers_and_after_a_stop(kind, tmp_path, caplog):
    """The round after the stop begins with plain calls, where the other run replays graphs."""
    env, own = GPU_LEARNS[kind]
    settings = TINY_LEARN | own | {"device": "cuda", "workers": 2, "loop.max_rounds": 3}
    learn = partial(wm.learn, env, 2000, overrides=settings)

    def stop(figures):
        if figures["round"] == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learn(output=tmp_path / "stopped", debug=True, callback=stop)
    first, second = learn(output=tmp_path / "whole"), learn(output=tmp_path / "stopped", debug=True)
    assert first["controller_sha256"] == second["controller_sha256"]
    assert "slow" not in caplog.text


def warnings_beside_a_function_that_waits():
    logging.getLogger("wm").addHandler(warnings := Warnings())
    x = torch.ones(3, device="cuda")
    functions = [torch.exp, lambda x: x * x.sum().item(), torch.sin]
    for n, function in product(range(5), functions):
        assert torch.equal(replayed(function, x.device)(n * x), function(n * x))
    return warnings.messages


def test_a_function_that_cannot_be_captured_spoils_no_other():
    """In a worker, as torch may free no cached memory after a failed capture."""
    with SpawnPool(1, 100) as pool:
        (warning,) = pool.result(pool.submit(warnings_beside_a_function_that_waits))
    assert "cannot be captured" in warning


def test_the_lstm_stays_in_float32_under_autocast():
    rnn, kinds = model(ACTIONS[0]).cuda(), {}
    rnn.input.register_forward_hook(lambda _, given, out: kinds.update(input=out.dtype))
    rnn.lstm.register_forward_hook(lambda _, given, out: kinds.update(lstm=out[0].dtype))
    with torch.autocast("cuda", torch.bfloat16):
        rnn(torch.randn(2, 3, 5).cuda(), torch.zeros(2, 3, 2).cuda(), rnn.blank(2))
    assert kinds == {"input": torch.bfloat16, "lstm": torch.float32}


def test_only_the_gpus_worker_touches_it(tmp_path, monkeypatch):
    close, touched = SpawnPool.close, []

    def ask_and_close(pool):
        touched.append(pool.result(pool.submit(torch.cuda.is_initialized)))
        close(pool)

    monkeypatch.setattr(SpawnPool, "close", ask_and_close)
    train(tmp_path, {"device": "cuda:0", "workers": 1}, debug=False)
    assert touched == [False, True]


def test_training_can_be_captured_while_a_dreams_graph_lives(caplog):
    x = torch.ones(3, device="cuda")
    dreaming, training = (Graphed(torch.exp, x.device) for _ in range(2))
    for graphed, inferring in ((dreaming, True), (training, False)):
        with torch.inference_mode(inferring):
            assert all(torch.equal(graphed(n * x), (n * x).exp()) for n in range(5))
    assert not caplog.text


def test_the_graphs_of_earlier_rounds_give_their_memory_back():
    x, reserved = torch.ones(2**22, device="cuda"), []
    for _ in range(12):
        graphed = Graphed(lambda x: x.exp() + x.sin(), x.device)
        for _ in range(4):
            graphed(x)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= max(reserved[:3])
