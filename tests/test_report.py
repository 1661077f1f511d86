import re
from dataclasses import replace

import pytest
from support import LEARNS_MATCH, command, results, train

import wm
from wm.real.intervals import describe
from wm.run.folder import Run
from wm.tools.report.diagnosis import diagnose
from wm.tools.report.evidence import Evidence

SEES_DODGE = {
    "collect.steps": 4000,
    "collect.validation_share": 0.1,
    "env.resize": [16, 16],
    "vae.batches": 700,
    "vae.patch": 2,
    "vae.hidden_size": 64,
    "vae.learning_rate": 0.01,
    "vae.kl_weight": 0.2,
}


def diagnosis(folder, settings, **options):
    outcome = train(folder, settings | {"logging.report": True}, **options)
    page = (folder / "report.html").read_text()
    for problem in outcome["diagnosis"]:
        assert re.search(r"\b(env|collect|vae|rnn|controller)\.\w+", problem["advice"])
        assert problem["advice"] in page
    return [(problem["stage"], problem["name"]) for problem in outcome["diagnosis"]]


def test_healthy_runs_raise_nothing(match_run, tmp_path):
    assert wm.diagnose(match_run) == []
    assert "beats random play" in (match_run / "report.html").read_text()
    assert diagnosis(tmp_path, SEES_DODGE, stage="vae") == []


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        ({"vae.kl_weight": 1e5, "vae.batches": 150}, ("vae", "collapsed_latents")),
        ({"vae.latent_size": 1, "vae.rare_colour_power": 0}, ("vae", "moving_objects_lost")),
    ],
)
def test_a_broken_vae_is_blamed(tmp_path, broken, expected):
    assert diagnosis(tmp_path, SEES_DODGE | broken, stage="vae") == [expected]


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        ({"env.id": "Pendulum-v1", "rnn.learning_rate": 1e-9, "rnn.batches": 5}, "static_dynamics"),
        ({"env.kwargs.deaf": True}, "actions_ignored"),
        ({"rnn.reward_weight": 0}, "constant_reward"),
        ({"env.kwargs.hazard": 0.1}, "constant_termination"),
    ],
)
def test_a_broken_rnn_is_blamed(tmp_path, broken, expected):
    found = diagnosis(tmp_path, LEARNS_MATCH | broken, stage="rnn")
    assert ("rnn", expected) in found
    assert expected == "static_dynamics" or ("rnn", "static_dynamics") not in found


def test_a_task_without_a_signal_is_named(tmp_path):
    found = diagnosis(
        tmp_path, LEARNS_MATCH | {"env.kwargs.scale": 0, "rnn.batches": 5}, stage="rnn"
    )
    assert ("collect", "no_signal") in found


def test_a_controller_that_exploits_the_dream_is_blamed(tmp_path):
    """Ten hits in a row turn the reward into a penalty, which random play never sees."""
    found = diagnosis(tmp_path, LEARNS_MATCH | {"env.kwargs.cliff": 10})
    assert found == [("controller", "dream_exploited")]
    assert (
        "diagnosis: controller: The controller exploits"
        in command("report", tmp_path, cwd=tmp_path)[0]
    )


def test_the_advice_for_exploiting_forecasts_names_no_key_that_cannot_reach_them(tmp_path):
    forecasts = {"rnn.forecasts": [2], "rnn.forecast_batches": 4}
    found = diagnosis(tmp_path, LEARNS_MATCH | forecasts | {"env.kwargs.cliff": 10})
    assert found == [("controller", "dream_exploited")]
    assert "controller." not in results(tmp_path)["diagnosis"][0]["advice"]


def test_dream_and_real_returns_are_compared_over_the_same_steps(tmp_path):
    long = {"env.time_limit": 1500, "evaluation.episodes": 2, "controller.validation_episodes": 0}
    assert diagnosis(tmp_path, LEARNS_MATCH | long) == []
    stored = results(tmp_path)
    assert stored["dream"]["steps"] == 1000
    assert stored["same_horizon"]["real"]["mean"] == pytest.approx(
        stored["real"]["mean"] / 1.5, rel=0.02
    )
    assert "real, first 1,000 steps" in (tmp_path / "report.html").read_text()


def test_the_page_is_whole_self_contained_and_keeps_text_as_text(run):
    run = run.rename(run.with_name("<img src=x onerror=alert(1)>"))
    train(run, {"logging.project": "<script>alert(1)</script>", "logging.report": True})
    page = (run / "report.html").read_text()
    assert re.findall(r"<h2>(.*?)</h2>", page)[:7] == [
        "Diagnosis",
        "Learning curves",
        "Reconstructions",
        "Real beside dream",
        "Candidates",
        "Predicted against real reward",
        "Time per stage",
    ]
    assert "<script" not in page
    assert "<img src=x" not in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_a_vector_environment_gets_plots_in_place_of_frames(match_run):
    wm.diagnose(match_run)
    page = (match_run / "report.html").read_text()
    assert "observation[2]" in page
    assert "image/png" not in page


def test_a_run_that_failed_at_once_still_has_a_report(tmp_path):
    with pytest.raises(wm.RunFailed):
        train(tmp_path, {"env.id": "toy_envs:Faulty-v0", "env.kwargs.fault": "nan"})
    assert wm.diagnose(tmp_path) == []
    assert "Stages still to run: collect, vae" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("after", "stage"), [(0, None), (0, "loop"), (18, None)])
def test_an_environment_that_truncates_itself_is_dreamt_for_as_long(tmp_path, after, stage):
    own = {"env.id": "toy_envs:SelfTruncating-v0", "env.time_limit": None, "loop.max_rounds": 1}
    found = diagnosis(tmp_path, LEARNS_MATCH | own | {"env.kwargs.after": after}, stage=stage)
    assert ("controller", "dream_exploited") not in found
    assert (results(tmp_path)["dream"]["steps"], results(tmp_path)["real"]["mean"]) == (20, 20)
    if not after:
        assert Run(tmp_path).summary("selection")["steps"] == 20
        dream = wm.DreamEnv(tmp_path)
        dream.reset(seed=0)
        assert [dream.step(0)[3] for _ in range(20)] == [False] * 19 + [True]


@pytest.mark.parametrize(
    ("dream", "real", "random", "exploited"),
    [(0.72, 0.23, 0.08, True), (90, 30, 0, True), (1352, 920, 292, False), (117, 98, 27, False)],
)
def test_a_dream_that_promises_far_more_is_named(pixel_run, dream, real, random, exploited):
    def score(mean):
        return {"mean": mean, "ci95": [0.98 * mean, 1.02 * mean], "steps": 100}

    scores = {"dream": score(dream), "same_horizon": {"real": score(real), "random": score(random)}}
    names = [problem.name for problem in diagnose(Evidence(Run(pixel_run)), scores)]
    assert ("dream_exploited" in names) == exploited


def test_a_loop_whose_best_came_early_or_that_gains_nothing_has_stalled(tmp_path):
    own = {"env.id": "toy_envs:Match-v0", "loop.max_rounds": 6, "loop.round_steps": 200}
    train(tmp_path, own | {"loop.generations": 1, "loop.updates_per_step": 0.01}, stage="loop")
    stage = Run(tmp_path).stage("loop")
    rounds = stage.read().summary["rounds"]
    cases = [(1, 0, 3, True), (6, 0, 3, False), (6, 0, 0, True), (6, 99, 3, True)]
    for chosen, early, mean, stalled in cases:
        for row in rounds:
            row["returns"] = [row["round"] + early * (row["round"] == 1)] * 2
        summary = stage.read().summary | {"chosen": chosen, "rounds": rounds}
        stage.write(replace(stage.read(), summary=summary))
        scores = {"real": describe([mean - 1, mean + 1] * 10), "random": describe([-1, 1] * 10)}
        names = [problem.name for problem in diagnose(Evidence(Run(tmp_path)), scores)]
        assert ("learning_stalled" in names) == stalled


def test_the_terminal_shows_no_gain_where_the_diagnosis_finds_none(tmp_path, caplog):
    """The observations are pure noise, so shrinking the last latent to nothing is best."""
    caplog.set_level("INFO", "wm")
    found = diagnosis(tmp_path, LEARNS_MATCH | {"env.id": "toy_envs:Noise-v0"}, stage="rnn")
    assert ("rnn", "static_dynamics") in found
    own, baseline = re.search(r"latent (\S+) \(repeating: (\S+)\)", caplog.text).groups()
    assert float(own) >= float(baseline)


@pytest.mark.parametrize(("limit", "steps"), [(None, 20), (15, 15)])
def test_a_few_early_truncations_do_not_shorten_the_dream(tmp_path, limit, steps):
    own = {"env.id": "toy_envs:SelfTruncating-v0", "env.time_limit": limit, "env.kwargs.early": 0.3}
    outcome = train(tmp_path, own | {"evaluation.episodes": 10})
    assert outcome["dream"]["steps"] == Run(tmp_path).summary("selection")["steps"] == steps
