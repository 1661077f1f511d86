"""`wm learn`, from the outside."""

import gc
import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from support import command, metrics, results, until_finished
from test_loop import same_outcome

import wm
from wm.config import layer_of_values
from wm.config.document import Node
from wm.envs import probe_env
from wm.real.select import best_round
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.run.stage import StageFolder
from wm.run.world import World
from wm.seeds import Purpose
from wm.tools.learn import effort, learning_request, schedule
from wm.tools.report.diagnosis import diagnose
from wm.tools.report.evidence import Evidence

QUIET = {"logging.tensorboard": False, "logging.comet": "off", "logging.report": False}
QUIET |= {"logging.progress_bars": False, "evaluation.episodes": 10, "device": "cpu"}
BRIEF = QUIET | {"rnn.batches": 5, "rnn.value_batches": 5, "loop.updates_per_step": 0.01}
BRIEF |= {"controller.max_generations": 2, "loop.generations": 2, "rnn.hidden_size": 8}
BRIEF |= {"controller.population_size": 16, "evaluation.episodes": 2}
SLIDER = "toy_envs:Slider-v0"


def learn(folder, steps=2200, env=SLIDER, overrides=None, debug=True):
    return wm.learn(env, steps, output=folder, overrides=BRIEF | (overrides or {}), debug=debug)


@pytest.fixture(scope="module")
def brief_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("learn") / "run"
    learn(run)
    return run


def test_it_learns_a_continuous_task_untuned_and_gives_an_ordinary_run(tmp_path):
    run, tally = tmp_path / "run", tmp_path / "tally"
    own = QUIET | {"env.kwargs.tally": str(tally), "logging.report": True}
    learned = wm.learn(SLIDER, 2500, output=run, overrides=own, debug=True)
    assert learned["real"]["mean"] > -8 > -15 > learned["random"]["mean"]
    assert learned["diagnosis"] == []
    purposes = [int(seed) >> 27 for seed in tally.read_text().split()]
    assert learned["real_steps"] == sum(purpose != Purpose.TEST for purpose in purposes) <= 2500
    wm.export(run, tmp_path / "agent")
    agent = wm.load(tmp_path / "agent")
    assert agent.act([0.8, 0])[0] < -0.5 < 0.5 < agent.act([-0.8, 0])[0]
    dream = wm.DreamEnv(run)
    (place, speed), _ = dream.reset(seed=0)
    np.testing.assert_allclose(dream.step([1])[0], [place + speed, 0.95 * speed + 0.1], atol=0.03)

    evidence = Evidence(Run(run))
    evidence.rnn.value.limits[1] = np.inf
    evidence.rnn.value.centre += 1e4
    assert [problem.name for problem in diagnose(evidence, learned)] == ["value_overestimates"]


def test_it_learns_a_discrete_task_whose_reward_comes_after_its_dreams_end(tmp_path):
    """Waiting pays 6 at the third step, which dreams of two steps see only through the value."""
    own = QUIET | {"env.time_limit": 18, "controller.time_limit": 2}
    learned = wm.learn("toy_envs:Patience-v0", 2100, output=tmp_path, overrides=own, debug=True)
    assert learned["real"]["mean"] == 36


@pytest.mark.parametrize("blind", [False, True])
def test_memory_is_used_where_the_task_needs_it(tmp_path, blind):
    learn(tmp_path, 1400, overrides={"env.kwargs.blind": blind})
    assert read_snapshot(tmp_path).rnn.shape.hidden == (8 if blind else 0)


def test_a_task_that_is_merely_hard_to_predict_gets_no_memory(tmp_path):
    """The last change halves the probe's error here, though the observation tells all."""
    own = BRIEF | {"env.action_repeat": 2, "loop.max_rounds": 1, "evaluation.episodes": 0}
    own |= {"loop.validation_episodes": 0}
    task = "dm_control/cartpole-swingup-v0"
    wm.learn(task, 100_000, output=tmp_path, seed=101, overrides=own, debug=True)
    assert read_snapshot(tmp_path).rnn.shape.hidden == 0


def test_a_short_observation_loses_nothing_and_a_picture_gets_a_vae(brief_run, tmp_path):
    evidence = Evidence(Run(brief_run))
    real = evidence.episode(evidence.entries[0]).observations["vector"]
    redrawn = evidence.decode(evidence.batch["z"][0])["vector"]
    np.testing.assert_allclose(redrawn, real, atol=1e-5)
    small = {"vae.batches": 2, "loop.vae_updates_per_step": 0.005, "env.time_limit": 20}
    learn(tmp_path, 1400, "wm/Dodge-v0", small)
    snapshot = read_snapshot(tmp_path)
    assert (snapshot.vae.shape.latents, snapshot.rnn.shape.hidden) == (32, 8)
    assert snapshot.controller.widths == [3 * 2 * 8, 3]  # The memory after each of three actions.
    assert [Run(run).config().controller.largest_lead for run in (brief_run, tmp_path)] == [3, 30]


def test_workers_change_nothing(brief_run, tmp_path):
    learn(tmp_path, overrides={"workers": 2}, debug=False)
    same_outcome(tmp_path, brief_run)


def test_a_stop_after_any_checkpoint_changes_nothing(brief_run, tmp_path, monkeypatch):
    save, saves, stops = StageFolder.save, [], set()

    def save_and_stop(stage, *state):
        save(stage, *state)
        saves.append(stage.name)
        if "round-0002" in str(stage.path) and saves.count(stage.name) % 2:
            stops.add(stage.name)
            raise KeyboardInterrupt

    monkeypatch.setattr(StageFolder, "save", save_and_stop)
    until_finished(tmp_path, lambda: learn(tmp_path, overrides={"logging.checkpoint_seconds": 0}))
    assert {"rnn", "rnn/value", "controller"} <= stops
    same_outcome(tmp_path, brief_run)


def test_a_higher_budget_goes_on_with_a_vae_too(tmp_path):
    own = {"vae.form": "vae", "vae.batches": 5, "loop.max_rounds": 1}
    learn(tmp_path, 1500, overrides=own)
    before = {path: path.read_bytes() for path in tmp_path.glob("vae/*.safetensors")}
    assert learn(tmp_path, 9000, overrides=own | {"loop.max_rounds": 2})["rounds"] == 2
    assert before and {path: path.read_bytes() for path in before} == before
    assert Run(tmp_path).config().collect.steps == 800


def test_a_higher_budget_goes_on_with_the_same_rounds(brief_run, tmp_path):
    run = shutil.copytree(brief_run, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.glob("loop/*/stage.json")}
    further = learn(run, 60_000, overrides={"loop.max_rounds": 5})
    assert (further["rounds"], len(before)) == (5, 4)
    assert {path: path.read_bytes() for path in before} == before
    assert sum(entry.steps for entry in World.latest(Run(run)).store.entries) == 800 + 5 * 400


def test_rounds_are_kept_with_the_prefill_and_derived_afresh_without_it(brief_run, tmp_path):
    run = shutil.copytree(brief_run, tmp_path / "run")
    shutil.rmtree(run / "loop")

    def planned(**own):
        layer = layer_of_values(own, "--set")
        config = learning_request(SLIDER, Node(10**5, ""), run, layer, debug=True).config
        return config.collect.steps, config.loop.round_steps, config.loop.updates_per_step

    assert planned() == (800, 400, 0.5)
    assert planned(rnn={"form": "lstm"}) == (800, 400, 0.5)
    assert planned(seed=1) == (4000, 1000, 0.2)
    assert planned(loop={"prefill_steps": 200}) == (200, 1000, 0.2)
    assert planned(seed=1, vae={"form": "vae"}) == (40_000, 4180, pytest.approx(450 / 4180))


def test_a_stop_on_time_keeps_the_newest_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "wm.run.loop.schedule._Loop.seconds", lambda loop: 1e9 * (len(loop.learned) > 3)
    )
    learned = learn(tmp_path, 9000, overrides={"loop.max_seconds": 1e6})
    rounds = Run(tmp_path).summary("loop")["rounds"]
    assert [bool(row["returns"]) for row in rounds[2:]] == [True, False]
    assert (learned["stop_reason"], learned["chosen_round"]) == ("max_seconds", 3)


@pytest.mark.parametrize(
    ("earlier", "prefill", "chosen"),
    [
        ([910, 911, 912], 0, 1),
        ([910, 911, 912], 850, 0),
        ([910, 911, 912], None, 0),
        ([960, 961, 962], 0, 0),
        ([1300, 500, 1100], 0, 1),
    ],
    ids=["slight", "much of the gain", "no prefill", "clear", "unsteady"],
)
def test_the_last_snapshot_yields_only_to_a_clear_lead(earlier, prefill, chosen):
    rows = [{"round": 0, "returns": earlier}, {"round": 1, "returns": [900, 900, 900]}]
    assert best_round(rows, -1, prefill) == chosen


def test_validation_keeps_to_its_share_and_meets_the_last_snapshot(tmp_path):
    learned = learn(tmp_path, 4000, overrides={"loop.validation_share": 0.04})
    rounds = Run(tmp_path).summary("loop")["rounds"]
    assert [row["round"] for row in rounds if row["returns"]] == [3, 7]
    assert (learned["rounds"], learned["real_steps"]) == (7, 800 + 7 * 400 + 2 * 60)
    lead = np.subtract(rounds[3]["returns"], rounds[7]["returns"])
    gain = np.mean(rounds[7]["returns"]) - Run(tmp_path).summary("collect")["return"]
    clear = lead.mean() > max(lead.std(ddof=1) / 3**0.5, gain / 20)
    assert learned["chosen_round"] == (3 if clear else 7)
    assert len(metrics(tmp_path, "loop")) == 8

    stage = Run(tmp_path).stage("loop")
    random = {"random": learned["random"] | {"mean": 0, "ci95": [-1, 1]}}
    cases = [(2, 0, 3, True), (7, 0, 3, False), (7, 0, 1.5, True), (7, 99, 3, True)]
    for chosen, early, mean, stalled in cases:
        rounds[2]["returns"] = [x + early - 1 for x in rounds[7]["returns"]]
        changed = {"chosen": chosen, "rounds": rounds}
        stage.write(replace(stage.read(), summary=stage.read().summary | changed))
        real = {"real": learned["real"] | {"mean": mean, "ci95": [mean - 1, mean + 1]}}
        names = [each.name for each in diagnose(Evidence(Run(tmp_path)), learned | real | random)]
        assert ("learning_stalled" in names) == stalled


@pytest.mark.parametrize("form", ["auto", "vae"])
@pytest.mark.parametrize("steps", [2800, 10**4, 10**5, 10**7])
@pytest.mark.parametrize("limit", [1, 20, 999, 1000])
def test_any_budget_gets_two_episodes_and_at_most_a_hundred_rounds(brief_run, steps, limit, form):
    config = Run(brief_run).config().changed(vae={"form": form})
    interface = probe_env(config.env.changed(time_limit=limit), config.collect)
    values = schedule(config, interface, steps)
    assert values["collect.steps"] > limit and steps / values["loop.round_steps"] <= 100
    validation = limit * values["loop.validation_episodes"]
    assert values["collect.steps"] + values["loop.round_steps"] + validation <= steps


def test_logs_alone_keep_the_small_controller(brief_run):
    config = Run(brief_run).config()
    interface = probe_env(config.env.changed(id="LunarLanderContinuous-v3"), config.collect)
    assert effort(config, interface)["controller.hidden_size"] == 1024
    assert "controller.hidden_size" not in effort(config.changed(env={"id": "none"}), interface)


def test_the_command_takes_a_config_and_shows_its_progress(tmp_path):
    (tmp_path / "mine.yaml").write_text("env: {id: replaced, time_limit: 10}\nseed: 3")
    sets = [f"--set={key}={value}" for key, value in BRIEF.items()]
    options = ("--steps", "1.3e3", "--seed", 5, "-c", "mine.yaml", "--debug", *sets)
    out, err = command("learn", SLIDER, *options, cwd=tmp_path)
    assert "1,230 real steps, validation return" in err and " left" in err and "Warning" not in err
    assert "real steps: 1,230" in out
    config = Run(tmp_path / "runs/Slider-v0").config()
    assert (config.seed, config.env.time_limit, config.env.id) == (5, 10, SLIDER)
    assert results(tmp_path / "runs/Slider-v0")["stop_reason"] == "max_steps"


@pytest.mark.parametrize(
    ("env", "steps", "overrides", "message"),
    [
        (SLIDER, 500, {}, "^steps: loop.max_steps: is 500, but"),
        (SLIDER, 0, {}, "^steps: .*greater than or equal to 1"),
        (SLIDER, None, {}, "^steps: should be a number"),
        (SLIDER, "many", {}, "^steps: .*valid integer"),
        ("CartPol-v1", 5000, {}, "did you mean CartPole-v1"),
        (gymnasium.Env(), 5000, {}, "env cannot be made: .* .observation_space."),
        (SLIDER, 5000, {"controller.population_size": 9}, "should be even"),
        (SLIDER, 5000, {"controller.foresight": [2], "controller.hidden_size": None}, "low_rank"),
        ("CartPole-v1", 5000, {"rnn.forecasts": [2]}, "rnn.forecasts: does not go with"),
        ("wm/Dodge-v0", 10**12, {}, "^steps: loop.max_steps: .* of disk"),
        (
            "wm/Dodge-v0",
            10**12,
            {"loop.max_rounds": 1},
            "and steps 1000000000000: collect.steps: .* of disk",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(tmp_path, env, steps, overrides, message):
    with pytest.raises(wm.BadInput, match=message):
        learn(tmp_path / "run", steps, env, overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "latents"),
    [("Hopper-v5", 11), ("dm_control/reacher-easy-v0", 6), ("MinAtar/Breakout-v1", 400)],
)
def test_the_extras_ids_work_as_typed(tmp_path, monkeypatch, env, latents):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    short = {"env.time_limit": 20, "collect.steps": 60, "loop.round_steps": 20}
    learn(tmp_path, 130, env, short | {"logging.report": env.startswith("MinAtar")})
    assert read_snapshot(tmp_path).vae.shape.latents == latents


def test_a_run_leaves_no_tensor_to_the_garbage_collector(tmp_path, brief_run):
    """It comes seldom, so they would pile up. `brief_run` has done the imports."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        learn(tmp_path, overrides={"controller.population_size": 256, "loop.max_rounds": 1})
        gc.collect()
        assert not [x.shape for x in gc.garbage if issubclass(type(x), torch.Tensor)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
