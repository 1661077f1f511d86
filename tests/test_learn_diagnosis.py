"""The diagnosis of `wm learn` is silent on a solved task, and else gives one cause and advice."""

import re
import shlex

import gymnasium
import pytest
from click.testing import CliRunner
from support import BRIEF_LEARN, QUIET

import wm
from wm.cli.commands import group
from wm.real.intervals import describe
from wm.run.folder import Run
from wm.run.results import table
from wm.run.verdict import verdict
from wm.tools.report.diagnosis import diagnose
from wm.tools.report.evidence import Evidence

CARDS = f"{__name__}:Cards"
FEW_ROUNDS = {"env.time_limit": 10, "collect.steps": 600, "agent.round_steps": 150}
BRIEF = BRIEF_LEARN | FEW_ROUNDS
LEARNS = QUIET | FEW_ROUNDS | {"agent.held_out_share": 0.3, "agent.validation_share": 0.5}
LEARNS |= {"agent.model_size": 16, "agent.model_first_updates": 100, "agent.model_updates": 5}
LEARNS |= {"agent.critic_width": 16, "agent.critic_first_updates": 50, "agent.critic_updates": 5}
LEARNS |= {"agent.features": 32, "agent.population": 256, "agent.regression_starts": 256}
LEARNS |= {"agent.first_generations": 30, "agent.generations": 2, "agent.batch_size": 4}
LEARNS |= {"agent.critic_batch_size": 128, "agent.trust_steps": 64}
LEARNS |= {"agent.discount": 0.5, "agent.novelty": 0, "agent.memory_channels": 0}


class Cards(gymnasium.Env):
    """Name the card, which is drawn at random. A hidden count ends the episode."""

    observation_space = action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, hit=1.0, miss=0.0, count=10, deaf=False, hidden=False, fatal=False, luck=1):
        self.hit, self.miss, self.count, self.luck = hit, miss, count, luck
        self.deaf, self.hidden, self.fatal = deaf, hidden, fatal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.count
        self.card = int(self.np_random.integers(4))
        return self.card, {}

    def step(self, action):
        wanted = self.np_random.integers(4) if self.hidden else self.card
        hit = (0 if self.deaf else action) == wanted and self.np_random.random() < self.luck
        self.left -= 1
        self.card = int(action if self.hidden else self.np_random.integers(4))
        ended = not self.left or (self.fatal and not hit)
        return self.card, self.hit if hit else self.miss, bool(ended), False, {}


def contrary(state, actions, after):
    """A reward term that makes the search seek the worst."""
    return -2.0 * (actions[..., 0] == state.z.argmax(-1))


def learn(run, settings, steps=2000, **kwargs):
    own = settings | {f"env.kwargs.{name}": value for name, value in kwargs.items()}
    return wm.learn(CARDS, steps, output=run, overrides=own, debug=True)


def problems(results, **replaced):
    found = diagnose(Evidence(Run(results["run"])), results | replaced)
    for problem in found:
        assert not re.search(r"\b(agent|rnn|vae|collect|controller)\.\w", problem.advice)
    return found


def names(results, **replaced):
    return [problem.name for problem in problems(results, **replaced)]


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("cards") / "run", LEARNS)


def test_a_task_solved_at_once_raises_nothing(solved):
    """Its observations are random and owe nothing to the actions, and a count ends it."""
    assert solved["real"]["mean"] == 10 and solved["rounds"] >= 6
    assert Run(solved["run"]).summary("loop")["rounds"][2]["real"]["mean"] == 10
    assert names(solved) == []


def test_a_constant_reward_with_endings_raises_nothing(tmp_path):
    learned = learn(tmp_path, LEARNS, 1200, miss=1.0, fatal=True, count=99)
    assert learned["real"]["mean"] == 10
    assert names(learned) == []


def test_a_test_that_fails_by_chance_raises_nothing(tmp_path):
    """Even the best play gets nothing in a quarter of the episodes."""
    learned = learn(tmp_path, LEARNS | {"agent.round_steps": 300}, 2400, count=2, luck=0.5)
    agent = wm.load(tmp_path)
    for card in range(4):
        agent.reset()
        assert agent.act(card) == card
    assert names(learned) == []
    unlucky = {"real": describe([0, 0])}
    assert verdict(learned | unlucky).tone == "open" and names(learned, **unlucky) == []
    assert verdict(learned | {"real": describe([-1, -1])}).tone == "bad"
    assert names(learned, real=describe([0] * 50)) == ["test_below_training"]


def test_a_test_far_below_training_is_named_although_it_beats_random_play(solved):
    worse = {"real": describe([4, 5] * 10)}
    assert verdict(solved | worse).tone == "good"
    (problem,) = problems(solved, **worse)
    assert problem.name == "test_below_training" and "`--steps 4000`" in problem.advice
    assert names(solved, real=describe([8] * 20)) == []


def test_a_test_that_is_cut_short_is_compared_over_its_own_steps(solved):
    cut = {"cut_after": 3, "random": describe([0, 1, 1, 1]) | {"cut": 4}}
    short = solved | cut | {"real": describe([3, 3]) | {"cut": 2}}
    assert names(short) == []
    unclear = short | {"real": describe([3]) | {"cut": 1}}
    assert names(unclear) == []
    assert (table(unclear) + verdict(unclear).sentence).count("wm evaluate") == 1


@pytest.mark.parametrize(
    ("kwargs", "seen"),
    [
        ({"hit": 0.0, "count": 99}, "No reward was ever seen"),
        ({"hit": 0.0, "fatal": True}, "No reward was ever seen"),
        ({"hit": -0.1, "miss": -0.1, "count": 99}, "Every step has paid -0.1"),
        ({"miss": 1.0, "count": 7}, "Every step has paid 1"),
    ],
)
def test_rewards_that_say_nothing_are_the_only_problem(tmp_path, kwargs, seen):
    (problem,) = problems(learn(tmp_path, BRIEF, 900, **kwargs))
    assert problem.name == "no_signal" and seen in problem.seen


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"deaf": True}, "actions_ignored"),
        ({"hidden": True}, "constant_reward"),
        ({"hidden": True, "miss": 1.0, "fatal": True}, "constant_termination"),
    ],
)
def test_a_task_that_cannot_be_learned_gets_one_cause(tmp_path, kwargs, expected):
    assert names(learn(tmp_path, LEARNS, 1200, **kwargs)) == [expected]


def test_no_gain_on_random_play_is_named(tmp_path):
    """The model is sound. Where the test is too short to tell, the training episodes do."""
    learned = learn(tmp_path, LEARNS | {"agent.reward_terms": [f"{__name__}:contrary"]}, 1500)
    assert names(learned) == ["learning_stalled"]
    long = {"real": describe([2, 3] * 10)}
    assert verdict(learned | long).tone == "bad" and names(learned, **long) == ["learning_stalled"]
    short = {"real": describe([1, 3])}
    assert verdict(learned | short).tone == "open" and names(learned, **short) == [
        "learning_stalled"
    ]
    assert names(learned, real=describe([10]) | {"std": None, "ci95": [None, None]}) == []


def test_a_few_lucky_random_episodes_convict_no_controller(tmp_path):
    learned = learn(tmp_path, LEARNS | {"agent.reward_terms": [f"{__name__}:contrary"]}, 1500)
    random = describe([78, 92, -29])
    assert names(learned, random=random, real=describe([94, 95] * 25)) == []
    assert names(learned, random=random, real=describe([40, 41] * 25)) == ["learning_stalled"]


def test_a_gain_that_a_noisy_test_hides_raises_nothing(solved):
    noisy = {"real": describe([-20, 36] * 25), "random": describe([-20, 25] * 25)}
    assert verdict(solved | noisy).failed and names(solved, **noisy) == []


def test_the_verdict_follows_the_gains_interval_although_those_of_the_returns_overlap(solved):
    real, random = describe([0, 2] * 25), describe([-0.5, 1.5] * 25)
    assert real["ci95"][0] < random["ci95"][1]
    assert verdict(solved | {"real": real, "random": random}).word == "better"


def test_one_step_episodes_get_no_advice_about_repeats(tmp_path):
    (problem,) = problems(learn(tmp_path, BRIEF, 900, hit=0.0, count=1))
    assert problem.name == "no_signal" and "action_repeat" not in problem.advice


@pytest.mark.parametrize("limit", [{}, {"loop.max_rounds": 1}])
def test_the_advice_works_as_typed_and_is_printed_once(tmp_path, limit):
    settings = BRIEF | limit | {"env.kwargs.hit": 0, "logging.report": True}
    typed = ["learn", CARDS, "--steps", "1100", "-o", str(tmp_path), "--debug"]
    typed += [f"--set={key}={value}" for key, value in settings.items()]

    def printed(more=""):
        outcome = CliRunner().invoke(group, typed + shlex.split(more), catch_exceptions=False)
        lines = outcome.output.splitlines()
        assert outcome.exit_code == 0 and len(set(lines)) == len(lines)
        (diagnosis,) = (line for line in lines if line.startswith("diagnosis:"))
        return diagnosis, int(re.search(r"^rounds: (\d+)", outcome.output, re.M)[1])

    diagnosis, rounds = printed()
    go_on, repeat = re.findall(r"`(--.*?)`", diagnosis)
    assert printed(go_on)[1] > rounds
    if not limit:
        assert "action_repeat=8" in printed(repeat)[0]
        assert Run(tmp_path).config().env.action_repeat == 4
