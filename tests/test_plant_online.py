"""Learning on the plant itself, from a baseline or within limits."""

import numpy as np
import pytest
from support import results, until_finished
from toy_plants import QUICK, STEPS, Tank, sluggish

import wm

OWN = QUICK | {"env.time_limit": STEPS, "agent.round_steps": 240, "collect.steps": 480}
BRIEF = OWN | {"agent.model_first_updates": 20, "agent.generations": 2}


class Watched(Tank):
    steps = []  # noqa: RUF012  (Copies of an instance share it.)

    def step(self, action):
        seen = [self.level, self.wanted]
        outcome = super().step(action)
        self.steps.append([*seen, float(action[0]), self.level])
        return outcome


def watched(folder, steps, own, env=Watched, **plant):
    """The results, and of every real step the observation, the action and the next level."""
    Watched.steps.clear()
    found = wm.learn(env, steps, output=folder, overrides=own, debug=True, **plant)
    return found, np.transpose(Watched.steps)


def test_it_improves_on_the_baseline_and_never_breaks_the_limit(tmp_path):
    plant = {"baseline": sluggish, "external": ["observation/1"], "limit": ["observation/0<=6.2"]}
    found, (level, wanted, valve, after) = watched(tmp_path, 2400, OWN, **plant)
    assert found["real_steps"] == len(valve) <= 2400
    departures = np.abs(valve - sluggish([level, wanted])[0])
    assert 0.2 < departures[:480].max() <= 0.5 + 1e-5 < departures.max()
    assert after.max() <= 6.2 and "breaches" not in found
    assert found["gain"]["over"] == "the baseline" and found["random"]["episodes"] == 0
    tested = wm.evaluate(tmp_path, env=Tank, episodes=20, baseline=sluggish, debug=True)
    assert tested["verdict"] == "better"


def test_every_broken_limit_and_every_cost_is_counted(tmp_path):
    plant = {"baseline": sluggish, "limit": ["observation/0>=4.8"]}
    found, (*_, after) = watched(tmp_path, 1000, BRIEF, Watched(costly_above=5.2), **plant)
    counts = {"observation[0]>=4.8": (after < 4.8).sum(), "cost": (after > 5.2).sum()}
    assert found["breaches"] == counts and min(counts.values()) > 10


def test_with_a_limit_alone_it_starts_from_rest(tmp_path):
    _, (*_, valve, _) = watched(tmp_path, 1000, BRIEF, limit=["observation/0<=9"])
    assert np.abs(valve[:480] - 5).max() <= 0.5 + 1e-5


def test_the_max_change_holds_in_every_real_step(tmp_path):
    _, (level, _, valve, after) = watched(tmp_path, 1000, BRIEF, max_change={"action": 0.25})
    moves = np.abs(np.diff(valve))[level[1:] == after[:-1]]
    assert 0.24 < moves.max() <= 0.25


def test_an_interrupted_run_ends_with_the_same_controller(tmp_path):
    def learn(name, callback=None):
        options = {"output": tmp_path / name, "overrides": BRIEF, "debug": True}
        plant = {"baseline": "toy_plants:sluggish", "max_change": {"action": 1}}
        wm.learn("toy_plants:Tank", 1400, callback=callback, **options, **plant)

    met = set()

    def interrupt(figures):
        if figures["round"] not in met:
            met.add(figures["round"])
            raise KeyboardInterrupt

    learn("whole")
    until_finished(tmp_path / "broken", lambda: learn("broken", interrupt))
    whole, broken = (results(tmp_path / name) for name in ("whole", "broken"))
    assert len(met) > 1 and whole["controller_sha256"] == broken["controller_sha256"]
    assert whole["gain"] == broken["gain"]


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        ({"baseline": lambda seen: 1 / 0}, "failed on an observation: ZeroDivisionError"),
        ({"baseline": lambda seen: [1, 2]}, r"it gave \[1, 2\]"),
        ({"baseline": "toy_plants:missing"}, "the baseline cannot be used"),
        ({"baseline": "runs/none"}, "is neither a run"),
        ({"baseline": lambda seen, action: 0}, "cannot be used: .* missing a required argument"),
        ({"baseline": 3}, "baseline"),
        ({"limit": ["level<=3"]}, "no observed number is named 'level'; there are observation"),
    ],
)
def test_a_bad_description_gets_one_message(tmp_path, plant, message):
    with pytest.raises(wm.BadInput, match=message):
        wm.learn(Tank, 1000, output=tmp_path, overrides=BRIEF, debug=True, **plant)
