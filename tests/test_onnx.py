import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import train
from toy_envs import Spaces

import wm
from wm.run.snapshots import read_snapshot
from wm.tools.onnx_export import _Graph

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
    "feed_forward": ("huge_vector", "matrix", {"vae.form": "auto", "rnn.form": "feed_forward"}),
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
    settings |= {"env.id": "toy_envs:Spaces-v0", "env.kwargs": kwargs, "controller.sigma": 1}
    train(tmp_path / "run", settings)
    wm.export(tmp_path / "run", file := tmp_path / "agent.onnx")
    env, agent = Spaces(**kwargs), wm.load(tmp_path / "run")
    env.observation_space.seed(0)
    seen = [env.observation_space.sample() for _ in range(12)]
    given = json.dumps([numbers(each) for each in seen]).encode()
    played = json.loads(subprocess.check_output([sys.executable, "-c", PLAYER, file], input=given))
    own = [numbers(agent.act(each)) for each in seen]
    np.testing.assert_allclose(played, own, atol=2e-3)
    assert np.ptp(own, axis=0).max() > 0.05 and b"site-packages" not in file.read_bytes()


def test_the_graph_of_forecasts_over_a_menu_acts_as_the_agent_does(tmp_path):
    """Without the export itself, which takes ten seconds for this graph."""
    kwargs = {"observation": "discrete", "action": "multi_discrete"}
    settings = {"env.id": "toy_envs:Spaces-v0", "env.kwargs": kwargs, "collect.steps": 100}
    settings |= {"env.actions": [[1, -2], [2, 0], [1, 2]], "controller.hidden_size": 4}
    settings |= {"rnn.forecasts": [2, 4], "rnn.forecast_batches": 5, "controller.sigma": 1}
    train(tmp_path, settings | {"controller.max_generations": 1, "evaluation.episodes": 0})
    graph, agent = _Graph(read_snapshot(tmp_path)), wm.load(tmp_path)
    state = torch.zeros(1, sum(graph.sizes))
    for seen in [-1, 2, 0, 1, 1, 2] * 3:
        action, state = graph(torch.tensor([float(seen)]), state)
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
