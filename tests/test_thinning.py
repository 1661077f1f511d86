"""A run of `wm learn` keeps few of its snapshots, and makes the others again when it needs them."""

import shutil

import pytest
from test_learn import learn
from test_loop import same_outcome

from wm.run.folder import Run
from wm.run.history import best_so_far

RARELY_VALIDATED = {"loop.validation_share": 0.04}


def kept(run):
    return [int(path.parent.name[-4:]) for path in sorted(run.glob("loop/*/step-*"))]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = tmp_path_factory.mktemp("thinning") / "run"
    learn(run, 4000, overrides=RARELY_VALIDATED)
    return run


def test_only_the_first_the_validated_and_the_newest_snapshots_stay(whole):
    rounds = Run(whole).summary("loop")["rounds"]
    assert [row["round"] for row in rounds if row["returns"]] == [3, 7]
    assert kept(whole) == [0, 3, 6, 7]
    old = {path.name for path in whole.glob("loop/round-0002/**/*.*") if path.suffix != ".npz"}
    assert old == {"stage.json", "index.json"}


@pytest.mark.parametrize("pattern", ["round-0003/step-*", "round-0006/collect/episodes/*"])
def test_damage_is_mended_although_the_snapshots_before_it_are_gone(whole, tmp_path, pattern):
    run = shutil.copytree(whole, tmp_path / "run")
    min(run.glob(f"loop/{pattern}")).write_bytes(b"damaged")
    learn(run, 4000, overrides=RARELY_VALIDATED)
    same_outcome(run, whole)
    assert kept(run) == kept(whole)


def test_all_stay_where_episodes_are_deleted(tmp_path):
    learned = learn(tmp_path, 3000, overrides=RARELY_VALIDATED | {"loop.store_steps": 1700})
    assert kept(tmp_path) == list(range(learned["rounds"] + 1)) and learned["rounds"] > 3


def test_an_unfinished_run_with_a_damaged_record_gives_a_snapshot_that_it_has(whole, tmp_path):
    run = shutil.copytree(whole, tmp_path / "run")
    (run / "loop/round-0005/stage.json").write_text("{")
    assert best_so_far(Run(run))["round"] == 3
