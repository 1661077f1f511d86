"""The ways to name an environment."""

import os
import re
import subprocess
import sys
import threading

import gymnasium
import pytest
from odd_envs import Corridor
from support import ROOT, TINY, TINY_LEARN, command, config_file, contents, results, train

import wm
from wm.config import CollectConfig, EnvConfig
from wm.envs import probe_env
from wm.envs.objects import can_be_copied

BRIEF = TINY_LEARN | {"loop.max_rounds": 1, "rnn.batches": 5, "loop.updates_per_step": 0.05}
BRIEF |= {"controller.max_generations": 1, "loop.generations": 1, "rnn.value_batches": 2}


@pytest.mark.parametrize(
    ("env_id", "module", "install", "reading"),
    [
        ("ALE/Pong-v5", "ale_py", "'.[atari]'", "an image 64 x 49 x 3"),
        ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid", "image is a vector of 147; mission is l"),
        ("highway-fast-v0", "highway_env", "highway-env", "a vector of 25"),
        ("popgym-RepeatFirstEasy-v0", "popgym", "popgym", "a vector of 4, one-hot"),
        ("VizdoomBasic-v1", "vizdoom", "'.[doom]'", "screen is an image"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_familys_id_works_as_typed(tmp_path, monkeypatch, env_id, module, install, reading):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.delitem(gymnasium.registry, env_id, raising=False)
        for name in [name for name in sys.modules if name.startswith(f"{module}.")]:
            patch.delitem(sys.modules, name)
        patch.setitem(sys.modules, module, None)
        with pytest.raises(wm.BadInput, match=re.escape(f"pip install {install}")):
            probe_env(EnvConfig(id=env_id), CollectConfig())
    assert reading in probe_env(EnvConfig(id=env_id), CollectConfig()).described()["observation"]


def test_an_older_atari_id_works_as_typed(monkeypatch):
    script = "from wm.config import *; from wm.envs.making import *; "
    script += "print(explained_env(EnvConfig(id='Breakout-v4')).action_space)"
    assert b"Discrete(4)" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)
    monkeypatch.setitem(sys.modules, "ale_py", None)
    for env_id in [name for name in gymnasium.registry if "Breakout" in name]:
        monkeypatch.delitem(gymnasium.registry, env_id)
    with pytest.raises(wm.BadInput, match="pip install ale-py"):
        probe_env(EnvConfig(id="Breakout-v4"), CollectConfig())


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"id": "MiniGrid-Empty-5x5-v0"}, 100),
        ({"id": "MiniGrid-Empty-5x5-v0", "time_limit": 30}, 30),
        ({"id": "MiniGrid-Empty-5x5-v0", "kwargs": {"max_steps": 1500}}, 1500),
        ({"id": "BabyAI-GoToObj-v0"}, 1000),
    ],
)
def test_minigrids_own_limit_counts_where_it_is_fixed(settings, limit):
    assert probe_env(EnvConfig(**settings), CollectConfig()).time_limit == limit


DRAWING = """
import sys, wm
from wm.config import EnvConfig
from wm.envs.making import explained_env
explained_env(EnvConfig(id=sys.argv[1])).reset()
try:
    with explained_env(EnvConfig(id=sys.argv[1], render=True)) as env:
        env.reset()
        print("colours:", len(set(env.render().ravel())) > 20)
except wm.BadInput as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="EGL is for Linux")
@pytest.mark.parametrize("env_id", ["dm_control/cartpole-swingup-v0", "InvertedPendulum-v5"])
def test_mujoco_draws_without_a_display_or_names_the_package(tmp_path, monkeypatch, env_id):
    """Also after it was made without drawing, as before a clip."""
    for name in ("DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    (script := tmp_path / "draw.py").write_text(DRAWING)
    out, err = command(env_id, cwd=tmp_path, script=script)
    assert "colours: True" in out and "Traceback" not in err
    no_driver = {"__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull}
    out, err = command(env_id, cwd=tmp_path, script=script, env=no_driver)
    assert "apt install libegl1" in out


def test_a_class_a_lambda_and_an_instance_give_one_result(tmp_path, caplog):
    uncopyable = Corridor()
    uncopyable.lock, uncopyable.close = threading.Lock(), lambda: 1 / 0
    digests = set()
    for number, env in enumerate([Corridor, lambda: Corridor(), Corridor(), uncopyable]):
        assert "cannot be copied" not in caplog.text
        options = {"output": tmp_path / str(number), "overrides": BRIEF, "debug": number < 3}
        digests.add(wm.learn(env, 900, **options)["controller_sha256"])
    assert len(digests) == 1 and "cannot be copied, so one instance" in caplog.text
    assert not any(b"odd_envs" in data for data in contents(tmp_path / "0").values())
    with pytest.raises(wm.BadInput, match=r"object/Corridor was a Python object.*Pass it again"):
        wm.evaluate(tmp_path / "0", debug=True)
    again = wm.evaluate(tmp_path / "0", env=Corridor(), debug=True)
    assert again["real"] == results(tmp_path / "0")["real"]


def test_an_instance_that_would_be_rebuilt_is_not_copied():
    assert can_be_copied(gymnasium.make("CartPole-v1"))
    assert not can_be_copied(gymnasium.make("Hopper-v5"))


def test_objects_get_a_new_folder_each_and_other_things_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = {wm.learn(Corridor(n), 900, overrides=BRIEF, debug=True)["run"] for n in (5, 6)}
    assert len(runs) == 2
    with pytest.raises(wm.BadInput, match="env should be a Gymnasium id, a factory"):
        wm.learn(7, 900)


def test_what_a_script_defines_under_its_main_guard_reaches_the_workers(tmp_path):
    (tmp_path / "mine.py").write_text(f"""
if __name__ == "__main__":
    import gymnasium, odd_envs, wm

    class Mine(odd_envs.Corridor):
        pass

    gymnasium.register("Mine-v0", "__main__:Mine", kwargs={{"length": 4}})
    wm.train({TINY}, "id", stage="collect", overrides={{"env.id": "Mine-v0", "workers": 1}})
""")
    command(cwd=tmp_path, script=tmp_path / "mine.py")
    assert len(list(tmp_path.glob("id/collect/episodes/*"))) == 100


def test_one_instance_is_open_at_a_time(tmp_path):
    settings = {"env.id": "odd_envs:Exclusive", "env.kwargs.port": str(tmp_path / "port")}
    settings |= {"loop.max_rounds": 2, "loop.round_steps": 80, "loop.generations": 1}
    settings |= {"loop.clip_every": 1, "loop.variants": [{"view": "photograph"}], "workers": 2}
    with pytest.raises(TimeoutError, match=r"set env\.single_instance=true"):
        train(tmp_path / "run", settings, stage="loop")
    train(tmp_path / "run", settings | {"env.single_instance": True}, stage="loop", debug=False)
    assert len(list(tmp_path.glob("run/loop/*/validation/clip.gif"))) == 2
    assert not list(tmp_path.glob("run/set-aside/*/collect"))


def test_the_old_step_gets_one_message_and_status_2(tmp_path):
    config = config_file(tmp_path, {"env.id": "odd_envs:OldStep", "workers": 1})
    _, err = command("collect", "-c", config, cwd=tmp_path, status=2)
    assert err.count("old gym API: its `step` returns four values") == 1 and "redone" not in err


@pytest.mark.parametrize(("length", "cut", "episodes"), [(1100, 0, 4), (1300, 3, 3)])
def test_episodes_without_a_limit_are_played_out_or_counted(tmp_path, length, cut, episodes):
    settings = {"env.id": "odd_envs:Corridor", "env.kwargs.length": length, "env.time_limit": None}
    settings |= {
        "collect.steps": 1100,
        "controller.validation_episodes": 0,
        "logging.report": cut > 0,
    }
    found = train(tmp_path, settings | {"evaluation.time_limit": 1200, "evaluation.episodes": 4})
    assert (found["real"]["cut"], found["real"]["episodes"]) == (cut, episodes)
    steps = re.findall(r'"steps": (\d+)', (tmp_path / "evaluation/episodes.json").read_text())
    assert set(steps) == {str(min(length, 1200))}
    if cut:
        assert "3 of 3 test episodes, and 3 of random" in (tmp_path / "report.html").read_text()
