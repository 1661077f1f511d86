"""The paths of a GPU, on the device of `pretend_gpu.py`. No CUDA code runs here."""

import json

import pytest
import torch
from support import GPU_RUNS, command
from test_dream import model
from test_models import ACTIONS


def test_whole_runs_and_their_graphs_on_a_pretend_device(tmp_path):
    """One test, so that no second process repeats the work."""
    seen = json.loads(command(cwd=tmp_path, script="tests/on_pretend_gpu.py")[0])
    assert len(seen["refusals"]) == 3
    assert seen["failed captures"] == []
    for name in GPU_RUNS:
        run = seen[name]
        assert run["pretend"] == pytest.approx(run["cpu"], rel=2e-3, abs=1e-3), name
        assert run["counts"]["replays"] >= 6, name
        assert run["counts"]["by CPU workers"] == 0, name
    short, long = seen["short"], seen["long"]
    assert max(short.pop("error"), long.pop("error")) < 1e-4
    assert short == long and (long["replays"], long["waits"]) == (1, 1)
    assert (seen["uncapturable"], seen["warnings"]) == ([1, 2, 3, 4, 5], 1)


def test_the_lstm_stays_in_float32_under_autocast():
    rnn, kinds = model(ACTIONS[0]), {}
    rnn.input.register_forward_hook(lambda _, given, out: kinds.update(input=out.dtype))
    rnn.lstm.register_forward_hook(lambda _, given, out: kinds.update(lstm=out[0].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        rnn(torch.randn(2, 3, 5), torch.zeros(2, 3, rnn.shape.action.size), rnn.blank(2))
    assert kinds == {"input": torch.bfloat16, "lstm": torch.float32}
