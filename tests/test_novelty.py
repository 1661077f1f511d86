"""The bonus for states that are new to the model."""

import numpy as np
import pytest
import torch
from agent_parts import network, sequences
from test_learn import learn

from wm.agent.experience import Experience
from wm.agent.explore import fit_novelty, novelty_weight
from wm.agent.recipe import Recipe
from wm.models import State
from wm.run.folder import Run
from wm.run.history import round_folder
from wm.run.stage import StageFolder

RECIPE = Recipe(novelty=0.5, novelty_decisions=1000, largest_novelty=5, regression_starts=2048)


@pytest.mark.parametrize("memory", [None, "lstm"])
def test_unseen_states_gain_up_to_a_limit_and_real_steps_nothing_on_average(memory):
    rng, model = np.random.default_rng(0), network(3, memory=memory)
    z, actions = rng.normal(0, [1, 1, 0.01], (2000, 2, 3)), rng.uniform(-1, -0.8, (2000, 1, 1))
    experience = Experience(sequences(z, actions), model, RECIPE, rng)
    novelty = fit_novelty(model, experience, 2, RECIPE, rng)

    def bonus(z):
        state = State(torch.tensor(z[:, 0], dtype=torch.float32), *model.blank(len(z)))
        taken = torch.tensor(actions[:, 0], dtype=torch.float32)
        after = State(torch.tensor(z[:, 1], dtype=torch.float32), *model.observe(state, taken))
        return novelty(state, taken, after)

    assert bonus(z).mean() == pytest.approx(0, abs=0.1)
    assert bonus(np.add(z, [0, 0, 3])).mean() > 1
    assert bonus(100 * z).max() == 2 * (5 - 1)


def weight(episodes, rewards, terminated=False):
    """After so many episodes of 10 steps."""
    rewards = np.resize(rewards, (episodes, 10))
    data = sequences(np.zeros((episodes, 11, 1)), None, rewards, terminated)
    return novelty_weight(data, 10 * episodes, RECIPE)


def test_it_has_the_units_of_the_rewards_and_fades():
    found = [weight(episodes, [30, -30]) for episodes in (10, 50, 100, 200)]
    assert found == pytest.approx([15 * 0.9, 15 * 0.5, 0, 0])


@pytest.mark.parametrize(("reward", "terminated"), [(0, False), (0, True), (-1, False)])
def test_it_never_fades_while_all_play_is_paid_alike(reward, terminated):
    assert weight(10, reward, terminated) == weight(200, reward, terminated) == 0.5


@pytest.mark.parametrize("reward", [1, -1])
def test_a_steady_reward_is_something_to_seek_once_episodes_end(reward):
    assert weight(200, reward, terminated=True) == 0


@pytest.mark.parametrize("novelty", [0, 0.5])
def test_a_run_without_any_reward_still_tells_candidates_apart(tmp_path, novelty):
    own = {"env.kwargs.scale": 0, "agent.novelty": novelty, "agent.novelty_decisions": 100}
    learn(tmp_path, 1400, "toy_envs:Match-v0", own | {"loop.max_rounds": 1})
    fitness = StageFolder(round_folder(Run(tmp_path), 1)).finished().summary["fitness"]
    assert (fitness["max"] - fitness["min"] > 1e-3) == bool(novelty)
