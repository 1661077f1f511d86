"""The manual's ways to change `wm learn`, with the code taken from its page."""

import re

import numpy as np
import onnxruntime
import pytest
import torch
from support import ROOT, TINY_LEARN, command
from torch import nn

import wm
from wm.agent.fitness import Dreamer, Vectors
from wm.agent.model import FeedForward
from wm.agent.recipe import Recipe
from wm.models import ControllerShape, MdnRnn, State, controller, frozen
from wm.run.snapshots import read_snapshot

MANUAL = (ROOT / "docs/architecture.md").read_text()
SLIDER = "toy_envs:Slider-v0"
BRIEF = TINY_LEARN | {"rnn.batches": 20, "controller.max_generations": 5, "loop.generations": 1}
BRIEF |= {"agent.critic_first_updates": 10, "rnn.value_batches": 5}
BRIEF |= {"loop.max_rounds": 1, "evaluation.episodes": 0}
SEEN = np.random.default_rng(0).uniform(-1, 1, (6, 2))


def example(name):
    """The manual's code block that defines `name`."""
    blocks = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    (text,) = [block for block in blocks if re.search(rf"^(class|def) {name}\b", block, re.M)]
    return text


def learn(folder, overrides, steps=1200):
    return wm.learn(SLIDER, steps, output=folder, overrides=overrides, debug=True)


def played(run):
    agent = wm.load(run)
    return np.concatenate([agent.act(seen) for seen in SEEN])


def exported(run):
    wm.export(run, file := run.with_suffix(".onnx"))
    session, actions = onnxruntime.InferenceSession(file), []
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for seen in SEEN:
        action, state, _ = session.run(None, {"observation": np.float32([seen]), "state": state})
        actions.append(action.item())
    return np.array(actions)


def test_the_manuals_price_calms_a_controller_that_the_critic_still_leads(tmp_path):
    """A push pays only two steps later. In dreams of one step, the critic alone knows of that."""
    (tmp_path / "prices.py").write_text(example("effort"))
    (config,) = re.findall(r"```yaml\n([^`]*prices:effort[^`]*)```", MANUAL)
    (tmp_path / "priced.yaml").write_text(config)
    own = TINY_LEARN | {"agent.horizon": 1, "agent.critic_updates": 200, "evaluation.episodes": 0}
    options = [f"--set={key}={value}" for key, value in own.items()]
    options += ["--steps=1200", "-c", tmp_path / "priced.yaml", "-o", tmp_path / "priced"]
    command("learn", SLIDER, *options, "--debug", cwd=tmp_path)
    learn(tmp_path / "plain", own)
    states = np.random.default_rng(0).uniform(-1, 1, (200, 2)) * [1, 0.2]
    plain, priced = (wm.load(tmp_path / x).predict(states)[0][:, 0] for x in ("plain", "priced"))
    assert np.square(priced).mean() < np.square(plain).mean() / 2
    assert np.corrcoef(priced, states @ [1, 5])[0, 1] < -0.7  # Against where the mass is heading.


def test_the_manuals_optimiser_learns(tmp_path, monkeypatch):
    (tmp_path / "cem.py").write_text(example("CrossEntropy"))
    monkeypatch.syspath_prepend(tmp_path)
    own = {"controller.optimiser": "cem:CrossEntropy", "agent.features": None}
    own |= {"agent.population": 16, "agent.dreams_per_candidate": 16, "agent.sigma": 0.2}
    learned = learn(tmp_path / "run", TINY_LEARN | own)
    assert learned["real"]["mean"] > learned["random"]["mean"] / 2


@pytest.mark.parametrize("model", ["lstm", "feed_forward"])
def test_the_manuals_features_hide_the_memory_from_the_search_play_and_export(
    tmp_path, monkeypatch, model
):
    exec(example("features_of"), names := dict(vars(controller)))
    monkeypatch.setattr(ControllerShape, "features_of", names["features_of"])
    learn(run := tmp_path / "run", BRIEF | {"agent.model": model, "agent.features": None})
    weights = read_snapshot(run).parameters
    assert weights[:2].all() and len(weights) > 3 and not weights[2:-1].any()

    learn(run := tmp_path / "wide", BRIEF | {"agent.model": model})
    without_a_past = wm.load(run).predict(SEEN)[0][:, 0]
    np.testing.assert_allclose(played(run), without_a_past, atol=1e-5)
    if model == "lstm":  # An export takes seconds.
        np.testing.assert_allclose(exported(run), without_a_past, atol=1e-5)
    monkeypatch.undo()
    assert np.abs(played(run) - without_a_past).max() > 1e-3


@pytest.mark.parametrize(
    ("model", "network", "part"), [("lstm", MdnRnn, "input"), ("feed_forward", FeedForward, "body")]
)
def test_a_layer_added_to_a_model_reaches_training_dreams_play_and_export(
    tmp_path, monkeypatch, model, network, part
):
    class Norm(nn.LayerNorm):
        sign = 1

        def forward(self, x):
            return self.sign * super().forward(x.float())

    def with_a_norm(self, shape, plain=network.__init__):
        plain(self, shape)
        setattr(self, part, nn.Sequential(getattr(self, part), Norm(32)))

    def dreams():
        snapshot, env = read_snapshot(run), wm.DreamEnv(run)
        dynamics = frozen(snapshot.model)
        starts = State(torch.tensor(SEEN[None]).float(), *dynamics.blank(1, len(SEEN)))
        dreamer = Dreamer(Recipe(), dynamics, None, snapshot.controller, torch.tensor(1.0))
        (fitness,) = dreamer.score(Vectors(starts, 0, torch.tensor(snapshot.parameters[None])))
        env.reset(seed=0)
        return np.array([fitness, env.step([1])[1]])

    monkeypatch.setattr(network, "__init__", with_a_norm)
    learn(run := tmp_path / "run", BRIEF | {"agent.model": model})
    assert np.abs(read_snapshot(run).model.arrays[f"{part}.1.bias"]).max() > 0.01
    dreamt, actions = dreams(), played(run)
    Norm.sign = -1
    assert (np.abs(dreams() - dreamt) > 0.01).all()
    if model == "lstm":  # Of the other model, only the memory has a part in play.
        assert np.abs(played(run) - actions).max() > 1e-3
        np.testing.assert_allclose(exported(run), played(run), atol=1e-5)
