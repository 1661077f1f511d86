import json
import shutil

import numpy as np
import pytest
import torch
from support import train
from test_dream import has_stages

from wm import fast
from wm.compute.products import product
from wm.fast.compiler import compiled
from wm.fast.layers import Layers
from wm.fast.product import multiplier

ANSWER = "int answer(void) { return %d; }"

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
needs_stages = pytest.mark.skipif(not has_stages(), reason="needs a C compiler and x86's FMA")


@pytest.fixture
def use_compiler(monkeypatch):
    def use(command):
        monkeypatch.setenv("CC", command)
        compiled.cache_clear()

    yield use
    compiled.cache_clear()


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true", "'"])
def test_without_a_working_compiler_dreams_run_eagerly(compiler, use_compiler, caplog):
    use_compiler(compiler)
    assert fast.kernels(torch.device("cpu"), 10**9) is fast.Eager
    assert ("compiler failed" in caplog.text) == (compiler != "no-such-compiler")


@pytest.fixture
def built(tmp_path, use_compiler, monkeypatch):
    """Gives the answer of the one kernel in `own.c`, and whether it had to be compiled."""
    (script := tmp_path / "cc.sh").write_text(
        f'cc -include {tmp_path}/processor.h "$@"\n'
        f'case "$*" in *-shared*) cd {tmp_path}; touch compiled; cp saved.c own.c || true;; esac'
    )
    (tmp_path / "processor.h").write_text("#define OLD")
    (tmp_path / "own.c").write_text(ANSWER % 1)
    monkeypatch.setattr("wm.fast.compiler._SOURCES", [tmp_path / "own.c"])
    monkeypatch.setattr("wm.fast.compiler._KEPT", tmp_path / "kept")

    def build(flags=""):
        (tmp_path / "compiled").unlink(missing_ok=True)
        use_compiler(f"sh {script} {flags}")
        return compiled().answer(), (tmp_path / "compiled").exists()

    return build


@needs_compiler
def test_a_build_is_kept_for_the_same_sources_flags_and_processor(built, tmp_path):
    assert [built(), built(), built("-g")] == [(1, True), (1, False), (1, True)]
    (tmp_path / "processor.h").write_text("#define NEW")
    assert built() == (1, True)
    (tmp_path / "own.c").write_text(ANSWER % 2)
    assert [built(), built()] == [(2, True), (2, False)]


@needs_compiler
def test_a_kept_build_that_is_cut_short_is_made_again(built, tmp_path):
    built()
    (kept,) = (tmp_path / "kept").iterdir()
    kept.write_bytes(kept.read_bytes()[:4096])
    assert [built(), built()] == [(1, True), (1, False)]


@needs_compiler
def test_no_build_is_kept_of_a_changing_source_or_without_a_folder(built, tmp_path):
    (tmp_path / "saved.c").write_text(ANSWER % 2)
    assert built() == (1, True) and not (tmp_path / "kept").exists()
    (tmp_path / "kept").touch()
    assert [built(), built()] == [(2, True), (2, True)]


@needs_compiler
def test_off_x86_dreams_run_eagerly(use_compiler):
    use_compiler("cc -U__FMA__")
    assert compiled() and fast.kernels(torch.device("cpu"), 10**9) is fast.Eager


@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
@torch.no_grad()
def test_fast_layers_give_what_torchs_give(compiler, use_compiler):
    use_compiler(compiler)
    first, last = torch.nn.Linear(5, 19), torch.nn.Linear(19, 4)
    layers = Layers([first, last], (2, 37))
    for x in 3 * torch.randn(2, 2, 37, 5):
        expected = last(torch.nn.functional.silu(first(x)))
        torch.testing.assert_close(layers(x[..., :2], x[..., 2:]), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("columns", [3, 700])
@pytest.mark.parametrize("onednn", [False, True])
def test_both_libraries_give_the_matrix_product(onednn, columns, monkeypatch):
    monkeypatch.setattr("wm.compute.products._PREFER_ONEDNN", onednn)
    left, buffer = torch.randn(96, 41), torch.randn(60, columns)
    out = product(left, buffer[7:48], torch.empty(96, columns))
    torch.testing.assert_close(out, left @ buffer[7:48], rtol=1e-4, atol=1e-4)


@needs_stages
@pytest.mark.parametrize("seed", range(20))
def test_the_compiled_product_is_right_at_any_size_and_stays_inside_its_output(seed, monkeypatch):
    monkeypatch.delattr("wm.fast.product.product")
    rows, depth, columns = np.random.default_rng(seed).integers(1, [40, 40, 200])
    left = torch.randn(rows, depth) if seed % 2 else torch.randn(depth, rows).T
    right = torch.randn(depth, columns) if seed % 4 < 2 else torch.randn(columns, depth).T
    around, bias = torch.full((rows + 24, columns), 7.0), torch.randn(rows)
    multiply = multiplier(left, right, around[12:-12], bias)
    for changed in (left, right, bias):
        changed += 1
    multiply()
    torch.testing.assert_close(around[12:-12], left @ right + bias[:, None], rtol=1e-4, atol=1e-4)
    assert (around[:12] == 7).all() and (around[-12:] == 7).all()


@needs_compiler
def test_the_kernels_are_recorded_and_a_resume_with_others_says_so(tmp_path, use_compiler, caplog):
    def recorded(compiler, generations):
        use_compiler(compiler)
        train(tmp_path, {"controller.max_generations": generations})
        return json.loads((tmp_path / "provenance.json").read_text())[-1]["rounding"]

    first = recorded("cc", 1)
    assert first["compiler"].startswith("cc: ") and first["kernels"].startswith("C ")
    assert recorded("cc", 2) == first
    assert recorded("none", 2) is None
    assert "round differently" not in caplog.text
    assert recorded("none", 3)["kernels"] == "torch"
    assert f"kernels was {first['kernels']} and is torch" in caplog.text


@needs_compiler
@pytest.mark.parametrize(
    ("env", "form", "warns"),
    [
        ("CartPole-v1", "lstm", False),
        ("CartPole-v1", "feed_forward", True),
        ("wm/Dodge-v0", "lstm", True),
    ],
)
def test_other_kernels_are_named_where_they_trained_the_model(
    env, form, warns, tmp_path, use_compiler, caplog
):
    use_compiler("cc")
    for stage in ("collect", "vae", "rnn"):
        train(tmp_path, {"env.id": env, "rnn.form": form}, stage=stage)
    use_compiler("none")
    train(tmp_path, {"env.id": env, "rnn.form": form})
    assert ("round differently" in caplog.text) == warns
