import json

import pytest
from support import command, config_file, results, start, wait_for

from wm.errors import BadInput
from wm.run.folder import Run
from wm.tools.space import Range, read_space


def summary(folder):
    return json.loads((folder / "sweep.json").read_text())


def test_a_killed_grid_resumes_shares_its_world_model_and_tests_only_the_winner(tmp_path):
    folder = tmp_path / "50% of it?"
    arguments = ["sweep", "-c", config_file(tmp_path), "-o", folder, "--debug"]
    arguments += [
        "--vary",
        "controller.temperature=[0.5, 1.5]",
        "--vary",
        "controller.hidden_size=null,3",
    ]
    process = start(*arguments, cwd=tmp_path)
    wait_for((folder / "trial-001/controller").exists)
    process.kill()
    process.communicate()
    out, _ = command(*arguments, cwd=tmp_path)

    ranking, trials = summary(folder)["ranking"], sorted(folder.glob("trial-*"))
    assert (folder / "study.db").stat().st_size
    assert sorted(json.dumps(list(row["values"].values())) for row in ranking) == [
        "[0.5, 3]",
        "[0.5, null]",
        "[1.5, 3]",
        "[1.5, null]",
    ]
    assert len({Run(trial).stage("rnn").read().seconds for trial in trials}) == 1
    assert [t.name for t in trials if (t / "evaluation").exists()] == [ranking[0]["run"]]
    best = results(folder / ranking[0]["run"])["validation"]["mean"]
    assert best == max(row["validation"] for row in ranking)
    spent = sum(Run(trial).summary("selection")["real_steps"] for trial in trials)
    assert summary(folder)["real_steps"] == 400 + spent
    assert "controller.temperature" in out.splitlines()[0]

    _, err = command(*arguments, "--set", "seed=2", cwd=tmp_path, status=2)
    assert "holds a sweep with another seed" in err


def test_a_search_goes_past_a_failed_trial_and_can_be_extended(tmp_path):
    arguments = ["sweep", "-c", config_file(tmp_path), "-o", "s", "--debug"]
    arguments += [
        "--vary",
        "controller.sigma=log:1e-2..1",
        "--vary",
        "vae.learning_rate=[1e-3, 1e30]",
    ]
    command(*arguments, "--trials", 4, cwd=tmp_path)
    first = summary(tmp_path / "s")
    command(*arguments, "--trials", 6, cwd=tmp_path)
    second = summary(tmp_path / "s")
    assert 0 < second["failed"] == 6 - len(second["ranking"])
    assert all(row in second["ranking"] for row in first["ranking"])
    sigmas = {row["values"]["controller.sigma"] for row in second["ranking"]}
    assert len(sigmas) == len(second["ranking"])
    assert all(0.01 <= sigma <= 1 for sigma in sigmas)


def test_compare_shows_only_what_differs(pixel_run, match_run, tmp_path):
    header, _, row = command("compare", pixel_run, match_run, cwd=tmp_path)[0].splitlines()
    assert "env.id" in header
    assert "controller.sigma" not in header
    assert f"{results(match_run)['real']['mean']:.4g} ±" in row


def test_values_and_ranges():
    space = read_space(
        ["vae.channels=[[8], [8, 16]]", "rnn.batches=1e1..2e1", "controller.sigma=1..2"]
    )
    assert list(space.values()) == [
        [[8], [8, 16]],
        Range(10, 20, log=False, whole=True),
        Range(1, 2, log=False, whole=False),
    ]
    for text in ("seed=2..1", "seed=log:0..1", "seed=[]", "seed", "sed=[1]"):
        with pytest.raises(BadInput, match="--vary"):
            read_space([text])


def test_a_trial_that_is_refused_does_not_block_the_others(tmp_path):
    arguments = ["sweep", "-c", config_file(tmp_path), "-o", "s", "--debug"]
    command(*arguments, "--vary", "collect.steps=[5, 200]", cwd=tmp_path)
    assert (summary(tmp_path / "s")["failed"], summary(tmp_path / "s")["winner"]) == (
        1,
        "trial-001",
    )
