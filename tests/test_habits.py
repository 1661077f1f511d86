"""What users of Stable-Baselines3 expect."""

import json
import os
import re

import gymnasium
import nbclient
import nbformat
import numpy as np
import pytest
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from support import ROOT, TINY_LEARN, train
from toy_envs import Spaces

import wm
from wm.cli.commands import group


def test_evaluate_policy_takes_the_agent(match_run):
    envs = make_vec_env(lambda: gymnasium.make("toy_envs:Match-v0"), 3)
    assert evaluate_policy(wm.load(match_run), envs, 7)[0] > 18


@pytest.mark.parametrize(("observation", "action"), [("nested", "dict"), ("scalar", "matrix")])
def test_a_batch_acts_as_its_rows_would_alone(tmp_path, observation, action):
    kwargs = {"observation": observation, "action": action}
    train(tmp_path, {"env.id": "toy_envs:Spaces-v0", "env.kwargs": kwargs, "env.action_repeat": 2})
    env, agent, alone = Spaces(**kwargs), wm.load(tmp_path), [wm.load(tmp_path) for _ in range(3)]
    space, state, single = env.observation_space, None, None
    space.seed(0)
    for step in range(6):
        rows, starts = [space.sample() for _ in alone], np.array([False, step == 3, step == 4])
        batch = concatenate(space, rows, create_empty_array(space, 3))
        actions, state = agent.predict(batch, state, starts)
        first, single = agent.predict(rows[0], single)
        for own, row, start, got in zip(alone, rows, starts, [first, *actions[1:]], strict=True):
            own.reset() if start else None
            pair = (gymnasium.spaces.flatten(env.action_space, x) for x in (own.act(row), got))
            np.testing.assert_allclose(*pair, atol=1e-4)
    with pytest.raises(wm.BadInput, match="state should be None, or"):
        agent.predict(batch, single)


def test_a_callback_hears_each_round_and_its_stop_loses_nothing(tmp_path):
    def learn(name, callback=None):
        overrides = TINY_LEARN | {"rnn.batches": 5, "loop.updates_per_step": 0.05}
        overrides |= {"loop.generations": 1, "rnn.value_batches": 2}
        options = {"output": tmp_path / name, "overrides": overrides, "callback": callback}
        return wm.learn("odd_envs:Corridor", 1100, debug=True, **options)

    heard = []
    stopped = learn("run", lambda figures: heard.append(figures) or figures["round"] < 1)
    assert (stopped["stop_reason"], stopped["rounds"]) == ("callback", 1)
    tested = json.loads((tmp_path / "run/evaluation/episodes.json").read_text())["real"]
    assert stopped["real_steps"] == heard[-1]["real_steps"] + sum(x["steps"] for x in tested)
    assert heard[-1]["collected_return"] > 0
    whole = learn("run", heard.append)
    assert [figures["round"] for figures in heard] == list(range(whole["rounds"] + 1))
    assert whole["controller_sha256"] == learn("unbroken")["controller_sha256"]


def test_every_training_command_takes_a_seed(tmp_path):
    training = "run loop learn collect train-vae train-rnn train-controller sweep"
    for name in training.split():
        assert "seed" in [option.name for option in group.commands[name].params]
    arguments = ["collect", "-c", "smoke", "--seed", "7", "--debug", "-o", str(tmp_path)]
    group.main([*arguments, "--set=logging.report=off"], standalone_mode=False)
    assert json.loads((tmp_path / "collect/stage.json").read_text())["settings"]["seed"] == 7


def test_the_example_notebook_runs_and_shows_its_progress(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    for cell in notebook.cells:
        brief = TINY_LEARN | {"logging.progress_bars": True, "workers": 1}
        cell.source = cell.source.replace("steps=3000", f"steps=900, overrides={brief}")
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs if output.get("name") == "stdout")
    assert "real steps, validation return" in text and "\x1b[A" not in text
    assert not any("%|" in output.text for output in outputs if output.get("name") == "stderr")
    learned, random = map(float, re.search(r"learned: (\S+) random: (\S+)", text).groups())
    assert learned > random / 2 and "our own episode" in text
