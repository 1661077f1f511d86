import json
import resource
import shutil
import signal
import sqlite3
import statistics
from contextlib import chdir, closing

import pytest
from support import TINY_LEARN, command, config_file, contents, results, start, wait_for

from wm.cli.commands import group
from wm.errors import BadInput, CannotWrite
from wm.run.folder import Run
from wm.tools import study
from wm.tools.compare import groups_of
from wm.tools.space import Range, read_space


def here(*arguments, cwd):
    """A command in this process, which saves the imports."""
    with chdir(cwd):
        group.main(list(map(str, arguments)), standalone_mode=False)


def summary(folder):
    return json.loads((folder / "sweep.json").read_text())


def test_a_killed_grid_resumes_shares_its_world_model_and_tests_only_the_winner(tmp_path):
    folder = tmp_path / "50% of {it}?"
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
    assert list(tmp_path.rglob("study.db")) == [folder / "study.db"]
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

    with pytest.raises(BadInput, match="holds a sweep with another seed"):
        here(*arguments, "--seed", 2, cwd=tmp_path)


def test_a_search_goes_past_a_failed_trial_and_can_be_extended(tmp_path):
    arguments = ["sweep", "-c", config_file(tmp_path), "-o", "s", "--debug"]
    arguments += [
        "--vary",
        "controller.sigma=log:1e-2..1",
        "--vary",
        "vae.learning_rate=[1e-3, 1e30]",
    ]
    here(*arguments, "--trials", 4, cwd=tmp_path)
    first = summary(tmp_path / "s")
    here(*arguments, "--trials", 6, cwd=tmp_path)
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
    here(*arguments, "--vary", "collect.steps=[5, 200]", cwd=tmp_path)
    assert (summary(tmp_path / "s")["failed"], summary(tmp_path / "s")["winner"]) == (
        1,
        "trial-001",
    )


def test_a_passing_failure_is_tried_again_and_deleted_trials_keep_their_scores(tmp_path, capsys):
    settings = {"env.id": "toy_envs:Faulty-v0", "collect.steps": 100}
    arguments = ["sweep", "-c", config_file(tmp_path, settings), "-o", "s", "--debug"]
    arguments += ["--vary", "controller.sigma=[0.1, 0.2]"]
    fault = ["--set", "env.kwargs.fault=refuse", "--set", f"env.kwargs.once={tmp_path / 'once'}"]
    here(*arguments, *fault, cwd=tmp_path)
    assert summary(tmp_path / "s")["failed"] == 1
    here(*arguments, *fault, cwd=tmp_path)
    whole = summary(tmp_path / "s")
    assert (whole["failed"], len(whole["ranking"])) == (0, 2)
    for trial in list(tmp_path.glob("s/trial-*")):
        shutil.rmtree(trial)
    here(*arguments, *fault, cwd=tmp_path)
    assert summary(tmp_path / "s")["ranking"] == whole["ranking"]
    assert f"{whole['ranking'][1]['run']} was deleted" in capsys.readouterr().out


def test_a_users_own_study_is_left_alone(tmp_path):
    (tmp_path / "sweep.json").write_text("mine")
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        database.execute("create table studies (study_name)")
    before = contents(tmp_path)
    with pytest.raises(BadInput, match="exists and is not a sweep"):
        here("sweep", "-c", "smoke", "-o", tmp_path, "--vary", "seed=[1, 2]", cwd=tmp_path)
    assert contents(tmp_path) == before


def test_a_full_disk_is_no_damaged_study(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        with (
            pytest.raises(CannotWrite, match=r"study\.db cannot be written"),
            study.opened(tmp_path),
        ):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    with study.opened(tmp_path) as opened:
        assert opened.trials == []


@pytest.mark.parametrize("kind", ["loop", "learn"])
def test_a_sweep_of_loops_ranks_by_the_mean_of_its_seeds(tmp_path, kind):
    own = {"loop.max_rounds": 1, "loop.generations": 1, "loop.round_steps": 40, "rnn.batches": 2}
    own |= {"collect.steps": 80, "controller.max_generations": 1, "evaluation.episodes": 2}
    what = ["-c", config_file(tmp_path, own | {"env.id": "odd_envs:Corridor"})]
    if kind == "learn":
        own = TINY_LEARN | own | {"rnn.value_batches": 2, "loop.updates_per_step": 0.05}
        what = ["odd_envs:Corridor", "--steps", 900, *(f"--set={k}={v}" for k, v in own.items())]
    varied = ["--vary", "loop.exploration=[0, 1]", "--seeds", "3,4"]
    here("sweep", kind, *what, *varied, "-o", "s", "--debug", cwd=tmp_path)
    found = summary(tmp_path / "s")
    winner = [results(tmp_path / "s" / found["winner"] / f"seed-{seed}") for seed in (3, 4)]
    assert found["ranking"][0]["validation"] == sum(r["validation"]["mean"] for r in winner) / 2
    assert winner[0]["rounds"] == 1 and len(list(tmp_path.glob("s/*/*/evaluation"))) == 2
    assert found["real_steps"] > sum(r["real_steps"] for r in winner)


def test_seeds_go_into_one_folder_and_are_compared_as_a_group(tmp_path):
    config = config_file(tmp_path, {"env.id": "odd_envs:Corridor", "collect.steps": 100})
    here("run", "-c", config, "--seeds", "0,1", "-o", "$a", "--debug", cwd=tmp_path)
    here("run", "-c", config, "--seed", 2, "-o", "plain", "--debug", cwd=tmp_path)
    here("run", "-c", config, "--set", "controller.sigma=1", "-o", "other", "--debug", cwd=tmp_path)
    arguments = ["$a", "plain", "other", "--json", "--plot", "returns.svg"]
    three, one = json.loads(command("compare", *arguments, cwd=tmp_path)[0])
    means = [results(tmp_path / run)["real"]["mean"] for run in ("$a/seed-0", "$a/seed-1", "plain")]
    assert three["seeds"] == [0, 1, 2] and three["real"]["mean"] == pytest.approx(sum(means) / 3)
    half = 4.303 * statistics.stdev(means) / 3**0.5
    assert three["real"]["ci95"][1] == pytest.approx(three["real"]["mean"] + half)
    assert one["settings"] == {"controller.sigma": 1}
    assert "real steps" in (tmp_path / "returns.svg").read_text()
    with pytest.raises(BadInput, match=r"name one inside it, such as .a.seed-0"):
        here("evaluate", "$a", cwd=tmp_path)
    with pytest.raises(BadInput, match="is a single run"):
        here("run", "-c", config, "--seeds", "0,1", "-o", "plain", cwd=tmp_path)


def test_seeds_that_borrow_stages_stay_one_group(tmp_path):
    config = ["-c", config_file(tmp_path, {"env.id": "odd_envs:Corridor", "collect.steps": 100})]
    config += ["--debug", "--seeds", "0,1", "--set", "vae.batches=1"]
    here("collect", *config, "-o", "each", cwd=tmp_path)
    here("train-vae", *config, "--from", "each/seed-0", "-o", "one", cwd=tmp_path)
    found = [(x["seeds"], x["settings"]) for x in groups_of([tmp_path / "one", tmp_path / "each"])]
    assert found == [([0, 1], {"collect.seed": 0}), ([0, 1], {"collect.seed": None})]


def test_a_sweep_refuses_to_vary_what_its_arguments_settle(tmp_path):
    arguments = ["odd_envs:Corridor", "--steps", 900, "--vary", "loop.max_steps=[900, 1800]"]
    with pytest.raises(BadInput, match="--steps settle it"):
        here("sweep", "learn", *arguments, cwd=tmp_path)
