"""An edit to the user's own code is noticed, and nothing else is taken for one."""

import ast
import importlib
import json
import shutil
import sys
import types
from functools import partial

import gymnasium
import numpy as np
import pytest
from support import BRIEF_LEARN, command, config_file, contents, train

import wm
from wm.envs.definitions import canonical
from wm.envs.fingerprint import fingerprint
from wm.envs.objects import as_factory, can_be_copied
from wm.errors import BadInput, WmError
from wm.run.edits import FILE

TANK = '''
import gymnasium
import numpy as np
import tank_parts.costs
from tank_parts import Base

steps = 1000
LEAK = 0.9
LIMITS = {"high": 1}
LIMITS["high"] = 2
CALLS = 0

def unrelated():
    return 1

class Tank(Base):
    """Holds water."""

    def step(self, action):
        global CALLS
        from tank_parts.lazy import push
        CALLS += 1
        steps = self.steps = self.steps + 1
        self.level = min(LEAK * self.level + self.gain * push(action), LIMITS["high"])
        reward = -tank_parts.costs.cost(self.level)  # Stay low.
        return np.float32([self.level]), reward, False, steps > 50, {}

class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 5

def make():
    return gymnasium.make("Tank-v0")

def paid(observation, action, following):
    return -LEAK * float(following[0])

gymnasium.register("Tank-v0", "tank:Tank", max_episode_steps=10, kwargs={"gain": 0.25})
'''
BASE = """
import gymnasium
import numpy as np

class Base(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, gain=0.5, level=0.0):
        self.gain, self.level = gain, level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(-1, 1), 0
        return np.float32([self.level]), {}
"""
PROJECT = {
    "tank.py": TANK,
    "tank_parts/__init__.py": "from .base import *\n",
    "tank_parts/base.py": BASE,
    "tank_parts/costs.py": "POWER = 2\nSPARE = 7\ndef cost(x):\n    return abs(x) ** POWER\n",
    "tank_parts/lazy.py": "def push(action):\n    return int(action) - 0.5\n",
}
OWN = {"env.id": "tank:Tank-v0", "env.time_limit": 10, "vae.latent_size": None}


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "tank_parts").mkdir(parents=True)
        for name, text in PROJECT.items():
            (folder / name).write_text(text)

    def forget(self):
        for name in [name for name in sys.modules if name.startswith("tank")]:
            del sys.modules[name]
        gymnasium.registry.pop("Tank-v0", None)
        importlib.invalidate_caches()

    def edit(self, old, new):
        (file,) = [x for x in self.folder.rglob("*.py") if old in x.read_text()]
        file.write_text(file.read_text().replace(old, new))
        self.forget()

    @property
    def tank(self):
        return importlib.import_module("tank")


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield project
    project.forget()


def changed(before, after):
    return {name for name in before if name in after and set(before[name]) != set(after[name])}


@pytest.mark.parametrize("name", ["tank:Tank-v0", "tank:Tank", "tank:make"])
@pytest.mark.parametrize(
    ("old", "new", "pieces"),
    [
        ("reward = -", "reward = +", {"Tank"}),
        ("LEAK = 0.9", "LEAK = 0.8", {"LEAK"}),
        ('["high"] = 2', '["high"] = 3', {"LIMITS"}),
        ("POWER = 2", "POWER = 1", {"POWER"}),
        ("- 0.5", "- 0.4", {"push"}),
        ("uniform(-1, 1)", "uniform(0, 1)", {"Base"}),
        ("import push", "import pull as push", {"Tank", "push"}),
        ("0.25", "0.3", {"the registration of Tank-v0"}),
        ("steps=10,", "steps=11,", {"the registration of Tank-v0"}),
        ("steps = 1000", "steps = 2000", set()),
        ("SPARE = 7", "SPARE = 8", set()),
        ("return 1", "return 2", set()),
        ("reward + 5", "reward + 6", set()),
        ('"""Holds water."""', "", set()),
        ("# Stay low.", "\n\n        # Really.", set()),
        ('LIMITS["high"])', "\n  (LIMITS['high']),\n)", set()),
        ("step(self, action)", "step(self, action: int) -> tuple", set()),
    ],
)
def test_only_what_the_environment_uses_counts(project, name, old, new, pieces):
    assert project.tank
    before = fingerprint(name)
    project.edit(old, new)
    assert project.tank
    assert changed(before, fingerprint(name)) == pieces


def test_libraries_and_our_own_environments_have_no_pieces():
    assert not fingerprint("CartPole-v1", "wm/Dodge-v0", "wm/QtApp-v0", "math:sqrt", "ClipReward")


def test_fields_that_another_python_adds_do_not_count():
    tree = ast.parse("def f(x): return x")
    before = canonical(tree)
    tree.body[0]._fields = (*tree.body[0]._fields, "later")
    tree.body[0].later = []
    assert canonical(tree) == before


def test_objects_count_by_what_they_were_made_with_and_not_by_their_state(project):
    tank = project.tank
    env = tank.Bonus(tank.Tank(gain=1))
    before = fingerprint(env)
    env.reset(seed=0)
    env.step(1)
    assert fingerprint(env) == before
    assert changed(before, fingerprint(tank.Bonus(tank.Tank(gain=2)))) == {"gain of Tank"}
    assert changed(before, fingerprint(tank.Tank(gain=1))) == {"the list of wrappers"}
    assert changed(before, fingerprint(partial(tank.Tank, gain=2))) == {"gain of Tank"}
    assert not changed(before, fingerprint(tank.Tank))
    ring = []
    ring.append(ring)
    assert changed(before, fingerprint(tank.Bonus(tank.Tank(ring)))) == {"gain of Tank"}

    def closure(gain):
        return lambda: tank.Tank(gain)

    assert changed(fingerprint(closure(1)), fingerprint(closure(2))) == {"gain of <lambda>"}
    one, other = fingerprint(lambda: tank.Tank(1)), fingerprint(lambda: tank.Tank(2))
    assert changed(one, other) == {"a lambda"}


@pytest.mark.parametrize("history", [True, False], ids=["notebook", "prompt"])
def test_code_without_a_file(monkeypatch, history):
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    def after(cell):
        if history:
            vars(main).setdefault("_ih", []).append(cell)
        exec(cell, vars(main))
        return fingerprint(main.Task)

    task = "class Task:\n def step(self):\n  global N\n  N += 1\n  return GAIN + 1"
    before = after(f"GAIN = 1\nN = 0\n{task}")
    assert after("Task().step()\nsteps = 5") == before
    assert after(task.replace("self):", "self):\n  'Text.'")) == before
    assert changed(before, after("GAIN = 2"))
    assert after("GAIN = 1") == before
    assert changed(before, after(task.replace("GAIN +", "GAIN -")))


def test_a_notebooks_class_sees_a_later_edit_once_it_has_been_copied(monkeypatch):
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    exec("GAIN = 1\nclass Task:\n def step(self): return GAIN", vars(main))
    assert can_be_copied(main.Task)
    assert as_factory(main.Task(), copies=True)().step() == 1
    main.GAIN = 2
    assert as_factory(main.Task(), copies=True)().step() == 2


def test_a_run_refuses_an_edit_and_both_ways_on_work(project, tmp_path):
    run = tmp_path / "run"
    settings = OWN | {"env.wrappers": ["tank:Bonus"]}
    first = train(run, settings)
    stored = contents(run)
    project.edit("reward + 5", "reward + 500")
    with pytest.raises(BadInput, match=r"Bonus in \S+tank\.py\. Nothing was deleted") as refusal:
        train(run, settings)
    assert f"--data {run} " in str(refusal.value)
    with pytest.raises(BadInput, match="no --from"):
        train(tmp_path / "borrower", settings, from_run=run, stage="controller")
    assert contents(run) == stored
    assert not (tmp_path / "borrower").exists()
    assert wm.evaluate(run, episodes=2, debug=True)["real"]["mean"] > 1000

    kept = train(tmp_path / "kept", settings | {"data.sources": [str(run)]})
    assert kept["reused_steps"] == 400
    assert train(tmp_path / "fresh", settings)["real"]["mean"] > 1000

    project.edit("reward + 500", "reward + 5")
    moved = shutil.move(project.folder, tmp_path / "moved")
    sys.path.insert(0, str(moved))
    assert train(run, settings)["real"] == first["real"]
    record = json.loads((run / FILE).read_text())
    (run / FILE).unlink()
    train(run, settings)
    assert json.loads((run / FILE).read_text()) == record

    shutil.rmtree(moved)
    project.forget()
    train(run, settings, stage="rnn")
    assert json.loads((run / FILE).read_text()) == record


def test_a_crash_before_any_episode_can_be_mended(project, tmp_path):
    project.edit("CALLS += 1", "CALLS += 1; assert self.steps < 0")
    with pytest.raises(WmError):
        train(tmp_path / "run", OWN, stage="collect")
    project.edit("; assert self.steps < 0", "")
    train(tmp_path / "run", OWN, stage="collect")
    assert (tmp_path / "run" / "collect" / "episodes").exists()


def test_the_advice_after_a_later_crash_keeps_its_steps(project, tmp_path):
    project.edit("CALLS += 1", "CALLS += 1; assert self.steps < 8")
    with pytest.raises(WmError):
        train(tmp_path / "run", OWN, stage="collect")
    project.edit("; assert self.steps < 8", "")
    with pytest.raises(BadInput, match=f"add --data {tmp_path / 'run'} to keep the old episodes"):
        train(tmp_path / "run", OWN, stage="collect")
    kept = train(tmp_path / "new", OWN | {"data.sources": [str(tmp_path / "run")]}, stage="collect")
    assert kept["reused_steps"] > 70


def test_a_sweep_refuses_before_its_next_trial(project, tmp_path):
    train(tmp_path / "sweep" / "trial-000", OWN, stage="collect")
    stored = contents(tmp_path / "sweep")
    project.edit("POWER = 2", "POWER = 4")
    config = config_file(project.folder, OWN)
    arguments = ("-c", config, "-o", "sweep", "--vary", "controller.sigma=0.1,0.2")
    _, err = command("sweep", *arguments, cwd=tmp_path, status=2)
    assert "POWER in " in err
    assert contents(tmp_path / "sweep") == stored


@pytest.mark.parametrize("by_name", [True, False])
def test_an_edited_reward_function_with_the_logs_at_hand_and_gone(project, tmp_path, by_name):
    logs = tmp_path / "logs.npz"
    draw = np.random.default_rng(0).uniform
    ends = np.arange(400) % 20 == 19
    np.savez(logs, observations=draw(size=(400, 1)), actions=draw(size=(400, 1)), timeouts=ends)
    quick = BRIEF_LEARN | {"rnn.pessimism": 0, "loop.max_rounds": 1}

    def learn(output, data=logs):
        reward = "tank:paid" if by_name else project.tank.paid
        options = {"output": tmp_path / output, "overrides": quick, "debug": True}
        return wm.learn(data=data, reward_function=reward, **options)["logged"]["mean"]

    old = learn("run")
    project.edit("LEAK = 0.9", "LEAK = 1.8")
    with pytest.raises(BadInput, match=r"reward function .* LEAK in"):
        learn("run")
    assert learn("fresh") == pytest.approx(2 * old)
    logs.unlink()
    with pytest.raises(BadInput, match="replace the logs with --data"):
        learn("run")
    assert learn("kept", tmp_path / "run") == old
