"""A controller that reads the memory after each action."""

import numpy as np
import onnxruntime
import pytest
import torch
from support import TINY_LEARN
from test_dream import model
from test_forecasts import PAIRS, TWO_CHOICES

import wm
from wm.agent.controller import controller_shape
from wm.agent.recipe import Recipe
from wm.models import Memory, State

MATCH = "toy_envs:Match-v0"
AHEAD = TINY_LEARN | {"agent.look_ahead": True, "agent.model": "lstm"}


@torch.no_grad()
def test_the_features_are_the_memories_after_taking_each_action():
    rnn = model(TWO_CHOICES)
    z, (h, cell) = torch.randn(2, 3, 5), torch.randn(2, 2, 3, rnn.shape.hidden)
    shape = controller_shape(rnn.shape, Recipe(look_ahead=True))
    seen = shape.features_of(rnn)(State(z, h, cell, z[..., :0]))
    assert seen.shape == (2, 3, shape.features)
    for action, own in zip(PAIRS, seen[1].chunk(len(PAIRS), -1), strict=True):
        actions, before = torch.tensor(action).expand(3, 1, 2), Memory(h[1], cell[1], None)
        _, after = rnn.remember(z[1, :, None], actions, before)
        torch.testing.assert_close(own, torch.cat([after.h, after.cell.tanh() / 2], 1))


def test_it_learns_and_its_exports_play_alike(tmp_path):
    own = AHEAD | {"agent.features": None, "agent.horizon": 2, "loop.max_rounds": 1}
    learned = wm.learn(MATCH, 2000, output=tmp_path / "run", overrides=own, debug=True)
    assert learned["real"]["mean"] == 20
    wm.export(tmp_path / "run", tmp_path / "agent")
    wm.export(tmp_path / "run", tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    agent = wm.load(tmp_path / "agent")
    state, chosen = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), set()
    for cue in [0, 1, 2, 0, 1]:
        action, state, _ = session.run(None, {"observation": np.float32([cue]), "state": state})
        assert action.item() == agent.act(cue)
        chosen.add(action.item())
    assert len(chosen) == 3


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {}, "agent.look_ahead: needs at most 64 discrete actions"),
        ("odd_envs:Dosing", {}, "agent.look_ahead: does not go with mixed actions"),
        (MATCH, {"agent.model": "feed_forward"}, "agent.look_ahead: needs an LSTM"),
        (MATCH, {"agent.model": "auto"}, "agent.look_ahead: needs an LSTM"),
        (MATCH, {"rnn.forecasts": [2]}, "rnn.forecasts: belongs to the paper's pipeline"),
        (MATCH, {"controller.foresight": [2]}, "foresight: belongs to the paper's pipeline"),
    ],
)
def test_what_it_cannot_go_with_is_refused_before_any_work(tmp_path, env, settings, message):
    with pytest.raises(wm.BadInput, match=message):
        wm.learn(env, 2000, output=tmp_path / "run", overrides=AHEAD | settings, debug=True)
    assert not (tmp_path / "run/collect").exists()
