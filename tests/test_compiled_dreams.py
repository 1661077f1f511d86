import subprocess
import sys

import numpy as np
import pytest
import torch
from test_dream import dreamer, naive, rules_of

from wm.compute.compiler import Compiled, cpp_compiler
from wm.compute.devices import has_bfloat16, rounding
from wm.config import ControllerConfig
from wm.models import ActionShape, RnnShape
from wm.paper.dream import worth_compiling

SHAPE = RnnShape(5, ActionShape(2), 12, 3)
LONG = ControllerConfig(max_generations=1000)
needs_compiler = pytest.mark.skipif(not cpp_compiler(), reason="needs a C++ compiler")


@needs_compiler
def test_compiled_dreams_equal_a_naive_loop(caplog):
    """Of 23 steps, 20 are compiled and the rest are not."""
    action = ActionShape(2, (3,))
    dream, parameters = dreamer(action, rules_of(23, 0.8), sample=True)
    dream.compiled = True
    expected = [[naive(dream, row, seed) for seed in (3, 4, 5)] for row in parameters]
    np.testing.assert_allclose(dream(parameters, [3, 4, 5]), expected, rtol=1e-3, atol=1e-3)
    assert "torch.compile failed" not in caplog.text


@needs_compiler
def test_only_long_evolutions_of_small_models_on_the_cpu_are_compiled():
    assert worth_compiling(SHAPE, LONG, "cpu")
    assert not worth_compiling(SHAPE, LONG, "cuda")
    assert not worth_compiling(RnnShape(5, ActionShape(2), 256, 3), LONG, "cpu")
    assert not worth_compiling(SHAPE, ControllerConfig(), "cpu")


def test_without_a_compiler_nothing_is_compiled_and_the_record_says_so(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not worth_compiling(SHAPE, LONG, "cpu")
    assert rounding()["compiler"] == "none"


def test_a_function_that_cannot_be_compiled_still_runs(caplog):
    def doubled(x):
        torch._dynamo.graph_break()
        return 2 * x

    function = Compiled(doubled)
    assert [function(torch.tensor(x)).item() for x in (1, 2)] == [2, 4]
    assert caplog.text.count("torch.compile failed") == 1


def test_a_short_dream_does_not_import_the_compiler():
    script = """
import sys
import numpy as np
from wm.config import ControllerConfig
from wm.models import ActionShape, RnnShape, weights_of
from wm.paper import assembly, starts
rnn = RnnShape(5, ActionShape(2), 64, 3).build()
mean, std, *memory = (np.ones((1, size), np.float32) for size in (5, 5, *rnn.shape.memory))
dream = assembly.dreamer(weights_of(rnn), starts.Starts(mean, std, memory), ControllerConfig())
dream(np.zeros((16, dream.controller.size)), range(16))
sys.exit("torch._dynamo" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs bfloat16")
def test_a_large_batch_in_bfloat16_stays_close_to_small_ones_in_float32():
    dream, parameters = dreamer(ActionShape(2), rules_of(8, 1.0))
    large = dream(parameters, range(600))
    small = np.concatenate([dream(parameters, range(n, n + 20)) for n in range(0, 600, 20)], 1)
    errors = np.abs(large - small) / small.std()
    assert 1e-5 < np.median(errors) < 0.01
    np.testing.assert_allclose(large.mean(1), small.mean(1), atol=0.01 * small.std())
