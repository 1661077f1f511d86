"""What only a real GPU can show."""

import pytest
import torch
from support import GPU_RUNS, results, train, until_finished
from test_models import needs_cuda

from wm.compute.graphs import Graphed
from wm.pool.spawn import SpawnPool
from wm.run.stage import StageFolder

pytestmark = needs_cuda

LOOP = {"device": "cuda", "loop.max_rounds": 2, "loop.round_steps": 300, "loop.generations": 5}
LOOP |= {"loop.updates_per_step": 0.04, "vae.channels": [32, 64]}
# The value's graph must meet the returns of a second sweep.
VALUED = {"rnn.value_batches": 30, "controller.number_of_samples": 1}
RUNS = {
    name: own | (VALUED if "rnn.discount" in own else {"controller.number_of_samples": 40})
    for name, own in GPU_RUNS.items()
}
RUNS["memory and doubt"] = RUNS["as wm learn"] | {"rnn.form": "lstm", "rnn.pessimism": 0.5}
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
