"""Reading a plant's description, calling its baseline, and the rules of the verdict."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wm
from wm.config import CollectConfig, EnvConfig
from wm.config.schema import PlantConfig
from wm.envs import probe_env
from wm.envs.plant import plant_of
from wm.real.baseline import UsersController
from wm.run.verdict import verdict

NAMES = ("Level (m)", "T<in")


@pytest.fixture(scope="module")
def interface():
    own = probe_env(EnvConfig(id="toy_plants:Tank"), CollectConfig())
    return replace(own, observation_columns=NAMES, action_columns=("valve.1",))


def limits(interface, *texts):
    return [str(x) for x in plant_of(PlantConfig(limits=list(texts)), interface).limits]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (" level  (M) <= 3.5", ["Level (m)<=3.5"]),
        ("-1e3<Level (m)", ["Level (m)>=-1000"]),
        ("2 <= T<in <= 4", ["T<in<=4", "T<in>=2"]),
        ("4>=observation/1", ["T<in<=4"]),
        ("cost<=0", []),
    ],
)
def test_a_limit_as_people_write_it(interface, text, read):
    assert limits(interface, text) == read


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": ["Level (m)=3"]}, "should be like temp<=332"),
        ({"limits": ["Level (m)<=nan"]}, "should be like"),
        ({"limits": ["Levl (m)<=3"]}, r"did you mean 'Level \(m\)'"),
        ({"limits": ["4<=T<in<=2"]}, "leave no room"),
        ({"limits": ["valve.1<=2"]}, "is an action; --action-bounds"),
        ({"limits": ["T<in<=2"], "external": ["T<in"]}, "as it is external"),
        ({"max_change": ["valve.1=0"]}, "with a number above 0"),
        ({"max_change": ["valve.1=1e-9"]}, "too small"),
        ({"max_change": ["pump=1"]}, "no action is named 'pump'"),
    ],
)
def test_a_bad_description_names_its_cause(interface, settings, message):
    with pytest.raises(wm.BadInput, match=message):
        plant_of(PlantConfig(**settings), interface)


PIECES = st.lists(st.sampled_from([*NAMES, "valve.1", *"<>= -.e1", "inf", "cost"]), min_size=1)


@given(PIECES.map("".join).filter(str.strip))
def test_any_limit_is_refused_or_reads_back_as_itself(interface, text):
    try:
        read = limits(interface, text)
    except wm.BadInput as error:
        assert error.key == "plant.limits"
    else:
        assert limits(interface, *read) == read


@given(st.floats(1e-3, 9), st.floats(-1, 1, width=32), st.sampled_from([-1, 1]))
def test_the_max_change_outlasts_rounding(interface, most, before, wanted):
    plant = plant_of(PlantConfig(max_change=[f"valve.1={most!r}"]), interface)
    after = plant.within_max_change(np.float32([wanted]), np.float32([before]))
    first, second = (float(interface.action.to_env(x)[0]) for x in (np.float32([before]), after))
    assert abs(second - first) <= most


class Counting:
    def __init__(self):
        self.count = 5

    def reset(self):
        self.count = 0

    def act(self, seen):
        self.count += 1
        return [self.count]


class Recurrent:
    def predict(self, observation, state=None, deterministic=False):
        count = (state or 0) + deterministic
        return np.array([count]), count


@pytest.mark.parametrize("source", [Counting, Counting(), Recurrent(), f"{__name__}:Counting"])
def test_each_episode_has_a_baseline_of_its_own(interface, source):
    baseline, seen = UsersController(source, interface), {"vector": np.zeros((2, 2), np.float32)}
    state = baseline.start([0, 1])
    baseline.act(seen, state)
    baseline.restart(state, 1, 2)
    actions, _ = baseline.act(seen, state)
    np.testing.assert_allclose([interface.action.to_env(x) for x in actions], [[2], [1]], atol=1e-5)


@pytest.mark.parametrize(
    ("interval", "own", "other", "word"),
    [
        ([1, 3], 0, 0, "better"),
        ([-1, 3], 0, 0, "unclear"),
        ([-3, -1], 0, 0, "worse"),
        ([1, 3], 2, 0, "worse"),
        ([-3, -1], 0, 2, "unclear"),
        ([None, None], 0, 0, "unclear"),
    ],
)
def test_limits_come_before_the_gain(interval, own, other, word):
    found = {"gain": {"ci95": interval, "over": "the baseline"}, "random": {"episodes": 0}}
    for name, count in {"real": own, "baseline": other}.items():
        found[name] = {"episodes": 30, "breaches": {"level<=1": count}}
    assert verdict(found).word == word
