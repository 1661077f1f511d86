"""A controller that reads the memory after each action."""

import numpy as np
import onnxruntime
import pytest
import torch
from support import LEARNS_MATCH, train
from test_dream import model
from test_forecasts import PAIRS, TWO_CHOICES

import wm
from wm.config import layer_of_values
from wm.config.document import Node
from wm.extensions.lookahead import feature_count, next_memories
from wm.paper.interfaces import State
from wm.models import Memory
from wm.tools.learn import learning_request

AHEAD = {"controller.look_ahead": True}
MATCH = AHEAD | {"env.id": "toy_envs:Match-v0"}


@torch.no_grad()
def test_the_features_are_the_memories_after_taking_each_action():
    rnn = model(TWO_CHOICES)
    z, (h, cell) = torch.randn(2, 3, 5), torch.randn(2, 2, 3, rnn.shape.hidden)
    seen = next_memories(rnn, State(z, h, cell, z[..., :0]))
    assert seen.shape == (2, 3, feature_count(rnn.shape))
    for action, own in zip(PAIRS, seen[1].chunk(len(PAIRS), -1), strict=True):
        actions, before = torch.tensor(action).expand(3, 1, 2), Memory(h[1], cell[1], None)
        _, after = rnn.remember(z[1, :, None], actions, before)
        torch.testing.assert_close(own, torch.cat([after.h, after.cell.tanh() / 2], 1))


def test_it_learns_and_its_exports_play_alike(tmp_path, monkeypatch):
    own = {"controller.optimiser": "low_rank", "controller.population_size": 64}
    own |= {"rnn.discount": 0.5, "rnn.value_batches": 5, "controller.time_limit": 2}
    learned = train(tmp_path / "run", LEARNS_MATCH | MATCH | own | {"controller.sigma": 1})
    assert learned["real"]["mean"] == 20
    wm.export(tmp_path / "run", tmp_path / "agent")
    monkeypatch.setattr("wm.compute.products._PREFER_ONEDNN", True)  # ONNX lacks its product.
    monkeypatch.setattr("wm.compute.products._WORTH_A_CALL", 0)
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
    ("settings", "message"),
    [
        ({"env.id": "Pendulum-v1"}, "controller.look_ahead: needs at most 64 discrete actions"),
        ({"rnn.form": "feed_forward"}, "controller.look_ahead: needs a memory"),
        ({"rnn.form": "auto", "vae.form": "auto"}, "controller.look_ahead: needs a memory"),
        ({"rnn.forecasts": [2]}, "rnn.forecasts: does not go with this controller.look_ahead"),
        ({"controller.foresight": [2]}, "foresight: does not go with controller.look_ahead"),
    ],
)
def test_what_it_cannot_go_with_is_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(wm.BadInput, match=message):
        train(tmp_path / "run", MATCH | settings)
    assert not (tmp_path / "run/collect").exists()


def test_a_controller_of_the_other_kind_is_not_loaded(tmp_path, pixel_run):
    with pytest.raises(wm.BadInput, match="look_ahead: the controller to load has false"):
        train(tmp_path, AHEAD, load=pixel_run)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, (True, None)),
        ({"controller.look_ahead": False}, (False, 1024)),
        ({"rnn.form": "feed_forward"}, (False, 1024)),
    ],
)
def test_the_recipe_for_pictures_keeps_its_features_unless_it_looks_ahead(tmp_path, own, expected):
    given = (Node(50_000, "--steps"), tmp_path, layer_of_values(own, "--set"))
    settings = learning_request("wm/Dodge-v0", *given, debug=True).config.controller
    assert (settings.look_ahead, settings.hidden_size) == expected
