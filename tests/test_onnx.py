import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import train
from test_learn import BRIEF, learn
from toy_envs import Spaces

import wm
from wm.run.snapshots import read_snapshot
from wm.tools.export.graph import Graph

PLAYER = """
import json, sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
(_, *shape), (_, size) = (each.shape for each in session.get_inputs())
state, actions = np.zeros((1, size), np.float32), []
for seen in json.load(sys.stdin):
    inputs = {"observation": np.float32(seen).reshape(1, *shape), "state": state}
    action, state = session.run(["action", "next_state"], inputs)
    actions.append(action.ravel().tolist())
assert "torch" not in sys.modules
print(json.dumps(actions))
"""
AGENTS = {
    "lstm": ("nested", "dict", {"env.resize": [7, 5], "env.action_repeat": 2}),
    "feed_forward": ("huge_vector", "matrix", {"agent.model": "feed_forward"}),
}


def numbers(value):
    inner = value.values() if isinstance(value, dict) else value
    return (
        [x for v in inner for x in numbers(v)]
        if isinstance(value, dict | tuple)
        else np.ravel(value).tolist()
    )


@pytest.mark.parametrize("kind", AGENTS)
def test_onnxruntime_plays_as_the_agent_does(tmp_path, kind):
    *names, settings = AGENTS[kind]
    kwargs = dict(zip(("observation", "action"), names, strict=True))
    settings |= {"env.kwargs": kwargs, "controller.sigma": 1}
    if kind == "lstm":
        train(tmp_path / "run", settings | {"env.id": "toy_envs:Spaces-v0"})
    else:
        learn(tmp_path / "run", 2200, "toy_envs:Spaces-v0", settings | {"agent.search_rate": 0.5})
    wm.export(tmp_path / "run", file := tmp_path / "agent.onnx")
    env, agent = Spaces(**kwargs), wm.load(tmp_path / "run")
    env.observation_space.seed(0)
    seen = [env.observation_space.sample() for _ in range(12)]
    given = json.dumps([numbers(each) for each in seen]).encode()
    played = json.loads(subprocess.check_output([sys.executable, "-c", PLAYER, file], input=given))
    own = [numbers(agent.act(each)) for each in seen]
    np.testing.assert_allclose(played, own, atol=2e-3)
    assert np.ptp(own, axis=0).max() > 0.05 and b"site-packages" not in file.read_bytes()
    model = onnx.load(file)
    onnx.checker.check_model(model)
    assert (model.ir_version, [each.version for each in model.opset_import]) == (9, [20])


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """An agent with a memory, from a table, and its ONNX session."""
    folder, rng = tmp_path_factory.mktemp("plant"), np.random.default_rng(0)
    rows = "".join(f"{a},{b},{c},{a * c}\n" for a, b, c in rng.uniform(0, 4, (300, 3)))
    (folder / "log.csv").write_text(f"temp °C,flow,valve,gain\n{rows}", "utf-8")
    data = {"sources": [str(folder / "log.csv")], "observation": ["temp °C", "flow"]}
    data |= {"action": ["valve"], "reward": "gain", "action_bounds": [0, 4]}
    own = BRIEF | {"rnn.form": "lstm", "rnn.pessimism": 0, "loop.max_rounds": 1}
    wm.learn(data=data.pop("sources"), output=folder / "run", overrides=own, debug=True, **data)
    wm.export(folder / "run", folder / "agent.onnx")
    return wm.load(folder / "run"), onnxruntime.InferenceSession(folder / "agent.onnx")


def test_the_file_names_its_columns(plant):
    facts = plant[1].get_modelmeta().custom_metadata_map
    assert json.loads(facts["observation_columns"]) == ["temp °C", "flow"]
    assert json.loads(facts["action_columns"]) == ["valve"]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_the_file_holds_its_action_and_its_memory_over_a_bad_reading(plant, bad):
    def step(seen, state):
        return plant[1].run(None, {"observation": np.float32(seen), "state": state})

    blank = np.zeros((2, plant[1].get_inputs()[1].shape[1]), np.float32)
    first, state, status = step([[1, bad], [1, 3]], blank)
    assert status.tolist() == [1, 0] and first[0] == 2 != first[1]
    assert not state[0].any() and state[1, :-2].any()
    second, after, status = step([[1, 3], [bad, 0]], state)
    assert status.tolist() == [0, 1]
    np.testing.assert_allclose(second, first[[1, 1]], atol=1e-6)
    np.testing.assert_allclose(after, state[[1, 1]], atol=1e-6)
    after[0, 0] = bad
    third, after, status = step([[1, 3], [1, 3]], after)
    assert status.tolist() == [2, 0] and third[0] == 2 and not after[0].any()


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300, None, "offline"])
def test_a_loaded_agent_refuses_a_bad_reading_and_goes_on(plant, bad):
    agent, _ = plant
    _, state = agent.predict([1, 3])
    agent.reset()
    agent.act([1, 3])
    for seen in ([1, bad], {"temp °C": 1, "flow": bad}):
        with pytest.raises(wm.BadInput, match=r"NaN or infinity|cannot be read as numbers"):
            agent.act(seen)
    with pytest.raises(wm.BadInput, match=r"NaN or infinity|cannot be read as numbers"):
        agent.predict([[1, 3], [1, bad]])
    assert agent.act([2, 1]) == agent.predict([2, 1], state)[0]
    with pytest.raises(wm.BadInput, match="state holds NaN"):
        agent.predict([2, 1], (state[0] * np.nan, *state[1:]))


def test_the_graph_of_forecasts_over_a_menu_acts_as_the_agent_does(tmp_path):
    """Without the export itself, which takes ten seconds for this graph."""
    kwargs = {"observation": "discrete", "action": "multi_discrete"}
    settings = {"env.id": "toy_envs:Spaces-v0", "env.kwargs": kwargs, "collect.steps": 100}
    settings |= {"env.actions": [[1, -2], [2, 0], [1, 2]], "controller.hidden_size": 4}
    settings |= {"rnn.forecasts": [2, 4], "rnn.forecast_batches": 5, "controller.sigma": 1}
    train(tmp_path, settings | {"controller.max_generations": 1, "evaluation.episodes": 0})
    graph, agent = Graph(read_snapshot(tmp_path)), wm.load(tmp_path)
    state = torch.zeros(1, sum(graph.sizes))
    for seen in [-1, 2, 0, 1, 1, 2] * 3:
        action, state, _ = graph(torch.tensor([float(seen)]), state)
        assert action[0].tolist() == agent.act(seen).tolist()


def test_what_cannot_be_exported_is_refused_by_name(tmp_path, pixel_run):
    train(tmp_path / "run", {"env.id": "odd_envs:Fenced"})
    with pytest.raises(wm.BadInput, match=r"cannot be exported to ONNX: it needs .* action mask"):
        wm.export(tmp_path / "run", tmp_path / "agent.onnx")
    (tmp_path / "mine.onnx").write_text("my own")
    with pytest.raises(wm.BadInput, match="exists and is not an exported agent"):
        wm.export(pixel_run, tmp_path / "mine.onnx")
    with pytest.raises(wm.BadInput, match="is for onnxruntime"):
        wm.load(tmp_path / "mine.onnx")
