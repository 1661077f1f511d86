import re
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from support import LEARNS_MATCH, command, train
from toy_envs import ACTIONS

import wm
from wm.config.document import Node
from wm.data.episodes import EpisodeStore
from wm.envs.actions import action_codec
from wm.envs.menu import menu_of
from wm.run.folder import Run
from wm.run.learn.request import learning_request

SUPPORTED = ["box", "matrix", "integers", "discrete", "multi_discrete", "multi_binary"]
NESTED = ["tuple", "dict"]
SEEN = [
    "rgb",
    "grey",
    "channels_first",
    "unbounded_image",
    "huge_vector",
    "scalar",
    "discrete",
    "nested",
]


@pytest.mark.parametrize(
    ("observation", "action"), list(zip(SEEN, SUPPORTED + NESTED, strict=False))
)
@pytest.mark.filterwarnings("ignore:.*WARN")
def test_any_spaces_run_to_the_report_and_make_a_valid_dream(tmp_path, observation, action):
    kwargs = {"observation": observation, "action": action}
    settings = {"env.id": "toy_envs:Spaces-v0", "env.kwargs": kwargs, "logging.report": True}
    assert np.isfinite(train(tmp_path, settings)["dream"]["mean"])
    dream = wm.DreamEnv(tmp_path)
    check_env(dream)
    assert dream.action_space == ACTIONS[action]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.kwargs.observation": "text"}, "observation space Text is not supported"),
        ({"env.kwargs.action": "unbounded"}, "needs finite bounds"),
        ({"env.kwargs.action": "text"}, "action space Text is not supported"),
        ({"env.kwargs.action": "dict", "env.actions": [0, 1]}, "env.actions: cannot list Dict"),
        ({"env.kwargs.action": "dict", "rnn.forecasts": [2]}, "rnn.forecasts: .* mixed actions"),
        ({"env.read.eye": "vector"}, "env.read: no entry 'eye': there is only observation"),
        ({"env.read.observation": "image"}, "env.read: 'observation' holds categories"),
        ({"env.read.observation": [1, 1]}, "env.read.observation: should be vector, image"),
        ({"env.wrappers": ["Nothing"]}, "env.wrappers: Nothing: AttributeError"),
        ({"env.wrappers": [{"ClipReward": 3}]}, "env.wrappers: each wrapper should be"),
        ({"env.id": "builtins:dict"}, "should give one gymnasium.Env; got dict"),
        ({"env.id": "odd_envs:OldReset"}, "old gym API: its `reset` returns one value"),
        ({"env.id": "odd_envs:OldSeeding"}, "old gym API: .* keyword argument 'seed'"),
        ({"env.id": "odd_envs:NotGymnasium"}, "old gym API: it is not a gymnasium.Env"),
        ({"env.id": "object/Walk"}, "was a Python object, .* Pass it again"),
        ({"data.sources": "nowhere"}, "nowhere does not exist"),
        ({"env.kwargs.colour": 1}, "env.kwargs: .* unexpected keyword argument 'colour'"),
        ({"env.kwargs.observation": "rgb", "env.crop": [0, 31, 0, 5]}, "env.crop: reaches outside"),
        ({"env.kwargs.observation": "nested", "env.observation_key": "ear"}, "has eye, rest"),
        ({"env.resize": [8, 8]}, "env.resize: the observation holds no image"),
        ({"env.render": True}, "env.render: .* renders no"),
        ({"collect.policy": "suggested"}, "collect.policy: .* no method suggest_action"),
        ({"env.actions": [-5, 99]}, r"env.actions: \[99\] is not in Discrete"),
        ({"env.actions": [-5, -4.5]}, r"env.actions: \[-4.5\] is not in Discrete"),
        ({"env.actions": [-5, [1, 1]]}, r"env.actions: \[1, 1\] has 2 numbers, and .* takes 1"),
        ({"env.actions": [1, [1]]}, "env.actions: .*two or more different actions"),
        ({"collect.mirror": [1, 2, 0]}, "collect.mirror: .*should swap actions in pairs"),
        ({"collect.mirror": [0, 2, 1]}, "collect.mirror: can mirror pictures only"),
        ({"collect.mirror": [1, 0], "env.kwargs.observation": "rgb"}, "mirror: needs 3 numbers"),
        (
            {"collect.mirror": [0], "env.kwargs": {"observation": "rgb", "action": "box"}},
            "collect.mirror: needs Discrete actions",
        ),
        ({"rnn.pointer_grid": [4, 4]}, "rnn.pointer_grid: needs a Box"),
        ({"env.id": "CartPol-v1"}, "unknown environment CartPol-v1; did you mean CartPole-v1"),
        ({"env.id": "nowhere:Env-v0"}, "no module named 'nowhere'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*WARN")
def test_what_cannot_work_is_refused_before_a_folder_is_made(tmp_path, settings, message):
    with pytest.raises(wm.BadInput, match=message):
        train(tmp_path / "run", {"env.id": "toy_envs:Spaces-v0"} | settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("module", "env_id", "extra"),
    [
        ("vizdoom", "vizdoom.gymnasium_wrapper:VizdoomTakeCover-v1", "doom"),
        ("Box2D", "LunarLander-v3", "box2d"),
    ],
)
def test_a_missing_extra_comes_with_its_install_command(
    tmp_path, monkeypatch, module, env_id, extra
):
    for name in [name for name in sys.modules if module.lower() in name.lower()]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(wm.BadInput, match=re.escape(f"pip install '.[{extra}]'")):
        train(tmp_path / "run", {"env.id": env_id})


@given(st.sampled_from(SUPPORTED), st.lists(st.floats(width=32), min_size=4, max_size=4))
def test_every_action_lies_in_its_space_unless_it_is_nan(name, numbers):
    codec = action_codec(ACTIONS[name])
    if np.isnan(numbers[: codec.size]).any():
        with pytest.raises(wm.RunFailed, match="an action is NaN"):
            codec.to_env(np.array(numbers[: codec.size]))
        return
    action = codec.to_env(np.array(numbers[: codec.size]))
    assert ACTIONS[name].contains(action)
    np.testing.assert_allclose(codec.to_env(codec.from_env(action)), action, rtol=1e-5, atol=1e-6)


@given(st.sampled_from(SUPPORTED), st.integers(0, 1000))
def test_a_menu_offers_its_actions_and_no_others(name, seed):
    space = ACTIONS[name]
    space.seed(seed)
    menu = sorted({tuple(np.ravel(space.sample()).tolist()) for _ in range(6)})
    codec = menu_of(action_codec(space), menu)
    assert (codec.size, codec.categories, codec.space()) == (1, (len(menu),), space)
    for index, entry in enumerate(menu):
        action = codec.to_env(codec.from_uniform(np.array([(index + 0.5) / len(menu)])))
        assert space.contains(action)
        assert (tuple(np.ravel(action)), codec.from_env(action).tolist()) == (entry, [index])


def test_a_menu_may_name_a_bound_and_takes_other_actions_as_the_nearest():
    codec = menu_of(action_codec(spaces.Box(-0.7, 0.7, (1,))), [[-0.7], [0], [0.7]])
    assert [codec.from_env([x])[0] for x in (-5, -0.3, 0.4)] == [0, 1, 2]
    with pytest.raises(wm.BadInput, match="is not in Box"):
        menu_of(codec.whole, [[0], [1e300]])


def test_a_loop_drives_carracing_from_its_menu_and_cuts_stalled_episodes(tmp_path):
    pytest.importorskip("Box2D")
    small = {"env.time_limit": 20, "collect.steps": 60, "collect.patience": 9}
    small |= {"vae.batches": 2, "rnn.batches": 2, "controller.max_generations": 1}
    small |= {"controller.population_size": 4, "controller.time_limit": 3, "loop.generations": 1}
    small |= {"loop.round_steps": 40, "loop.max_rounds": 1, "evaluation.episodes": 1}
    small |= {"logging.report": False, "loop.validation_episodes": 0, "loop.clip_every": 0}
    small |= {"controller.validation_episodes": 0, "loop.lag": 0}
    menu = [[0, 0, 0], [-0.6, 0.1, 0], [0.6, 0.1, 0], [0, 0.4, 0]]
    env = {"id": "CarRacing-v3", "actions": menu, "action_repeat": 4, "resize": [48, 48]}
    results = wm.train({"env": env}, tmp_path, stage="loop", overrides=small, debug=True)
    for folder in ("collect", "loop/round-0001/collect"):
        # The first step pays for the tiles under the car, and the next tile is far.
        assert {entry.steps for entry in EpisodeStore(tmp_path / folder).entries} == {10}
    assert results["real_steps"] == 100
    env = gymnasium.make("CarRacing-v3")
    action = wm.load(tmp_path).act(env.reset(seed=0)[0])
    assert env.action_space.contains(action)
    assert np.isclose(Run(tmp_path).config().env.actions, action).all(1).any()


def test_the_preset_carracing_runs_the_agent_and_so_does_its_print(tmp_path):
    pytest.importorskip("Box2D")
    (tmp_path / "mine.yaml").write_text(command("config", "carracing", cwd=tmp_path)[0])
    steps = Node(None, "--steps")
    preset, printed = (
        learning_request(None, steps, tmp_path / "run", {}, name, debug=True).config
        for name in ("carracing", tmp_path / "mine.yaml")
    )
    assert printed == preset
    assert (preset.method, preset.loop.max_steps, preset.env.actions) == ("agent", 300_000, [])


def test_rendered_frames_on_request(tmp_path):
    train(tmp_path, {"env.id": "CartPole-v1", "env.render": True, "env.resize": [16, 24]})
    assert wm.DreamEnv(tmp_path).observation_space.shape == (16, 24, 3)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, -3e7), (1e-6, 0)])
def test_rewards_of_any_sign_and_scale_are_learned(tmp_path, scale, shift):
    results = train(tmp_path, LEARNS_MATCH | {"env.kwargs": {"scale": scale, "shift": shift}})
    assert (results["real"]["mean"] - 20 * shift) / scale > 18


def test_take_cover_runs_and_leaves_the_working_directory_alone(tmp_path, monkeypatch):
    pytest.importorskip("vizdoom")
    monkeypatch.chdir(tmp_path)
    wm.train(
        "doom", "run", stage="collect", overrides={"collect.steps": 300, "logging.report": False}
    )
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    with np.load(next((tmp_path / "run").rglob("*.npz"))) as episode:
        assert episode["image"].shape[1:] == (16, 64, 3)
        assert episode["reward"][0] == 4


def test_dodge_is_a_valid_environment_whose_frames_hide_the_slant():
    env = gymnasium.make("wm/Dodge-v0").unwrapped
    check_env(env)
    slants = {}
    for seed in range(1500):
        frame, _ = env.reset(seed=seed)
        slants.setdefault(frame.tobytes(), set()).add(env.drift)
    assert np.mean([len(seen) for seen in slants.values()]) > 3


@given(st.sampled_from(NESTED), st.integers(0, 1000))
def test_nested_actions_go_there_and_back(name, seed):
    space, codec = ACTIONS[name], action_codec(ACTIONS[name])
    ours = codec.from_uniform(np.random.default_rng(seed).random(codec.size))
    assert space.contains(codec.to_env(ours))
    np.testing.assert_allclose(codec.from_env(codec.to_env(ours)), ours, atol=1e-6)
    assert not (ours[: len(codec.categories)] % 1).any()
