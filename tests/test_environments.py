import re
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from support import LEARNS_MATCH, train
from toy_envs import ACTIONS

import wm
from wm.data.episodes import EpisodeStore
from wm.envs.actions import action_codec
from wm.envs.menu import menu_of
from wm.envs.observations import observation_codec
from wm.run.folder import Run

SUPPORTED = ["box", "matrix", "integers", "discrete", "multi_discrete", "multi_binary"]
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


@pytest.mark.parametrize(("observation", "action"), list(zip(SEEN, SUPPORTED * 2, strict=False)))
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
        ({"env.kwargs.observation": "nested_text"}, "Text at mission"),
        ({"env.kwargs.action": "unbounded"}, "needs finite bounds"),
        ({"env.kwargs.action": "tuple"}, "action space Tuple is not supported"),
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
    small |= {"controller.foresight": [], "controller.foresight_follow": 0}
    small |= {"controller.foresight_every": None, "controller.time_limit": 3, "loop.generations": 1}
    small |= {"loop.round_steps": 40, "loop.max_rounds": 1, "evaluation.episodes": 1}
    small |= {"logging.report": False}
    results = wm.train("carracing", tmp_path, stage="loop", overrides=small, debug=True)
    for folder in ("collect", "loop/round-0001/collect"):
        # The first step pays for the tiles under the car, and the next tile is far.
        assert {entry.steps for entry in EpisodeStore(tmp_path / folder).entries} == {10}
    assert results["real_steps"] == 100
    env = gymnasium.make("CarRacing-v3")
    action = wm.load(tmp_path).act(env.reset(seed=0)[0])
    assert env.action_space.contains(action)
    assert np.isclose(Run(tmp_path).config().env.actions, action).all(1).any()


@given(
    st.integers(8, 90), st.integers(8, 90), st.sampled_from([1, 3, 4]), st.booleans(), st.booleans()
)
def test_one_picture_in_any_form_gives_one_frame(height, width, channels, first, floats):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, channels), dtype=np.uint8)
    plain = observation_codec(spaces.Box(0, 255, pixels.shape, np.uint8), pixels)
    other = np.moveaxis(pixels, 2, 0) if first else pixels
    other = (other / 127.5 - 1).astype(np.float32) if floats else other
    space = spaces.Box(*((-1, 1) if floats else (0, 255)), other.shape, other.dtype)
    frame = observation_codec(space, other).encode(other)["image"]
    assert frame.shape == plain.image_shape
    assert max(frame.shape[:2]) == min(64, max(height, width))
    np.testing.assert_array_equal(frame, plain.encode(pixels)["image"])


def test_crop_resize_and_key():
    screen = np.zeros((40, 40, 3), np.uint8)
    screen[10:20, 20:] = 200
    space = spaces.Dict(screen=spaces.Box(0, 255, screen.shape, np.uint8), name=spaces.Text(3))
    codec = observation_codec(space, {"screen": screen}, "screen", [10, 30, 0, 40], [2, 4])
    assert codec.encode({"screen": screen})["image"][..., 0].tolist() == [[0, 0, 200, 200], [0] * 4]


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


def test_unbounded_floats_are_not_ruined_as_pictures():
    values = np.random.default_rng(0).normal(size=(10, 12)).astype(np.float32) * 1000
    codec = observation_codec(spaces.Box(-np.inf, np.inf, values.shape), values)
    assert np.array_equal(codec.encode(values)["vector"], values.ravel())
    image = values[..., None]
    codec = observation_codec(spaces.Box(-np.inf, np.inf, image.shape), image)
    assert np.corrcoef(codec.encode(image)["image"].ravel(), image.ravel())[0, 1] > 0.999
    with pytest.raises(wm.BadInput, match="true bounds"):
        codec.encode(100 * image)
