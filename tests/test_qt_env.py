import json
import re
import time

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from qt_apps import BUTTONS, FOLDER, NOTHING, PANEL, PANEL_KWARGS, at, line_of, play

from wm.gui.env import QtAppEnv
from wm.gui.html_coverage import write_html

RED = [255, 0, 0]


@pytest.fixture(scope="module")
def env():
    with QtAppEnv(**PANEL_KWARGS, timeout=30, render_mode="rgb_array") as env:
        yield env


def reached(env, text):
    return line_of(text) in env.covered_lines()[str(PANEL)]


@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|not having a spec)")
def test_follows_the_gymnasium_interface(env):
    assert env.observation_space.shape == (400, 301, 3)
    assert env.action_space.high.tolist() == [301, 400]
    assert env.metadata["pointer"] is True
    check_env(env, skip_close_check=True)


def test_reward_is_the_share_of_statements_new_in_this_episode(env):
    _, start = env.reset()
    total = len(env.covered_lines()[str(PANEL)]) / start["coverage"]
    assert env.step(NOTHING)[1] == 0
    _, reward, _, _, info = env.step(at("greet"))
    assert reward == pytest.approx(2 / total)  # two statements on five lines
    assert info["coverage"] == pytest.approx(start["coverage"] + reward)
    assert env.step(at("greet"))[1] == 0
    assert play(env, "greet")[1] == reward


def test_actions_are_floored_and_clipped(env):
    finding = play(env, [-5, -np.inf], [1e9, 400], [50.9, 39.9])[4]["finding"]
    assert finding["clicks"] == [[0, 0], [300, 399], [50, 39]]
    assert reached(env, "os.write(2")
    env.reset()
    with pytest.raises(ValueError, match="a point"):
        env.step([np.nan, 0])


def test_a_blocking_dialog_is_shown_and_takes_the_clicks(env):
    frame, *_ = play(env, "dialog")
    assert frame[110, 160].tolist() == RED
    assert not env.step(at("fail"))[2]
    assert not reached(env, '"answered"')
    frame, *_ = env.step([225, 175])
    assert frame[110, 160].tolist() != RED
    assert reached(env, '"answered"')


def test_a_dialog_larger_than_the_window_is_scaled_to_fit(env):
    frame, *_ = play(env, "big_dialog", [140, 190])
    assert frame[190, 140].tolist() == RED
    env.step([160, 210])
    assert reached(env, '"answered"')


def test_menus_and_submenus_take_clicks(env):
    assert play(env, "menu", [130, 110], [220, 110])[4]["finding"]["kind"] == "exception"


def test_a_click_outside_a_popup_only_closes_it(env):
    opened, *_ = play(env, "menu")
    closed, _, terminated, _, _ = env.step(at("fail"))
    assert not terminated
    assert (opened[100:120, 110:160] != closed[100:120, 110:160]).any()


def test_a_combo_list_takes_a_click_at_once_even_on_the_same_spot(env):
    play(env, [200, 10])
    assert not reached(env, '"chosen"')
    env.step([200, 10])
    assert reached(env, '"chosen"')


def test_animations_end_within_their_click(env):
    play(env, "slide")
    assert reached(env, "self.armed = True")


@pytest.mark.parametrize(
    ("button", "name", "text"),
    [
        ("fail", "exception-on_fail", "ValueError: process"),
        ("fail_in_thread", "exception-lambda", "KeyError"),
        ("fail_in_paint", "exception-paintEvent", "OverflowError"),
        ("segfault", "crash-on_segfault", "in on_segfault"),
        ("exit_badly", "crash-unknown", "status 3"),
    ],
)
def test_a_crash_ends_the_episode_with_a_finding(env, button, name, text):
    frame, _, terminated, _, info = play(env, "greet", button)
    finding = json.loads(json.dumps(info["finding"]))
    assert terminated
    assert frame in env.observation_space
    assert re.fullmatch(f"{name}-[0-9a-f]{{8}}", finding["name"])
    assert text in finding["traceback"]
    assert finding["clicks"] == [at("greet"), at(button)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(NOTHING)
    assert play(env, button)[4]["finding"]["name"] == finding["name"]


def test_names_follow_the_crash_site_and_not_the_route(env):
    routes = [["fail"], ["menu", [130, 110], [220, 110]], ["fail_elsewhere"]]
    direct, by_menu, other = (play(env, *route)[4]["finding"]["name"] for route in routes)
    assert direct == by_menu != other


def test_a_hang_is_a_finding_that_shrinks():
    with QtAppEnv(**PANEL_KWARGS, timeout=1.5) as env:
        frame, _, terminated, _, info = play(env, NOTHING, "spin")
        assert terminated
        assert frame in env.observation_space
        assert info["finding"]["name"].startswith("hang-on_spin-")
        assert "in on_spin" in info["finding"]["traceback"]
        assert env.shrink(info["finding"])[0]["clicks"] == [at("spin")]
        assert play(env, "greet")[1] > 0


@pytest.mark.parametrize("button", ["close", "quit", "exit"])
def test_quitting_ends_the_episode_without_a_finding(env, button):
    frame, reward, terminated, _, info = play(env, button)
    assert terminated
    assert reward > 0
    assert frame in env.observation_space
    assert "finding" not in info


def test_the_widget_monkey_aims_at_what_takes_clicks_now(env):
    rng = np.random.default_rng(0)
    env.reset()
    x, y = np.array([env.suggest_action(rng) for _ in range(400)]).T
    on_button = (x < 100) & (y < 20 * len(BUTTONS))
    on_combo = (x >= 150) & (x < 250) & (y < 20)
    assert len(set(y[on_button] // 20)) == len(BUTTONS)
    assert on_combo.sum() > 5
    assert 0.03 < (~on_button & ~on_combo).mean() < 0.14

    env.step(at("dialog"))
    points = np.array([env.suggest_action(rng) for _ in range(200)])
    assert 0.8 < ((points >= [200, 150]) & (points < [250, 200])).all(axis=1).mean() < 0.95


def test_the_widget_monkey_picks_rows_of_a_popup(env):
    rng = np.random.default_rng(0)
    play(env, [200, 10])
    x, y = np.array([env.suggest_action(rng) for _ in range(100)]).T
    inside = (x >= 150) & (x < 250) & (y < 66)
    assert inside.mean() > 0.75
    assert set(y[inside] // 22) == {0, 1, 2}


@pytest.mark.parametrize("size", [[900, 1301], [390, 64]])
def test_any_size_works(size):
    with QtAppEnv(**PANEL_KWARGS, size=size) as env:
        assert env.reset()[0].shape == (*size, 3)
        assert "finding" in env.step(at("fail"))[4]


def test_the_same_clicks_repeat_in_another_process_and_at_another_pace():
    def make():
        return gymnasium.make(
            "wm/QtApp-v0", factory="wm_sample_app:create_window", cover="wm_sample_app", timeout=30
        )

    rng = np.random.default_rng(1)
    with make() as first, make() as second:
        assert np.array_equal(first.reset()[0], second.reset()[0])
        steps, ended = [], False
        while not ended:
            action = first.unwrapped.suggest_action(rng)
            frame, reward, terminated, truncated, _ = first.step(action)
            steps.append((action, frame, reward))
            ended = terminated or truncated
        assert sum(reward > 0 for _, _, reward in steps) >= 8
        for count, (action, frame, reward) in enumerate(steps):
            time.sleep(0.6 if count in (5, 15) else 0)
            again, reward_again, *_ = second.step(action)
            assert np.array_equal(frame, again)
            assert reward == reward_again


def test_the_html_report_agrees_and_lists_files_never_imported(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    coverage = play(env, "greet")[4]["coverage"]
    write_html(FOLDER, env.covered_lines(), tmp_path / "html")
    index = (tmp_path / "html" / "index.html").read_text()

    def share(name):
        ratio = re.search(rf'{name}</a>.*?data-ratio="(\d+) (\d+)"', index, re.DOTALL)
        return int(ratio[1]) / int(ratio[2])

    assert share("panel.py") == pytest.approx(coverage)
    assert share("__init__.py") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["html"]
