"""What only a real GPU can show. Without one, Triton's kernels run in its interpreter."""

import numpy as np
import pytest
import torch
from support import results, train
from test_dream import dreamer, naive, rules_of
from test_models import ACTIONS, needs_cuda

from wm import fast
from wm.compute.graphs import Graphed
from wm.pool.spawn import SpawnPool
from wm.run.stage import StageFolder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LOOP = {"device": "cuda", "loop.max_rounds": 2, "loop.updates_per_step": 0.04}
LOOP |= {"loop.generations": 5, "controller.number_of_samples": 40, "vae.channels": [32, 64]}
AS_LEARN = {"env.id": "toy_envs:Slider-v0", "vae.form": "auto", "rnn.form": "feed_forward"}
AS_LEARN |= {"rnn.discount": 0.9, "rnn.value_batches": 30, "controller.optimiser": "low_rank"}
AS_LEARN |= {"controller.hidden_size": 4, "controller.number_of_samples": 1}
RUNS = {
    "pixels": {},
    "as wm learn": AS_LEARN,
    "flags": AS_LEARN | {"env.id": "toy_envs:Match-v0"},
    "memory and doubt": AS_LEARN | {"rnn.form": "lstm", "rnn.pessimism": 0.5},
    "pointer": {"env.id": "toy_envs:Target-v0", "rnn.pointer_grid": [4, 4]},
    "forecasts": {"rnn.forecasts": [2, 5], "rnn.forecast_batches": 10},
    "foresight": {"env.id": "toy_envs:Match-v0", "controller.foresight": [1, 3]},
}


@pytest.fixture
def by_triton(monkeypatch):
    pytest.importorskip("triton")
    from wm.fast.on_gpu import OnGpu

    monkeypatch.setattr("wm.assembly.kernels", lambda *_: OnGpu)


@pytest.mark.parametrize(
    ("action", "shared", "grid"),
    [(ACTIONS[0], False, (3, 2)), (ACTIONS[1], True, (1, 1)), (ACTIONS[0], False, (29, 19))],
)
def test_tritons_kernels_equal_a_naive_loop(action, shared, grid, by_triton):
    rules = rules_of(4, 1.3)
    plain, fused = (dreamer(action, rules, shared=shared, device=on)[0] for on in ("cpu", DEVICE))
    parameters = np.random.default_rng(0).standard_normal((grid[0], plain.controller.size), "f")
    expected = [[naive(plain, parameters[row], s) for s in range(grid[1])] for row in (0, -1)]
    found = fused(parameters, range(grid[1]))[[0, -1]]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:overflow")
def test_tritons_saturated_gates_stay_finite(by_triton):
    dream, parameters = dreamer(ACTIONS[0], rules_of(2, 1.0), device=DEVICE)
    dream.dynamics_for((4, 2)).matrices.gates *= 1e4
    assert np.isfinite(dream(parameters, [1, 2])).all()


def test_where_triton_cannot_run_dreams_run_eagerly(monkeypatch, caplog):
    def fail(_):
        raise RuntimeError("Failed to find C compiler")

    pytest.importorskip("triton")
    monkeypatch.setattr("wm.fast.on_gpu.launch_once", fail)
    assert fast.kernels(torch.device("cuda", 99), 10**9) is fast.Eager
    assert "Triton failed: Failed to find C compiler" in caplog.text


@needs_cuda
@pytest.mark.parametrize("kind", RUNS)
def test_workers_and_a_debug_run_that_is_often_stopped_give_one_controller(
    kind, tmp_path, monkeypatch, caplog, capfd
):
    save, saved, settings = StageFolder.save, set(), LOOP | RUNS[kind]
    expected = train(tmp_path / "whole", settings | {"workers": 1}, debug=False, stage="loop")

    def save_and_stop(stage, progress, arrays, facts):
        save(stage, progress, arrays, facts)
        if progress == 4 and stage.path not in saved:
            saved.add(stage.path)
            raise KeyboardInterrupt

    monkeypatch.setattr(StageFolder, "save", save_and_stop)
    while not (tmp_path / "stopped/results.json").exists():
        try:
            train(tmp_path / "stopped", settings | {"logging.checkpoint_seconds": 0}, stage="loop")
        except KeyboardInterrupt:
            continue
    assert len(saved) >= 6
    assert results(tmp_path / "stopped")["controller_sha256"] == expected["controller_sha256"]
    assert "slow" not in caplog.text + capfd.readouterr().err


@needs_cuda
def test_only_the_gpus_worker_touches_it(tmp_path, monkeypatch):
    close, touched = SpawnPool.close, []

    def ask_and_close(pool):
        touched.append(pool.result(pool.submit(torch.cuda.is_initialized)))
        close(pool)

    monkeypatch.setattr(SpawnPool, "close", ask_and_close)
    train(tmp_path, {"device": "cuda:0", "workers": 1}, debug=False)
    assert touched == [False, True]


@needs_cuda
def test_training_can_be_captured_while_a_dreams_graph_lives(caplog):
    x = torch.ones(3, device="cuda")
    dreaming, training = (Graphed(torch.exp, x.device) for _ in range(2))
    for graphed, inferring in ((dreaming, True), (training, False)):
        with torch.inference_mode(inferring):
            assert all(torch.equal(graphed(n * x), (n * x).exp()) for n in range(5))
    assert not caplog.text


@needs_cuda
def test_the_graphs_of_earlier_rounds_give_their_memory_back():
    x, reserved = torch.ones(2**22, device="cuda"), []
    for _ in range(12):
        graphed = Graphed(lambda x: x.exp() + x.sin(), x.device)
        for _ in range(4):
            graphed(x)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= max(reserved[:3])
