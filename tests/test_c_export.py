"""The exported C file, built by the system's compiler."""

import csv
import ctypes
import json
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest
from support import train
from test_learn import BRIEF, learn
from test_onnx import numbers
from toy_envs import Spaces

import wm

STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
HOSTILE = 'temp °C "*/ ??/ \\ {{ 1 }}'
USER = """
#define WM_DECLARATIONS_ONLY
#include "agent.c"
static wm_state state;
const int sizes[] = {WM_OBSERVATION_SIZE, WM_ACTION_SIZE};
void reset(void) { wm_reset(&state); }
int step(const float *observation, float *action) { return wm_step(&state, observation, action); }
"""


class Compiled:
    def __init__(self, run, folder=None):
        folder = folder or run.parent
        wm.export(run, folder / "agent.c")
        (folder / "user.c").write_text(USER)
        build = [*STRICT, "-shared", "-fPIC", "agent.c", "user.c", "-lm", "-o", "agent.so"]
        subprocess.run(build, cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "agent.so"))
        self.sizes = list((ctypes.c_int * 2).in_dll(self.library, "sizes"))

    def play(self, observations):
        """The actions and the statuses of one episode."""
        seen = np.float32(observations).reshape(len(observations), self.sizes[0])
        actions = np.zeros((len(seen), self.sizes[1]), np.float32)
        self.library.reset()
        pairs = zip(seen, actions, strict=True)
        return actions, [self.library.step(x.ctypes, action.ctypes) for x, action in pairs]

    def texts(self, name, count):
        return [x.decode() for x in (ctypes.c_char_p * count).in_dll(self.library, name)]


AGENTS = {
    "memory": ("huge_vector", "dict", {"env.action_repeat": 2}),
    "categories": ("discrete", "matrix", {"agent.model": "lstm"}),
    "paper": ("huge_vector", "multi_discrete", {"env.actions": [[1, -2], [2, 0], [1, 2]]}),
}


@pytest.mark.parametrize("kind", AGENTS)
def test_it_plays_as_the_agent_does_in_each_episode(tmp_path, kind):
    *names, settings = AGENTS[kind]
    kwargs = dict(zip(("observation", "action"), names, strict=True))
    settings = settings | {"env.kwargs": kwargs, "controller.sigma": 1}
    if kind == "paper":
        train(tmp_path / "run", settings | {"env.id": "toy_envs:Spaces-v0"})
    else:
        learn(tmp_path / "run", 2200, "toy_envs:Spaces-v0", settings | {"agent.search_rate": 0.5})
    compiled, agent, env = Compiled(tmp_path / "run"), wm.load(tmp_path / "run"), Spaces(**kwargs)
    env.observation_space.seed(0)
    for _ in range(2):
        seen = [env.observation_space.sample() for _ in range(21)]
        agent.reset()
        own = [numbers(agent.act(each)) for each in seen]
        actions, statuses = compiled.play([numbers(each) for each in seen])
        np.testing.assert_allclose(actions, own, atol=1e-4)
        assert np.ptp(own, axis=0).max() > 0.05 and not any(statuses)
    impossible = [[2.5], [-999]] if kind == "categories" else [[-1e12] * 5, [0, 0, 0, 0, 1e11]]
    assert compiled.play(impossible)[1] == [3, 3]


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Its first column lies between 300 and 310, and its second never moves."""
    folder, rng = tmp_path_factory.mktemp("plant"), np.random.default_rng(0)
    with (folder / "log.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow([HOSTILE, "setpoint", "mode", "valve", "gain"])
        for heat, valve in rng.uniform(0, 1, (300, 2)):
            mode = rng.choice(["low", "high"])
            table.writerow([300 + 10 * heat, 330, mode, 4 * valve, -abs(valve - heat)])
    data = {"observation": [HOSTILE, "setpoint", "mode"], "action": ["valve"], "reward": "gain"}
    own = BRIEF | {"loop.max_rounds": 1}
    data |= {"action_bounds": [0, 4], "overrides": own}
    wm.learn(data=[str(folder / "log.csv")], output=folder / "run", debug=True, **data)
    return folder, Compiled(folder / "run")


def test_the_columns_names_stay_text(plant):
    _, compiled = plant
    names = [HOSTILE, "setpoint", "mode=high", "mode=low"]
    assert compiled.texts("wm_observation_columns", 4) == names
    assert compiled.texts("wm_action_columns", 1) == ["valve"]
    words = ctypes.string_at(
        ctypes.addressof(ctypes.c_char.in_dll(compiled.library, "wm_categories"))
    )
    assert json.loads(words) == {"mode": ["high", "low"]}


READINGS = [
    ([np.nan, 330, 0, 1], 1),
    ([305, -np.inf, 0, 1], 1),
    ([0, 330, 0, 1], 3),
    ([340, 330, 0, 1], 3),
    ([3e38, 330, 0, 1], 3),
    ([305, -999, 0, 1], 3),
]


@pytest.mark.parametrize(("bad", "status"), READINGS)
def test_it_holds_its_action_and_its_memory_over_a_bad_reading(plant, bad, status):
    _, compiled = plant
    first, second = [301, 330, 1, 0], [309, 330, 0, 1]
    undisturbed, _ = compiled.play([first, second])
    actions, statuses = compiled.play([bad, first, bad, second])
    assert statuses == [status, 0, status, 0]
    assert actions[0] == 2 and undisturbed[0] != undisturbed[1]
    np.testing.assert_array_equal(actions[1:], undisturbed[[0, 0, 1]])


def test_the_onnx_file_judges_readings_alike_and_both_act_just_beyond_the_data(plant):
    folder, compiled = plant
    readings, expected = zip(*READINGS, ([325, 335, 0, 1], 0), ([285, 330, 1, 0], 0), strict=True)
    wm.export(folder / "run", folder / "agent.onnx")
    session = onnxruntime.InferenceSession(folder / "agent.onnx")
    state = np.zeros((len(readings), session.get_inputs()[1].shape[1]), np.float32)
    (statuses,) = session.run(["status"], {"observation": np.float32(readings), "state": state})
    assert statuses.tolist() == compiled.play(readings)[1] == list(expected)


def test_the_ranges_cover_every_row_and_outlast_the_run(tmp_path, caplog):
    """The one peak lies in rows that are held out, so no network has met it."""
    rng = np.random.default_rng(0)
    rows = np.c_[rng.uniform(300, 310, 300), rng.random((300, 2)), np.arange(300) // 30]
    rows[160, 0] = 420
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="temp,valve,gain,day", comments="")
    own = BRIEF | {"loop.max_rounds": 1, "data.trusted": ["temp"]}
    data = {"observation": ["temp"], "action": ["valve"], "reward": "gain", "episode": "day"}
    run, file = tmp_path / "run", tmp_path / "agent.safetensors"
    wm.learn(data=[str(tmp_path / "log.csv")], output=run, overrides=own, debug=True, **data)
    wm.export(run, file)
    shutil.rmtree(run / "collect")
    assert Compiled(file).play([420, 650, 670, 70, 50, -3e38])[1] == [0, 0, 3, 0, 3, 3]
    assert "cannot notice" not in caplog.text
    wm.export(run, file)
    assert "cannot notice readings far outside" in caplog.text


def test_it_needs_only_the_math_library_and_refuses_to_lose_its_nans(plant):
    folder, _ = plant
    subprocess.run([*STRICT, "-c", "agent.c"], cwd=folder, check=True)
    needed = subprocess.check_output(["nm", "-uj", "agent.o"], cwd=folder, text=True).split()
    assert set(needed) <= {"expf", "tanhf", "sqrtf", "nearbyintf", "truncf"}
    fast = subprocess.run(
        [*STRICT, "-ffast-math", "-c", "agent.c"], cwd=folder, capture_output=True
    )
    assert fast.returncode and b"could not notice" in fast.stderr


def test_it_replaces_only_its_own_file_and_refuses_pictures(plant, pixel_run, tmp_path):
    folder, _ = plant
    before = (folder / "agent.c").read_bytes()
    wm.export(folder / "run", folder / "agent.c")
    assert (folder / "agent.c").read_bytes() == before
    with pytest.raises(wm.BadInput, match="exists and is not an exported agent"):
        wm.export(folder / "run", folder / "user.c")
    assert (folder / "user.c").read_text() == USER
    with pytest.raises(wm.BadInput, match="is for a C compiler"):
        wm.load(folder / "agent.c")
    with pytest.raises(wm.BadInput, match="cannot be exported to C: it reads pictures"):
        wm.export(pixel_run, tmp_path / "agent.c")
    assert not list(tmp_path.iterdir())
