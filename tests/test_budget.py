"""`--steps` bounds every call of `step`. The environment itself counts them."""

import json
import logging
import signal

import numpy as np
import pytest
from support import BRIEF_LEARN, command, results, start
from test_loop import same_outcome
from test_sweep import here

import wm
from wm.run.folder import Run
from wm.run.results import table
from wm.run.verdict import verdict
from wm.seeds import Purpose

ENV = "toy_envs:Metered"


def settings(folder, overrides=None, **kwargs):
    kwargs["meter"] = str(folder / "meter")
    return BRIEF_LEARN | {f"env.kwargs.{k}": x for k, x in kwargs.items()} | (overrides or {})


def options(values):
    return [f"--set={key}={json.dumps(value)}" for key, value in values.items()]


def learn(folder, steps, overrides=None, callback=None, data=None, **kwargs):
    own = settings(folder, overrides, **kwargs)
    others = {"callback": callback, "data": data, "debug": True}
    return wm.learn(ENV, steps, output=folder / "run", overrides=own, **others)


def calls(folder, purpose=None):
    seeds = map(int, (folder / "meter").read_text().split())
    return sum(purpose in (None, seed >> 27) for seed in seeds)


def scores_of_the_test(folder):
    return json.loads((folder / "run/evaluation/episodes.json").read_text())


@pytest.mark.parametrize(
    ("steps", "overrides", "kwargs"),
    [
        pytest.param(1000, {"env.time_limit": 20}, {}, id="declared"),
        pytest.param(1000, {}, {"length": 20}, id="undeclared"),
        pytest.param(3000, {}, {}, id="endless"),
        pytest.param(10_000, {"agent.round_steps": 1000}, {}, id="endless, a whole test"),
        pytest.param(300, {}, {"length": 1}, id="one step"),
        pytest.param(1000, {}, {"hazard": 0.03}, id="of any length"),
        pytest.param(700, {"env.time_limit": 10**5}, {}, id="longer than the budget"),
        pytest.param(1013, {"env.action_repeat": 7}, {}, id="repeats"),
        pytest.param(1013, {"env.action_repeat": 3, "env.time_limit": 20}, {}, id="short repeats"),
        pytest.param(30, {}, {}, id="tiny"),
        pytest.param(1500, {"env.time_limit": 20, "loop.environments": 3}, {}, id="batched"),
        pytest.param(1500, {"env.time_limit": 20, "loop.lag": 2}, {}, id="lagging"),
    ],
)
def test_every_call_is_within_the_budget_and_counted(tmp_path, steps, overrides, kwargs):
    learned = learn(tmp_path, steps, overrides, **kwargs)
    assert 0.65 * steps < learned["real_steps"] == calls(tmp_path) <= steps
    assert learned["repeated_steps"] == 0
    scores = scores_of_the_test(tmp_path)
    assert scores["real"] and scores["random"]
    if "hazard" not in kwargs:  # Random play is scored over the same steps.
        assert len({each["steps"] for each in scores["real"] + scores["random"]}) == 1
        assert sum(each["steps"] for each in scores["real"]) == calls(tmp_path, Purpose.TEST)


def test_random_play_is_that_of_the_prefill_cut_as_the_test_is(tmp_path):
    learned = learn(tmp_path, 3000)
    episodes = [np.load(path) for path in sorted(tmp_path.glob("run/collect/episodes/*.npz"))]
    returns = [episode["reward"][: learned["cut_after"]].sum() for episode in episodes]
    assert learned["cut_after"] == 300
    assert learned["random"]["mean"] == pytest.approx(np.mean(returns))
    assert "1 of 1 test episodes, and 2 of random play, were cut after 300" in table(learned)


def test_a_short_test_that_cannot_tell_is_no_failure(tmp_path):
    """This controller has learned nothing."""
    own = {"env.time_limit": 20, "agent.round_steps": 40, "logging.report": True}
    learned = learn(tmp_path, 500, own | {"agent.validation_share": 0.001})
    assert learned["rounds"] > 6 and learned["real"]["episodes"] == 2
    tone, sentence = verdict(learned).tone, verdict(learned).sentence
    assert tone == "open" and "too short to tell" in sentence
    assert "learning_stalled" not in [each["name"] for each in learned["diagnosis"]]


def test_variants_and_clips_are_within_it(tmp_path):
    own = {"env.time_limit": 20, "loop.variants": [{"hazard": 0.1}], "loop.clip_every": 1}
    learned = learn(tmp_path, 1500, own)
    assert len(list(tmp_path.glob("run/loop/*/validation/clip.gif"))) == learned["rounds"] > 1
    assert learned["real_steps"] == calls(tmp_path) <= 1500


def test_data_beside_an_environment_cost_nothing(tmp_path):
    (tmp_path / "first").mkdir()
    learn(tmp_path / "first", 300, length=20)
    learned = learn(tmp_path, 1000, data=tmp_path / "first/run", length=20)
    assert learned["reused_steps"] == calls(tmp_path / "first", Purpose.COLLECT)
    assert learned["real_steps"] == calls(tmp_path) <= 1000


def test_data_in_place_of_random_play_leave_no_baseline_and_the_verdict_says_so(tmp_path):
    (tmp_path / "first").mkdir()
    learn(tmp_path / "first", 600, length=20)
    learned = learn(tmp_path, 200, data=tmp_path / "first/run", length=20)
    assert learned["real"]["episodes"] and not learned["random"]["episodes"]
    assert "no episode of random play" in verdict(learned).sentence


@pytest.mark.parametrize("length", [20, None])
def test_a_raised_budget_counts_the_earlier_test(tmp_path, length):
    before = 0
    for steps in (600, 600, 610, 2000):
        learned = learn(tmp_path, steps, length=length)
        assert before <= learned["real_steps"] == calls(tmp_path) <= steps
        assert learned["real"]["episodes"] and learned["repeated_steps"] == 0
        before = learned["real_steps"]
    assert before > 1500


def test_a_budget_below_what_is_spent_is_refused(tmp_path):
    spent = learn(tmp_path, 600, length=20)["real_steps"]
    with pytest.raises(wm.BadInput, match=f"already made {spent} real steps"):
        learn(tmp_path, 400, length=20)
    assert not (tmp_path / "run/set-aside").exists()
    assert learn(tmp_path, 600, length=20)["real_steps"] == calls(tmp_path) == spent


def test_an_interrupted_run_keeps_its_steps_under_a_lower_budget(tmp_path):
    def interrupt(row):
        if row["round"] == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learn(tmp_path, 4000, {"env.time_limit": 20}, interrupt)
    spent = calls(tmp_path)
    with pytest.raises(wm.BadInput, match=f"already made {spent:,} real steps, and has yet"):
        learn(tmp_path, spent + 1, {"env.time_limit": 20})
    learned = learn(tmp_path, spent + 600, {"env.time_limit": 20})
    assert spent < learned["real_steps"] == calls(tmp_path) <= spent + 600
    assert learned["real"]["episodes"]


def test_episodes_that_end_where_the_test_must_are_not_said_to_be_cut(tmp_path, caplog):
    """The test is one episode, whose spread is unknown."""
    learned = learn(tmp_path, 100, {"logging.tensorboard": True}, length=10)
    assert learned["cut_after"] == 10 and learned["random"]["episodes"]
    assert "were cut" not in table(learned)
    assert "NaN" not in caplog.text


def test_a_run_that_a_callback_stopped_goes_on_within_it(tmp_path):
    stopped = learn(tmp_path, 1500, callback=lambda row: row["round"] < 1, length=20)
    assert (stopped["stop_reason"], stopped["real_steps"]) == ("callback", calls(tmp_path))
    learned = learn(tmp_path, 1500, length=20)
    assert learned["stop_reason"] == "max_steps" and learned["rounds"] > stopped["rounds"]
    assert learned["real_steps"] == calls(tmp_path) <= 1500


def test_each_trial_of_a_sweep_and_each_seed_has_the_budget(tmp_path):
    what = [ENV, "--steps=300", "--debug", *options(settings(tmp_path, length=10)), "--seeds=0,1"]
    varied = ["--vary=agent.horizon=[2, 3]", "-o", "sweep"]
    here("sweep", "learn", *what, *varied, cwd=tmp_path)
    swept = json.loads((tmp_path / "sweep/sweep.json").read_text())
    assert swept["real_steps"] == calls(tmp_path) <= 2 * 2 * 300
    assert all(each["real_steps"] <= 300 for each in swept["results_by_seed"].values())
    (tmp_path / "meter").unlink()
    here("learn", *what, "-o", "seeds", cwd=tmp_path)
    each = [results(tmp_path / f"seeds/seed-{seed}")["real_steps"] for seed in (0, 1)]
    assert sum(each) == calls(tmp_path) and max(each) <= 300


def test_a_longer_test_says_beforehand_what_it_may_cost(tmp_path, caplog):
    caplog.set_level(logging.INFO, "wm")

    def told(_):
        assert "may take 600 real steps, 540 of them beyond the budget" in caplog.text

    learned = learn(tmp_path, 600, {"env.time_limit": 20, "evaluation.episodes": 30}, told)
    assert learned["real_steps"] == calls(tmp_path) <= 600 + 540
    assert calls(tmp_path, Purpose.TEST) == 600
    (tmp_path / "meter").unlink()
    again = wm.evaluate(tmp_path / "run", episodes=4, debug=True)
    assert "take up to 160 real steps" in caplog.text
    assert again["real_steps"] == calls(tmp_path) == 160


@pytest.mark.parametrize("victim", ["worker", "command"])
def test_kills_repeat_few_steps_and_exactly_those_are_reported(tmp_path, victim):
    """One kill falls into the prefill, one into a round, and one into the test."""
    (calm := tmp_path / "calm").mkdir()
    steps = learn(calm, 1000, {"env.time_limit": 20})["real_steps"]
    kills = [30, 10 + 30 + 333 + 20, steps + 30 + 30 - 50]
    own = {"env.time_limit": 20, "workers": 1}
    arguments = ["learn", ENV, "--steps=1000", "-o", "run"]
    arguments += options(settings(tmp_path, own, kills=kills, victim=victim))
    for _ in kills if victim == "command" else ():
        with start(*arguments, cwd=tmp_path) as process:
            process.communicate(timeout=120)
        assert process.returncode == -signal.SIGKILL
    out, _ = command(*arguments, cwd=tmp_path)
    same_outcome(tmp_path / "run", calm / "run")
    assert calls(tmp_path, Purpose.TEST) > calls(calm, Purpose.TEST)
    repeated = results(tmp_path / "run")["repeated_steps"]
    assert repeated == calls(tmp_path) - steps <= 2 * Run(calm / "run").config().loop.round_steps
    assert f"{repeated} more real steps had to be made again" in out


def test_an_interrupted_test_counts_when_the_budget_is_raised(tmp_path, monkeypatch):
    from toy_envs import Metered

    reset = Metered.reset

    def interrupted(env, seed, options):
        if seed >> 27 == Purpose.TEST and calls(tmp_path, Purpose.TEST):
            raise KeyboardInterrupt
        return reset(env, seed=seed)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Metered, "reset", interrupted)
        learn(tmp_path, 600, length=20)
    learned = learn(tmp_path, 1200, length=20)
    assert learned["real_steps"] == calls(tmp_path) <= 1200


def test_an_episode_that_the_budget_cuts_counts_as_cut(tmp_path):
    """Leaving it out would favour short episodes."""
    learned = learn(tmp_path, 1600, hazard=0.03)  # The eighth episode is the longest.
    scores = scores_of_the_test(tmp_path)["real"]
    assert sum(score["steps"] for score in scores) == calls(tmp_path, Purpose.TEST)
    assert [score["unfinished"] for score in scores] == [False] * (len(scores) - 1) + [True]
    assert learned["real"]["cut"] == 1 < learned["real"]["episodes"]
