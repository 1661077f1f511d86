import json
import logging
import shutil
import signal
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    LEARNS_MATCH,
    command,
    config_file,
    metrics,
    results,
    start,
    train,
    until_finished,
    wait_for,
)

import wm
from wm.data.episodes import EpisodeStore
from wm.models.weights import frozen
from wm.run import clip
from wm.run.folder import Run
from wm.run.job import Job
from wm.run.loop import actors, learner
from wm.run.loop.roles import Role
from wm.run.snapshots import read_snapshot
from wm.run.stage import StageFolder
from wm.run.world import World
from wm.seeds import Purpose

LOOP = {
    "loop.max_rounds": 4,
    "loop.round_steps": 300,
    "loop.environments": 2,
    "loop.updates_per_step": 0.02,
    "loop.half_life": 2,
    "loop.surprise": 0.5,
    "loop.clip_every": 2,
}
COUNTING = LOOP | {"env.id": "toy_envs:Counter-v0", "env.time_limit": 10}


def loop(folder, overrides=None, **options):
    return train(folder, LOOP | (overrides or {}), stage="loop", **options)


def rounds(run):
    return Run(run).summary("loop")["rounds"]


def data(run):
    """Every snapshot and episode that a loop has stored."""
    paths = [*run.glob("loop/*/step-*"), *run.glob("loop/*/collect/episodes/*.npz")]
    return {str(path.relative_to(run)): path.read_bytes() for path in paths}


def same_outcome(run, other):
    assert data(run) == data(other) != {}
    assert rounds(run) == rounds(other)
    for key in ("controller_sha256", "real_steps", "real", "stop_reason"):
        assert results(run)[key] == results(other)[key]
    assert [row["round"] for row in metrics(run, "loop")] == list(range(len(rounds(other))))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = tmp_path_factory.mktemp("loop") / "run"
    loop(run, {"logging.report": True})
    return run


@pytest.fixture
def copy(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "run")


def test_the_result_is_the_best_snapshot_with_its_own_world_model(undisturbed):
    means = [row["real"]["mean"] for row in rounds(undisturbed)]
    stored = results(undisturbed)
    assert (stored["rounds"], stored["stop_reason"]) == (4, "max_rounds")
    assert stored["chosen_round"] == max(range(5), key=lambda n: (means[n], n))
    (best,) = undisturbed.glob(f"loop/round-{stored['chosen_round']:04d}/step-*")
    assert best.name == f"step-{400 + 300 * stored['chosen_round']:09d}.safetensors"
    assert best.read_bytes() == (undisturbed / "selection/agent.safetensors").read_bytes()
    dreamt = World.latest(Run(undisturbed)).rnn.arrays["head.bias"]
    np.testing.assert_array_equal(dreamt, read_snapshot(best).model.arrays["head.bias"])
    assert "Real return against real steps" in (undisturbed / "report.html").read_text()
    clips = sorted(undisturbed.glob("loop/*/validation/clip.gif"))
    assert [path.parts[-3] for path in clips] == ["round-0002", "round-0004"]
    with Image.open(clips[0]) as clip:
        assert clip.n_frames > 5
    row = metrics(undisturbed, "loop")[-1]
    speeds = ("actor_steps", "learner_updates", "dream_steps", "evaluator_steps")
    assert all(row[f"{name}_per_second"] > 0 for name in speeds)
    assert {"learner_wait_seconds", "memory_gb", "eta_seconds", "rescored_fitness"} <= set(row)


def test_each_round_changes_all_three_models_and_the_cache_follows(undisturbed):
    snapshots = [read_snapshot(path) for path in sorted(undisturbed.glob("loop/*/step-*"))]
    for weights in (
        [s.encoder.arrays["image.encoder.0.weight"] for s in snapshots],
        [s.model.arrays["head.weight"] for s in snapshots],
        [s.parameters for s in snapshots],
    ):
        assert len({array.tobytes() for array in weights}) == 5
    assert len(list((undisturbed / "cache").iterdir())) <= 3


@pytest.mark.parametrize("slow", [actors.Actors, learner], ids=["slow actors", "slow learner"])
def test_workers_and_timing_change_nothing(undisturbed, tmp_path, monkeypatch, slow):
    name = "collect" if slow is actors.Actors else "train_rnn"
    work = getattr(slow, name)
    monkeypatch.setattr(slow, name, lambda *a, **k: time.sleep(0.5) or work(*a, **k))
    loop(tmp_path, {"workers": 1 if slow is learner else 3}, debug=False)
    same_outcome(tmp_path, undisturbed)


def test_actors_collect_the_next_round_and_no_more_while_the_learner_trains(tmp_path, monkeypatch):
    train_rnn, seen = learner.train_rnn, []

    def wait_for_the_actors(job, stage, **start):
        number = int(stage.path.parent.name[-4:])
        if number < 3:
            wait_for(StageFolder(tmp_path / f"loop/round-{number + 1:04d}/collect").finished)
        seen.append(len(list(tmp_path.glob("loop/*/collect"))))
        return train_rnn(job, stage, **start)

    monkeypatch.setattr(learner, "train_rnn", wait_for_the_actors)
    loop(tmp_path, {"loop.max_rounds": 3, "workers": 1}, debug=False)
    assert seen == [2, 3, 3]


@pytest.mark.parametrize(("lag", "players"), [(0, [0, 1, 2, 3]), (2, [0, 0, 0, 1])])
def test_a_round_is_played_by_the_snapshot_that_the_lag_names(tmp_path, lag, players):
    settings = {"loop.lag": lag, "loop.exploration": 0, "loop.environments": 3}
    loop(tmp_path, COUNTING | settings | {"controller.sigma": 3})
    snapshots = sorted(tmp_path.glob("loop/*/step-*"))

    def played_by(snapshot, episode):
        agent, frames = wm.load(snapshot), zip(*episode.observations.values(), strict=True)
        actions = [agent.act(dict(zip(episode.observations, f, strict=True))) for f in frames]
        return actions[:-1] == episode.actions[:, 0].tolist()

    for number, player in enumerate(players, 1):
        store = EpisodeStore(tmp_path / f"loop/round-{number:04d}/collect")
        episodes = [store.read(entry) for entry in store.entries[:8]]
        assert all(played_by(snapshots[player], episode) for episode in episodes)
    assert not all(played_by(snapshots[player - 1], episode) for episode in episodes)


def test_batched_actors_keep_frames_actions_rewards_and_endings_in_line(tmp_path):
    loop(tmp_path, COUNTING | {"loop.max_rounds": 1, "env.action_repeat": 2, "loop.exploration": 1})
    store = EpisodeStore(tmp_path / "loop/round-0001/collect")
    assert sum(entry.steps for entry in store.entries) == 300
    taken = set()
    for entry in store.entries:
        episode = store.read(entry)
        steps, echoed, end = episode.observations["vector"].T
        assert steps.tolist() == [*range(0, entry.steps, 2), entry.steps]
        assert echoed[1:].tolist() == episode.actions[:, 0].tolist()
        each = 10 * np.arange(1, entry.steps + 1) + echoed[1:].repeat(2)[: entry.steps]
        assert episode.rewards.tolist() == np.add.reduceat(each, steps[:-1].astype(int)).tolist()
        assert episode.terminated == (end[0] == entry.steps)
        taken |= set(echoed[1:])
    assert len(taken) == 5


def test_signals_change_nothing(undisturbed, tmp_path):
    settings = LOOP | {"workers": 1, "logging.checkpoint_seconds": 0}
    arguments = ("loop", "-c", config_file(tmp_path, settings), "-o", "run")
    moments = {"round-0001/rnn": signal.SIGKILL, "round-0003/collect": signal.SIGINT}
    for piece, number in moments.items():
        process = start(*arguments, cwd=tmp_path)
        wait_for((tmp_path / "run/loop" / piece / "stage.json").exists)
        process.send_signal(number)
        _, err = process.communicate(timeout=60)
        assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number), err
        assert "Traceback" not in err
    out, err = command(*arguments, cwd=tmp_path)
    assert "rounds: 4" in out
    assert "actor steps" in err
    same_outcome(tmp_path / "run", undisturbed)


def test_a_stop_after_each_piece_changes_nothing(undisturbed, tmp_path, monkeypatch):
    finish, finished = StageFolder.finish, []

    def finish_and_stop(stage, outputs, summary):
        finish(stage, outputs, summary)
        assert stage.path not in finished
        finished.append(stage.path)
        raise KeyboardInterrupt

    monkeypatch.setattr(StageFolder, "finish", finish_and_stop)
    until_finished(tmp_path, lambda: loop(tmp_path))
    same_outcome(tmp_path, undisturbed)


def test_a_raised_budget_extends_a_loop(undisturbed, tmp_path):
    loop(tmp_path, {"loop.max_rounds": 2})
    before = (tmp_path / "loop/round-0002/stage.json").read_text()
    loop(tmp_path)
    assert (tmp_path / "loop/round-0002/stage.json").read_text() == before
    same_outcome(tmp_path, undisturbed)


@pytest.mark.parametrize("pattern", ["round-0002/step-*", "round-0003/collect/episodes/*"])
def test_a_damaged_file_is_named_and_made_again(undisturbed, copy, caplog, pattern):
    path = next((copy / "loop").glob(pattern))
    path.write_bytes(b"damaged")
    loop(copy)
    assert f"{path} is damaged" in caplog.text
    same_outcome(copy, undisturbed)


def test_run_and_loop_share_their_first_stages_and_lose_nothing(undisturbed, pixel_run, copy):
    assert train(copy)["controller_sha256"] == results(pixel_run)["controller_sha256"]
    assert not (copy / "loop").exists()
    assert loop(copy)["stage_seconds"] == results(undisturbed)["stage_seconds"]


def test_every_real_step_is_counted_and_the_budget_holds(tmp_path):
    tally = tmp_path / "tally"
    settings = {"env.kwargs": {"tally": str(tally)}, "loop.max_rounds": None}
    settings |= {"loop.max_steps": 1800, "loop.variants": [{"tally": str(tally)}]}
    outcome = loop(tmp_path / "run", COUNTING | settings)
    purposes = [int(line.split()[0]) >> 27 for line in tally.read_text().splitlines()]
    assert outcome["real_steps"] == sum(purpose != Purpose.TEST for purpose in purposes)
    assert 1800 - 350 < outcome["real_steps"] <= 1800
    assert outcome["stop_reason"] == "max_steps"


def test_the_loop_stops_on_time(tmp_path):
    outcome = loop(tmp_path, {"loop.max_rounds": None, "loop.max_seconds": 1e-3})
    assert (outcome["stop_reason"], outcome["rounds"]) == ("max_seconds", 0)


def test_a_loop_goes_on_under_another_kind_of_limit(undisturbed, copy):
    outcome = loop(copy, {"loop.max_rounds": 5, "loop.max_steps": 10_000, "loop.max_seconds": 900})
    assert outcome["rounds"] == 5
    assert not list(copy.glob("set-aside/*/loop"))


def test_an_unfinished_loop_returns_after_a_run_has_set_it_aside(undisturbed, copy):
    stage = Run(copy).stage("loop")
    stage.write(replace(stage.read(), done=False))
    before = (stage / "round-0002/stage.json").read_text()
    train(copy)
    loop(copy)
    assert (stage / "round-0002/stage.json").read_text() == before
    same_outcome(copy, undisturbed)


def test_a_clip_that_fails_does_not_end_the_loop(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(clip, "make_env", lambda *_: 1 / 0)
    assert loop(tmp_path, {"loop.max_rounds": 1, "loop.clip_every": 1})["rounds"] == 1
    assert "No clip of round 1: ZeroDivisionError" in caplog.text


def test_the_loop_learns_what_the_prefill_could_not_and_stops_at_its_target(tmp_path):
    settings = LEARNS_MATCH | {"collect.steps": 40, "rnn.batches": 1, "loop.round_steps": 1000}
    settings |= {"controller.max_generations": 1, "loop.generations": 20, "loop.lag": 0}
    settings |= {"loop.updates_per_step": 0.15, "loop.exploration": 0.5, "loop.max_rounds": 9}
    settings |= {"loop.target_return": 19, "loop.variants": [{"scale": -2}]}
    outcome = loop(tmp_path, settings)
    assert rounds(tmp_path)[0]["real"]["mean"] < 15
    assert (outcome["stop_reason"], outcome["real"]["mean"]) == ("target_return", 20)
    assert outcome["variants"]["scale=-2"]["mean"] == -40


def test_the_store_keeps_to_its_cap(tmp_path, caplog):
    caplog.set_level(logging.INFO, "wm")
    for most in (3, 4):
        loop(tmp_path, {"loop.store_steps": 1100, "loop.max_rounds": most})
    assert {path.parts[-4] for path in tmp_path.glob("loop/*/*/*/*.npz")} == {
        "round-0003",
        "round-0004",
    }
    assert sum(entry.steps for entry in World.latest(Run(tmp_path)).store.entries) == 1000
    assert "again" not in caplog.text
    (first,) = tmp_path.glob("loop/round-0001/step-*")
    before = first.read_bytes()
    first.unlink()
    loop(tmp_path, {"loop.store_steps": 1100})
    assert first.read_bytes() == before


def test_sampling_favours_recent_and_badly_predicted_episodes(undisturbed, tmp_path):
    run = Run(shutil.copytree(undisturbed, tmp_path / "run"))

    def drawn(**settings):
        config, world = run.config().changed(loop=settings), World.latest(run)
        job = Job(run, config, None, torch.device("cpu"), None, world)
        latents = job.latents()
        latents.priorities = learner.priorities(job, world.rnn)
        episodes, steps = latents.positions(np.random.default_rng(0), 200_000)
        assert (steps < latents.lengths[episodes]).all()
        born = np.array([world.store.rounds[entry.file] for entry in latents.entries])
        often = np.bincount(episodes, minlength=len(born)) / latents.lengths
        return often, born, learner._episode_losses(job, world.rnn)

    often, born, _ = drawn(half_life=2, surprise=0)
    assert often[born == 4].mean() / often[born == 0].mean() == pytest.approx(4, rel=0.05)
    often, _, losses = drawn(half_life=None, surprise=1)
    worst = np.argsort(-losses)
    assert often[worst[0]] / often[worst[3]] == pytest.approx(4, rel=0.1)


def test_new_statistics_leave_the_predictions_as_they_were(match_run):
    rnn = frozen(read_snapshot(match_run).model)
    z, actions = torch.randn(5, 4, rnn.shape.latents), torch.zeros(5, 4, 1)
    before = rnn(z, actions, rnn.blank(5))
    rewards = torch.tensor([[3.0, 1], [7, 0.1], [-9, -9], [9, 9]])
    rnn.calibrate(50 * z[:, 0], 50 * z[:, 1], rewards, 0.2, fresh=False)
    after = rnn(z, actions, rnn.blank(5))
    torch.testing.assert_close(after[:3], before[:3], atol=1e-4, rtol=1e-4)
    assert (rnn.high > 50 * z[:, 0]).all()
    assert rnn.reward_scale[0] == 7


def test_a_failing_actor_ends_the_loop_with_its_cause(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise wm.RunFailed("the disk is full")

    monkeypatch.setattr(actors, "collect_with", fail)
    with pytest.raises(wm.RunFailed, match="the disk is full"):
        loop(tmp_path, {"workers": 1}, debug=False)


def test_a_role_tells_the_learner_of_its_first_failure():
    def work(cause):
        if cause:
            raise wm.RunFailed(cause)
        return {}

    with closing(Role(SimpleNamespace(size=1))) as role:
        role.start(0, work, None)
        role.pieces[0].result()
        role.raise_failure()
        for number, cause in enumerate(["the disk is full", "a later fault", None], 1):
            role.start(number, work, cause)
        role.pieces[3].result()
        with pytest.raises(wm.RunFailed, match="the disk is full"):
            role.raise_failure()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loop.max_steps": 500}, "loop.max_steps: is 500, but the prefill of 400"),
        ({"loop.store_steps": 500}, "loop.store_steps: should hold .* 700 steps"),
        ({"loop.variants": [{"wind": 1}]}, "loop.variants: wind=1: .*unexpected keyword"),
        ({"loop.target_return": 0, "loop.validation_episodes": 0}, "needs loop.validation_ep"),
        (
            {"env.id": "toy_envs:Spaces-v0", "loop.variants": [{"action": "box"}]},
            "changes the environment's spaces",
        ),
    ],
)
def test_a_loop_that_cannot_work_is_refused_before_it_starts(tmp_path, settings, message):
    with pytest.raises(wm.BadInput, match=message):
        loop(tmp_path / "run", settings)
    assert not (tmp_path / "run").exists()


def test_evolution_on_real_episodes_counts_its_steps_and_extends_exactly(tmp_path):
    real = LEARNS_MATCH | {"controller.objective": "real", "controller.number_of_samples": 1}
    real |= {"rnn.batches": 1, "controller.number_of_evaluations": 1, "collect.steps": 100}
    real |= {"controller.max_generations": 12, "controller.save_every": 4}
    straight = train(tmp_path / "straight", real)
    assert straight["real"]["mean"] > 18
    assert straight["real_steps"] == 100 + 12 * (16 + 2) * 20 + 3 * 2 * 20
    train(tmp_path / "run", real | {"controller.max_generations": 5})
    extended = train(tmp_path / "run", real | {"workers": 2}, debug=False)
    assert all(extended[key] == straight[key] for key in ("controller_sha256", "real_steps"))
    assert "real_steps_per_second" in metrics(tmp_path / "run", "controller")[0]


def test_real_evolution_and_a_loop_go_on_from_a_dreamt_controller(match_run, tmp_path):
    settings = LEARNS_MATCH | {"controller.max_generations": 1, "controller.sigma": 50}
    real = train(tmp_path / "real", settings | {"controller.objective": "real"}, load=match_run)
    looped = loop(tmp_path / "loop", settings | {"loop.max_rounds": 1}, load=match_run)
    for outcome in (real, looped):
        assert outcome["controller_sha256"] == results(match_run)["controller_sha256"]
    assert json.loads((tmp_path / "real/controller/stage.json").read_text())["summary"][
        "real_steps"
    ]
