"""`wm learn`, from the outside."""

import gc
import json
import os
import re
import shutil
from dataclasses import fields

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from support import BRIEF_LEARN, QUIET, TINY_LEARN, command, metrics, results, until_finished
from test_loop import same_outcome

import wm
from wm.agent.derive import prefill_steps, recipe_for, short_test_steps
from wm.agent.recipe import Recipe
from wm.config import layer_of_values
from wm.config.document import Node
from wm.envs import probe_env
from wm.real.select import best_round
from wm.run.folder import Run
from wm.run.learn.keys import ALIASES, recipe_of
from wm.run.learn.request import learning_request
from wm.run.snapshots import read_snapshot
from wm.run.stage import StageFolder
from wm.run.world import World
from wm.tools.report.evidence import Evidence
from wm.tools.space import read_space

BRIEF = BRIEF_LEARN | {"agent.dreams_per_task": 4, "agent.round_steps": 400}
BRIEF |= {"agent.target_updates": 1}  # The critic then changes between generations.
SLIDER = "toy_envs:Slider-v0"


def learn(folder, steps=2200, env=SLIDER, overrides=None, debug=True):
    return wm.learn(env, steps, output=folder, overrides=BRIEF | (overrides or {}), debug=debug)


def planned(folder, own, steps=10**5):
    layer = layer_of_values({"agent.rounds": 100} | own, "--set")
    return learning_request(SLIDER, Node(steps, "steps"), folder, layer, debug=True).config


@pytest.fixture(scope="module")
def brief_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("learn") / "run"
    learn(run)
    return run


def test_it_learns_a_continuous_task_untuned_and_gives_an_ordinary_run(tmp_path):
    """A few hundred steps must do where episodes are short."""
    run, tally = tmp_path / "run", tmp_path / "tally"
    own = QUIET | {"env.kwargs.tally": str(tally), "logging.report": True}
    learned = wm.learn(SLIDER, 600, output=run, overrides=own, debug=True)
    assert learned["real"]["mean"] > -8 > -15 > learned["random"]["mean"]
    assert learned["diagnosis"] == []
    assert learned["real_steps"] == len(tally.read_text().split()) <= 600
    wm.export(run, tmp_path / "agent")
    agent = wm.load(tmp_path / "agent")
    assert agent.act([0.8, 0])[0] < -0.5 < 0.5 < agent.act([-0.8, 0])[0]
    dream = wm.DreamEnv(run)
    (place, speed), _ = dream.reset(seed=0)
    np.testing.assert_allclose(dream.step([1])[0], [place + speed, 0.95 * speed + 0.1], atol=0.03)


def test_it_learns_a_discrete_task_whose_reward_comes_after_its_dreams_end(tmp_path):
    """Waiting pays 6 at the third step, which dreams of two steps see only through the value."""
    own = TINY_LEARN | {"env.time_limit": 18, "agent.horizon": 2, "agent.round_steps": 360}
    learned = wm.learn("toy_envs:Patience-v0", 2100, output=tmp_path, overrides=own, debug=True)
    assert learned["real"]["mean"] == 36


def test_a_short_observation_loses_nothing_and_a_picture_is_compressed(brief_run, tmp_path):
    evidence = Evidence(Run(brief_run))
    real = evidence.episode(evidence.entries[0]).observations["vector"]
    redrawn = evidence.decode(evidence.batch["z"][0])["vector"]
    np.testing.assert_allclose(redrawn, real, atol=1e-5)
    small = {"agent.encoder_first_updates": 2, "agent.encoder_updates": 2, "env.time_limit": 20}
    learn(tmp_path, 1400, "wm/Dodge-v0", small)
    snapshot = read_snapshot(tmp_path)
    assert (snapshot.encoder.shape.latents, snapshot.model.shape.kind) == (40, "feed_forward")
    assert snapshot.controller.widths == [40 + 2 * (40 + 3) + 7 * 8, 8, 3]


def test_workers_change_nothing(brief_run, tmp_path):
    """Each generation is four tasks."""
    learn(tmp_path, overrides={"workers": 2}, debug=False)
    same_outcome(tmp_path, brief_run)


def test_the_tasks_of_a_generation_run_on_the_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("WITNESS", str(pids := tmp_path / "pids"))
    own = {"workers": 2, "loop.max_rounds": 1, "agent.reward_terms": ["toy_envs:witness"]}
    learn(tmp_path / "run", overrides=own, debug=False)
    assert set(pids.read_text().split()) - {str(os.getpid())}


def test_ray_changes_nothing(brief_run, tmp_path):
    sets = [f"--set={key}={value}" for key, value in BRIEF.items()]
    sets += ["--set=ray=local", "--set=workers=2"]
    token = {"RAY_AUTH_TOKEN": "0123456789abcdef"}
    command("learn", SLIDER, "--steps=2200", "-o", "run", *sets, cwd=tmp_path, env=token)
    same_outcome(tmp_path / "run", brief_run)
    assert results(tmp_path / "run")["repeated_steps"] == 0


@pytest.mark.parametrize("moment", ["save", "finish"])
def test_a_stop_after_any_checkpoint_changes_nothing(brief_run, tmp_path, monkeypatch, moment):
    write, stops = getattr(StageFolder, moment), []

    def write_and_stop(stage, *state):
        write(stage, *state)
        if stops.count(stage.path) < 2:
            stops.append(stage.path)
            raise KeyboardInterrupt

    monkeypatch.setattr(StageFolder, moment, write_and_stop)
    until_finished(tmp_path, lambda: learn(tmp_path))
    assert {"collect", "validation"} <= {path.name for path in stops}
    assert "tests" in {path.parent.name for path in stops}
    same_outcome(tmp_path, brief_run)


def test_a_higher_budget_goes_on_with_the_same_rounds(brief_run, tmp_path):
    run = shutil.copytree(brief_run, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.glob("loop/*/stage.json")}
    further = learn(run, 60_000, overrides={"loop.max_rounds": 5})
    assert (further["rounds"], len(before)) == (5, 4)
    assert {path: path.read_bytes() for path in before} == before
    assert sum(entry.steps for entry in World.latest(Run(run)).store.entries) == 733 + 5 * 400


def test_a_run_keeps_its_prefill_and_its_rounds_follow_the_budget(brief_run, tmp_path):
    run = shutil.copytree(brief_run, tmp_path / "run")

    def lengths(steps=10**5, **own):
        config = planned(run, own, steps)
        return config.collect.steps, config.loop.round_steps

    assert lengths(2200) == (733, 400)
    assert lengths() == lengths(agent={"model": "lstm"}) == (733, 1000)
    assert lengths(seed=1) == (4000, 1000)
    assert lengths(loop={"prefill_steps": 200}) == (200, 1000)


def another(value):
    """A value that the same setting may have too."""
    if isinstance(value, bool):
        return not value
    return value + 2 if isinstance(value, int) else value * 0.9 + 0.01


def test_each_setting_can_be_set_by_either_of_its_keys(tmp_path):
    usual = vars(Recipe())
    own = {name: another(x) for name, x in usual.items() if isinstance(x, int | float)}
    own |= {"validation_steps": 7, "exploration": [0.1, 0.2], "mirror": [], "speed_fadings": [0.5]}
    own |= {"latent_size": 5, "encoder_channels": [4], "model": "lstm", "discount": 0.5}
    own |= {"encoder_schedule": "constant", "model_schedule": "constant", "optimiser": "cma"}
    own |= {"reward_terms": ["math:hypot"], "rounds": 100, "memory_fadings": [0.5], "trust": 0.3}
    own |= {"largest_reach": 3, "outcome_discounts": [0.5]}
    assert own.keys() == usual.keys()
    keys = {name: f"agent.{name}" for name in own}
    for names in (keys, keys | {name: key for key, name in ALIASES.items()}):
        config = planned(tmp_path, {names[name]: value for name, value in own.items()})
        assert recipe_of(config) == Recipe(**own)
    assert recipe_of(planned(tmp_path, {"loop.updates_per_step": 0.5})).model_updates == 500


def test_a_range_of_a_setting_has_the_settings_type():
    space = read_space(["agent.sigma=1..2", "agent.horizon=1..9"])
    assert [each.whole for each in space.values()] == [False, True]


def test_a_stop_keeps_the_newest_snapshot(tmp_path):
    options = {"output": tmp_path, "overrides": BRIEF, "debug": True}
    learned = wm.learn(SLIDER, 9000, callback=lambda row: row["round"] < 3, **options)
    rounds = Run(tmp_path).summary("loop")["rounds"]
    assert [bool(row["returns"]) for row in rounds[2:]] == [True, False]
    assert (learned["stop_reason"], learned["chosen_round"]) == ("callback", 3)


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
    assert (learned["rounds"], learned["real_steps"]) == (7, 800 + 7 * 400 + 2 * 60 + 100)
    lead = np.subtract(rounds[3]["returns"], rounds[7]["returns"])
    gain = np.mean(rounds[7]["returns"]) - Run(tmp_path).summary("collect")["return"]
    clear = lead.mean() > max(lead.std(ddof=1) / 3**0.5, gain / 20)
    assert learned["chosen_round"] == (3 if clear else 7)
    assert len(metrics(tmp_path, "loop")) == 8


@pytest.mark.parametrize("steps", [10, 300, 2800, 10**4, 10**5, 10**7])
@pytest.mark.parametrize("limit", [1, 20, 999, 1000, 10**5])
def test_any_budget_has_room_for_a_round_and_for_few_beside_its_steps(brief_run, steps, limit):
    config = Run(brief_run).config()
    interface = probe_env(config.env.changed(time_limit=limit), config.collect)
    recipe = recipe_for(interface, steps, {})
    assert steps / recipe.round_steps <= max(30, steps**0.5)
    validation = (recipe.validation_steps or limit) * recipe.validation_episodes
    others = prefill_steps(interface, recipe, steps) + short_test_steps(interface, recipe, steps)
    assert others + recipe.round_steps + validation <= steps


def test_the_command_takes_a_config_and_shows_its_progress(tmp_path):
    (tmp_path / "mine.yaml").write_text("env: {id: replaced, time_limit: 10}\nseed: 3")
    sets = [f"--set={key}={value}" for key, value in BRIEF.items()]
    options = ("--steps", "1.3e3", "--seed", 5, "-c", "mine.yaml", "--debug", *sets)
    shown = ("--set=logging.tensorboard=true", "--set=logging.report=true")
    out, err = command("learn", SLIDER, *options, *shown, cwd=tmp_path)
    assert "Warning" not in err
    assert "863 real steps, validation return" in err and " left" in err
    assert "real steps: 913" in out
    run = tmp_path / "runs/Slider-v0"
    config = Run(run).config()
    assert (config.seed, config.env.time_limit, config.env.id) == (5, 10, SLIDER)
    assert results(run)["stop_reason"] == "max_steps"
    files = [run / "results.json", *run.glob("*/metrics.jsonl"), *run.glob("tensorboard/**/event*")]
    assert len(files) > 4
    said = "\n".join([out, err, *(path.read_bytes().decode("latin-1") for path in files)])
    assert not re.findall(r"(?i)(?:rnn|vae|cma)[./_: \"]\w{3}.{0,20}", said)


def test_a_runs_own_config_goes_on_with_it(brief_run, tmp_path):
    run = shutil.copytree(brief_run, tmp_path / "run")
    shutil.rmtree(run / "evaluation")
    shutil.rmtree(run / "selection")
    shutil.rmtree(run / "loop")
    _, err = command("learn", "-c", "run/config.yaml", "--debug", cwd=tmp_path)
    assert "collect: up to date" in err and "Warning" not in err
    same_outcome(run, brief_run)
    assert learn(run)["rounds"] == 3 and not list(run.glob("set-aside/*/loop"))


def test_the_recipe_is_listed_and_checked(brief_run, tmp_path):
    out, _ = command("config", "learn", cwd=tmp_path)
    assert yaml.safe_load(out) == {"agent": None}
    listed = yaml.safe_load(out.replace("  # ", "  "))["agent"]
    assert list(listed) == [field.name for field in fields(Recipe)]
    assert Recipe(**listed) == Recipe()
    out, _ = command("check", "-c", brief_run / "config.yaml", "--debug", "--json", cwd=tmp_path)
    plan = "2,200 steps: 733 of random play, rounds of 400, and 100 kept for the test"
    assert json.loads(out)["budget"] == plan
    (tmp_path / "mine.yaml").write_text("agent: {horizon: 0}")
    _, err = command("check", "-c", "mine.yaml", cwd=tmp_path, status=2)
    assert "mine.yaml" in err and "agent.horizon: should be greater" in err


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
        (SLIDER, 5000, {"controller.foresight": [2]}, "foresight: belongs to the paper's"),
        (SLIDER, 5000, {"agent.horizn": 2}, "did you mean agent.horizon"),
        (SLIDER, 5000, {"agent.zzz": 2}, "`wm config learn` lists the keys"),
        (SLIDER, 5000, {"agent.sigma": -1}, "agent.sigma: should be greater than 0; got -1"),
        (SLIDER, 5000, {"controller.sigma": -1}, "controller.sigma: should be greater than 0"),
        (SLIDER, 5000, {"agent.optimiser": "no_such:Class"}, "agent.optimiser: .*no_such"),
        (SLIDER, 5000, {"agent.reward_terms": ["math:pi"]}, "reward_terms: .*no function"),
        ("wm/Dodge-v0", 10**12, {}, "^steps: loop.max_steps: .* TB of"),
        (
            "wm/Dodge-v0",
            10**12,
            {"loop.max_rounds": 1},
            "and steps 1000000000000: collect.steps: .* TB of",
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
    learn(tmp_path, 160, env, short | {"logging.report": env.startswith("MinAtar")})
    assert read_snapshot(tmp_path).encoder.shape.latents == latents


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


def test_a_key_of_the_papers_pipeline_changes_nothing_and_is_named(brief_run, tmp_path, caplog):
    learn(tmp_path, overrides={"controller.number_of_evaluations": 3})
    assert "controller.number_of_evaluations: no effect in `wm learn`" in caplog.text
    same_outcome(tmp_path, brief_run)
