"""The paths of a GPU, on the device of `pretend_gpu.py`. No CUDA code runs here."""

import json

import pytest
from support import GPU_LEARNS, GPU_RUNS, command


def test_whole_runs_and_their_graphs_on_a_pretend_device(tmp_path):
    """One test, so that no second process repeats the work."""
    float32 = {"ATEN_CPU_CAPABILITY": "avx2"}  # As on that device, which has no bfloat16.
    seen = json.loads(command(cwd=tmp_path, script="tests/on_pretend_gpu.py", env=float32)[0])
    assert len(seen["refusals"]) == 3
    assert seen["failed captures"] == []
    for name in GPU_RUNS | GPU_LEARNS:
        run = seen[name]
        assert run["pretend"] == pytest.approx(run["cpu"], rel=2e-3, abs=1e-3), name
        assert run["counts"]["operations"] > 100, name
        assert run["counts"]["replays"] >= 6, name
        assert run["counts"]["by CPU workers"] == 0, name
    for name in ("vectors", "pictures"):
        usual, double = (seen[f"rounds of {name}, {factor}"] for factor in (1, 2))
        assert {each["stalls"] for each in usual + double} == {1}, name
        assert [each.get("validated", 0) for each in usual[-2:] + double[-2:]] == [0, 1, 1, 1]
        assert usual[-1]["waits"] == double[-1]["waits"], name
        assert not any("captures" in each for each in usual[2:-1] + double[2:]), name
        added = {key: double[-1][key] - usual[-1][key] for key in ("operations", "replays")}
        assert 0 < added["operations"] < 30 * added["replays"], name
    sent = [each["sent for the replay"] for each in seen["rounds of vectors, 1"]]
    assert 0 < sent[-1] <= sent[0]
    plain, replayed = seen["replayed"]
    assert (replayed["found"], replayed["captures"]) == (pytest.approx(plain["found"]), 2)
    short, long = seen["short"], seen["long"]
    assert max(short.pop("error"), long.pop("error")) < 1e-4
    assert short == long and (long["replays"], long["waits"]) == (1, 1)
    assert (seen["uncapturable"], seen["warnings"]) == ([1, 2, 3, 4, 5], 1)
