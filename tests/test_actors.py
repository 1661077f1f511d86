"""The noise that a loop's actors add."""

import numpy as np
import pytest
from test_learn import learn

from wm.config.loading import read_config
from wm.data.episodes import EpisodeStore
from wm.errors import BadInput
from wm.models import ActionShape
from wm.real.noise import Exploration, NoisyPolicy


class Steady:
    """As a controller it plays 0, and as an explorer 1."""

    def start(self, seeds):
        pass

    def restart(self, state, row, seed):
        pass

    def act(self, observations, state, disturb=None):
        return disturb(np.zeros((1, 1))) if disturb else np.ones((1, 1)), state


@pytest.mark.parametrize(("strength", "ends"), [(0.3, (0.3, 0.3)), ([0.2, 0.6], (0.2, 0.6))])
def test_each_episode_keeps_a_strength_of_its_own_from_the_range(strength, ends):
    noisy, drawn = NoisyPolicy(Steady(), [Steady()], Exploration(strength), ActionShape(1)), []
    for seed in range(100):
        state = noisy.start([seed])
        first, second = (noisy.act({}, state)[0].item() for _ in range(2))
        assert first == second
        drawn.append(first)
    assert (min(drawn), max(drawn)) == pytest.approx(ends, abs=0.02)


class Fixed(Steady):
    def __init__(self, action):
        self.action = action

    def act(self, observations, state, disturb=np.asarray):
        return disturb(np.float32([self.action])), state


@pytest.mark.parametrize(("amount", "noise"), [(0, 0.15), (-0.4, 0.2), (-1, 0.5)])
def test_relative_noise_grows_with_the_action_and_never_vanishes(amount, noise):
    exploration = Exploration(0.5, relative=True)
    noisy = NoisyPolicy(Fixed([amount]), [Fixed([1])], exploration, ActionShape(1))
    assert noisy.act({}, noisy.start([0]))[0].item() == pytest.approx(amount + noise)


def test_only_an_observation_that_repeats_within_an_episode_brings_random_choices():
    exploration = Exploration([0, 1], skew=1000, boredom=0.1)
    noisy = NoisyPolicy(Fixed([0]), [Fixed([1])], exploration, ActionShape(1, (2,)))

    def choices(readings):
        state = noisy.start([0])
        return [noisy.act({"vector": np.float32([[x]])}, state)[0].item() for x in readings]

    looping = choices([1, 2] * 20)
    assert looping[:2] == [0, 0]
    assert looping[20:] == [1] * 20
    assert choices(range(40)) == [0] * 40


@pytest.mark.parametrize("wrong", [[], [0.5], [0, 2], [0, True], [0, 0.5, 1]])
def test_a_range_is_two_shares(wrong):
    with pytest.raises(BadInput, match=r"loop\.exploration: .*\[from, to\]"):
        read_config({"env.id": "none", "loop.exploration": wrong})


def test_the_actors_noise_may_change_faster_than_the_prefills(tmp_path):
    own = {"collect.correlation": 0.95, "loop.correlation": 0, "loop.exploration": 1}
    learn(tmp_path, 1400, overrides=own)

    def correlation(folder):
        store = EpisodeStore(tmp_path / folder)
        actions = np.concatenate([store.read(entry).actions[:, 0] for entry in store.entries])
        return np.corrcoef(actions[:-1], actions[1:])[0, 1]

    assert correlation("collect") > 0.8 > 0.2 > abs(correlation("loop/round-0001/collect"))
