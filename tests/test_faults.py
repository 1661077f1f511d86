"""A fault of the environment cuts its episode, and ends a run only if it is frequent."""

import re

import numpy as np
import pytest
from support import BRIEF_LEARN, train
from test_budget import calls

import wm
from wm.real.faults import FaultWatch
from wm.run.folder import Run
from wm.run.results import table
from wm.run.world import World
from wm.seeds import Purpose

ENV = "toy_envs:Unreliable"
NAMED = {
    "observation": "observation that holds NaN",
    "first": "observation that holds NaN",
    "reward": "reward that is NaN or infinite",
    "step": "OSError: the sensor is unplugged",
    "reset": "OSError: the sensor is unplugged",
}


def kwargs_of(folder, fault, chance, **others):
    return {"meter": str(folder / "meter"), "fault": fault, "chance": chance} | others


def learn(folder, kwargs, steps=1000, overrides=None, output="run", debug=True, **options):
    own = BRIEF_LEARN | {"agent.model": "feed_forward", "env.kwargs": kwargs} | (overrides or {})
    return wm.learn(ENV, steps, output=folder / output, overrides=own, debug=debug, **options)


def faults(folder):
    """The purposes of their episodes. The first reset only tries the environment."""
    path = folder / "meter.faults"
    seeds = [int(seed) for seed in path.read_text().split()]
    path.unlink()
    return [seed >> 27 for seed in seeds if seed > 100]


@pytest.mark.parametrize("fault", NAMED)
def test_a_fault_now_and_then_is_counted_and_named(tmp_path, fault):
    in_reset = fault in ("reset", "first")
    own = {"env.time_limit": 20, "agent.validation_share": 1, "agent.test_episodes": 9}
    learned = learn(tmp_path, kwargs_of(tmp_path, fault, 0.25 if in_reset else 0.015), 2000, own)
    met = faults(tmp_path)
    assert set(met) == {Purpose.COLLECT, Purpose.SELECT, Purpose.TEST}
    assert learned["faults"] == len(met) and NAMED[fault] in table(learned)
    assert learned["real_steps"] == calls(tmp_path) <= 2000
    assert np.isfinite([learned[name]["mean"] for name in ("real", "random")]).all()

    store = World.latest(Run(tmp_path / "run")).store
    episodes = [store.read(entry) for entry in store.entries]
    lost = 0 if in_reset else met.count(Purpose.COLLECT)
    assert sum(len(x.actions) for x in episodes) == calls(tmp_path, Purpose.COLLECT) - lost
    assert all(np.isfinite([*x.rewards, *x.observations["vector"][:, 0]]).all() for x in episodes)
    assert not any(x.terminated for x in episodes)

    again = wm.evaluate(tmp_path / "run", episodes=10, debug=True)
    assert again["faults"] == len(faults(tmp_path)) > 0
    whole = again["real"]["episodes"] + again["random"]["episodes"]
    assert whole == 20 - (0 if in_reset else again["faults"])


@pytest.mark.parametrize(
    ("fault", "stage", "overrides"),
    [
        ("observation", None, {"controller.validation_episodes": 5}),
        ("step", "loop", {"loop.max_rounds": 2, "loop.round_steps": 100, "loop.clip_every": 0}),
        ("render", None, {"env.render": True}),
        ("reward", None, {"controller.objective": "real", "controller.max_generations": 1}),
    ],
)
def test_so_it_is_in_the_papers_pipeline(tmp_path, fault, stage, overrides):
    own = {"env.id": ENV, "env.kwargs": kwargs_of(tmp_path, fault, 0.015), "env.time_limit": 20}
    trained = train(tmp_path / "run", own | overrides | {"evaluation.episodes": 10}, stage=stage)
    assert trained["faults"] == len(faults(tmp_path)) > 3
    assert np.isfinite(trained["real"]["mean"])


def test_a_rare_fault_does_not_end_a_task_without_end(tmp_path):
    kwargs = kwargs_of(tmp_path, "observation", 1e-3, length=None)
    assert learn(tmp_path, kwargs, 20_000, {"agent.round_steps": 4000})["faults"] > 10


def test_a_validation_seed_that_fails_is_replaced(tmp_path):
    kwargs = kwargs_of(tmp_path, "observation", 0.02, purposes=[Purpose.SELECT])
    own = {"agent.validation_share": 1, "agent.validation_episodes": 3, "env.time_limit": 20}
    learn(tmp_path, kwargs, 1500, own)
    failed = (tmp_path / "meter.faults").read_text().split()
    assert len(failed) == len(set(failed)) > 0


def test_a_clip_that_cannot_be_rendered_costs_its_steps_and_no_more(tmp_path, caplog):
    own = {"loop.clip_every": 2, "env.time_limit": 20, "workers": 1}
    learned = learn(tmp_path, kwargs_of(tmp_path, "render", 1), 600, own, debug=False)
    assert "No clip of round 2: OSError: the sensor is unplugged" in caplog.text
    assert learned["real_steps"] == calls(tmp_path) <= 600


@pytest.mark.parametrize(
    "when",
    [{}, {"after": 3000}, {"purposes": [Purpose.SELECT]}, {"purposes": [Purpose.TEST]}],
    ids=["always", "in later rounds", "in validation", "in the test"],
)
def test_frequent_faults_end_the_run_with_their_cause(tmp_path, when):
    with pytest.raises(wm.RunFailed, match=r"(?s)too often.*same command.*sensor is unplugged"):
        learn(tmp_path, kwargs_of(tmp_path, "step", 0.5, **when), 5000, {"env.time_limit": 20})
    assert len(faults(tmp_path)) < 15


def test_a_long_sound_past_hides_no_outage():
    watch = FaultWatch()
    for _ in range(10_000):
        watch.see([], 1000, True)
    with pytest.raises(wm.RunFailed, match="13 times in 1,300 steps"):
        for _ in range(20):
            watch.see(["it broke"], 100, False)


def test_a_failed_run_can_be_used_and_goes_on_after_the_outage(tmp_path):
    run, mended = tmp_path / "run", tmp_path / "mended"
    kwargs = kwargs_of(tmp_path, "step", 1, after=650, mended=str(mended))
    with pytest.raises(wm.RunFailed):
        learn(tmp_path, kwargs)
    with pytest.raises(wm.RunFailed, match="fails too often"):
        wm.evaluate(run, debug=True)
    mended.touch()
    assert wm.evaluate(run, episodes=2, debug=True)["real"]["episodes"] == 2
    wm.export(run, tmp_path / "agent.safetensors")
    assert wm.load(tmp_path / "agent.safetensors").act([1.0]) == wm.load(run).act([1.0])
    wm.diagnose(run)
    assert re.search("<svg|<img", (run / "report.html").read_text())
    dream = wm.DreamEnv(run)
    dream.reset(seed=0)
    assert np.isfinite(dream.step([0.5])[1])
    outside = calls(tmp_path, Purpose.TEST)
    learned = learn(tmp_path, kwargs)
    assert learned["real_steps"] == calls(tmp_path) - outside <= 1000


@pytest.mark.parametrize("after", [150, 490], ids=["in the prefill", "in a round"])
def test_mending_a_crash_loses_no_step(tmp_path, after):
    with pytest.raises(wm.RunFailed):
        learn(tmp_path, kwargs_of(tmp_path, "step", 1, after=after))
    sound = calls(tmp_path, Purpose.COLLECT) - faults(tmp_path).count(Purpose.COLLECT)
    learned = learn(tmp_path, kwargs_of(tmp_path, "step", 0), output="new", data=tmp_path / "run")
    assert sound <= learned["reused_steps"] <= sound + 1
