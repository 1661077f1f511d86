"""`wm learn --pixels`, without a display."""

import gymnasium
import numpy as np
import pytest
from support import BRIEF_LEARN, SMALL_ENCODER, command

import wm
from wm.real.intervals import describe
from wm.run.folder import Run
from wm.run.results import remarks

BRIEF = BRIEF_LEARN | SMALL_ENCODER | {"env.time_limit": 10, "loop.max_rounds": 1}


def test_a_body_is_drawn_small_by_the_camera_that_follows_it(tmp_path):
    sets = [f"--set={key}={value}" for key, value in BRIEF.items()]
    arguments = ["learn", "dm_control/cheetah-run-v0", "--pixels", "--steps=200", "--debug", *sets]
    _, log = command(*arguments, cwd=tmp_path, env={"DISPLAY": ""})
    (run,) = (tmp_path / "runs").glob("*-pixels")
    assert "an image 18 x 18 x 3 (from 64 x 64 x 3)" in log
    assert Run(run).config().env.kwargs["render_kwargs"]["camera_id"] == 0


class Drawn(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    calls = []  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.calls.append("reset")
        return 0, {}

    def step(self, action):
        self.calls.append("step")
        return 0, float(action), False, False, {}

    def render(self):
        self.calls.append("render")
        return self.np_random.integers(255, size=(20, 20, 3), dtype=np.uint8)


def test_it_renders_once_for_each_decision(tmp_path):
    own = BRIEF | {"env.action_repeat": 2}
    wm.learn(f"{__name__}:Drawn", 200, output=tmp_path, overrides=own, pixels=True, debug=True)
    steps, resets, renders = map(Drawn.calls.count, ("step", "reset", "render"))
    assert steps > 50 and steps // 2 < renders <= resets + steps // 2


def test_pygame_draws_quietly_and_the_agent_asks_for_its_frames(tmp_path, monkeypatch):
    for name in ("SDL_VIDEODRIVER", "XDG_RUNTIME_DIR", "DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    sets = [f"--set={key}={value}" for key, value in BRIEF.items()]
    arguments = ["learn", "CartPole-v1", "--pixels", "--steps=200", "-o", "run", "--debug", *sets]
    assert "error" not in command(*arguments, cwd=tmp_path)[1]
    with pytest.raises(wm.BadInput, match=r"takes the frames of env.render\(\)"):
        wm.load(tmp_path / "run").act(np.zeros(4))


def test_equal_test_episodes_get_a_remark():
    (remark,) = remarks({"real": describe([75, 75, 75])})
    assert "deterministic" in remark
    assert not remarks({"real": describe([75, 76])}) and not remarks({"real": describe([75])})


def test_logs_have_nothing_to_render(tmp_path):
    with pytest.raises(wm.BadInput, match="--pixels needs an environment"):
        wm.learn(data="plant.csv", pixels=True, output=tmp_path)
