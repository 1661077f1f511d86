"""What users stored with commit ae22cd5 still opens whole.

`fixtures/make_format_1_kinds.py` made the runs, and recorded what their agents and models gave.
"""

import json
import shutil
import tarfile

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from support import ROOT, SMALL_BATCHES, command, results
from test_c_export import Compiled

import wm
from wm.models import State, frozen
from wm.run.snapshots import read_snapshot

LEARNED = ["angles", "memory", "look-ahead", "small-picture", "logs", "masks", "mixed-actions"]
STAGED = ["foresight", "forecasts", "pointer", "value-with-cma", "low-rank"]
QUICK = SMALL_BATCHES | {"agent.critic_first_updates": 10}
"""Format 1 lacked these."""
every_kind = pytest.mark.parametrize("name", LEARNED + STAGED)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(ROOT / "tests/fixtures/format-1-kinds.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def call_of(stored, name):
    return json.loads((stored / "kinds.json").read_text())[name]


class Recorded:
    """A real episode of a stored agent. Its `actions` are flattened by Gymnasium."""

    def __init__(self, stored, name):
        self.arrays = dict(np.load(stored / f"{name}.npz"))
        self.observations, self.actions = self.arrays["observations"], self.arrays["actions"]
        self.masks = self.arrays.get("masks", [None] * len(self.actions))
        self.env = call_of(stored, name)["env"]
        self.space = gymnasium.make(self.env).action_space
        self.env_actions = [spaces.unflatten(self.space, action) for action in self.actions]

    def check(self, agent):
        agent.reset(seed=0)
        actions = map(agent.act, self.observations, self.masks)
        flat = [spaces.flatten(self.space, action) for action in actions]
        np.testing.assert_allclose(flat, self.actions, atol=1e-4)


@every_kind
def test_a_run_and_its_new_export_act_as_they_did(stored, name, tmp_path):
    recorded = Recorded(stored, name)
    recorded.check(wm.load(stored / name))
    wm.export(stored / name, tmp_path / "agent.safetensors")
    recorded.check(wm.load(tmp_path / "agent.safetensors"))


@pytest.mark.parametrize("name", ["angles", "look-ahead"])
def test_an_exported_agent_acts_as_it_did(stored, name):
    Recorded(stored, name).check(wm.load(stored / f"{name}.safetensors"))


@pytest.mark.parametrize("source", ["angles.safetensors", "memory", "look-ahead"])
def test_its_onnx_file_acts_as_it_did(stored, source, tmp_path):
    recorded = Recorded(stored, source.removesuffix(".safetensors"))
    wm.export(stored / source, tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for seen, expected in zip(recorded.observations, recorded.env_actions, strict=True):
        inputs = {"observation": np.float32([seen]), "state": state}
        action, state = session.run(["action", "next_state"], inputs)
        np.testing.assert_allclose(action[0], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["angles", "forecasts"])
def test_its_c_file_acts_as_it_did(stored, name, tmp_path):
    recorded = Recorded(stored, name)
    actions, statuses = Compiled(stored / name, tmp_path).play(recorded.observations)
    np.testing.assert_allclose(actions.ravel(), np.ravel(recorded.env_actions), atol=1e-3)
    assert not any(statuses)


@every_kind
def test_it_scores_what_it_did(stored, name):
    recorded = Recorded(stored, name)
    env = recorded.env if name == "logs" else None
    real = wm.evaluate(stored / name, episodes=2, env=env, debug=True)["real"]
    np.testing.assert_allclose([real["min"], real["max"]], recorded.arrays["returns"], atol=0.01)


@every_kind
def test_its_model_predicts_what_it_did(stored, name):
    """A prediction is a mean over 256 dreams, so other draws move it by a tenth of the spread."""
    recorded = Recorded(stored, name)
    history, actions, old = list(recorded.observations[:5]), recorded.env_actions, recorded.arrays
    future = wm.WorldModel(stored / name).predict(history, actions[:4], actions[4:8])
    if name == "small-picture":
        # Its pixels are flags, once drawn as clipped normal numbers and now at their chances. That
        # moves their means by up to a tenth of their range, and later steps follow other draws.
        assert np.abs(future.observations - old["predicted_observations"])[0].max() < 0.11 * 255
        assert future.rewards[0] == pytest.approx(old["predicted_rewards"][0], abs=1e-4)
        return
    for now, what in [(future.observations, "observation"), (future.rewards, "reward")]:
        before, spread = old[f"predicted_{what}s"], old[f"{what}_spread"]
        assert now.shape == before.shape
        assert np.abs(now - before).mean() < 0.25 * spread.mean() + 1e-4


@every_kind
def test_it_can_be_dreamt_in(stored, name):
    dream, recorded = wm.DreamEnv(stored / name), Recorded(stored, name)
    seen = [dream.reset(seed=0)[0]]
    for action in recorded.env_actions[:8]:
        observation, reward, *_ = dream.step(action)
        assert observation in dream.observation_space and np.isfinite(reward)
        seen.append(observation)
    assert np.ptp(seen, axis=0).max() > 0


@pytest.mark.parametrize("name", [*LEARNED, *STAGED, "killed"])
def test_it_is_reported(stored, name, tmp_path):
    run = shutil.copytree(stored / name, tmp_path / "run")
    wm.diagnose(run)
    page = (run / "report.html").read_text()
    assert "<svg" in page or "<img" in page
    if name not in ("logs", "killed"):
        assert f"{results(stored / name)['real']['mean']:.4g}" in page


def episodes_in(run):
    return {path.read_bytes() for path in run.rglob("episodes/*.npz")}


def calls_of_step(env, monkeypatch):
    """A list that grows with each."""
    kind = type(gymnasium.make(env).unwrapped)
    step, calls = kind.step, []
    monkeypatch.setattr(kind, "step", lambda env, action: calls.append(1) or step(env, action))
    return calls


def learn_again(stored, name, run, more=0, **overrides):
    call = call_of(stored, name)
    own = call["overrides"] | QUICK | overrides
    return wm.learn(call["env"], call["steps"] + more, output=run, overrides=own, debug=True)


@pytest.mark.parametrize("name", [name for name in LEARNED if name != "logs"])
def test_the_same_command_takes_no_step_and_keeps_its_result(stored, name, tmp_path, monkeypatch):
    run = shutil.copytree(stored / name, tmp_path / "run")
    calls, before = calls_of_step(call_of(stored, name)["env"], monkeypatch), results(run)
    for _ in range(2):
        again = learn_again(stored, name, run)
        for key in ("controller_sha256", "real", "random", "real_steps", "rounds"):
            assert again[key] == before[key]
    assert not calls


def test_a_critic_of_states_alone_values_all_actions_alike(stored):
    snapshot = read_snapshot(stored / "angles")
    model, critic = frozen(snapshot.model), frozen(snapshot.critic)
    z = torch.linspace(-1, 1, 9)[:, None].expand(-1, model.shape.latents)
    left, right = (
        critic(model, State(z, *model.blank(9)), torch.full((9, 1), x)) for x in (-1.0, 1.0)
    )
    assert torch.equal(left, right) and left.std() > 0


def test_its_own_config_repeats_an_old_run(stored, tmp_path):
    run = shutil.copytree(stored / "memory", tmp_path / "run")
    command("learn", "-c", "run/config.yaml", "--debug", cwd=tmp_path)
    assert results(run)["real"] == results(stored / "memory")["real"]
    assert not list(run.glob("set-aside/*/loop"))


@pytest.mark.parametrize("named", [False, True])
def test_guessed_angles_are_lost_as_it_goes_on_unless_they_are_named(stored, named, tmp_path):
    run = shutil.copytree(stored / "angles", tmp_path / "run")
    own = {"env.read.observation/1": "angle"} if named else {}

    def angles():
        return list(read_snapshot(run).encoder.shape.angles)

    assert angles() == [1]
    before = {path: path.read_bytes() for path in run.rglob("episodes/*.npz")}
    assert learn_again(stored, "angles", run, 900, **own)["rounds"] > 2
    assert angles() == ([1] if named else [])
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("name", "taken"),
    [
        ("angles", 1600),
        ("memory", 1200),
        ("masks", 1200),
        ("look-ahead", 1260),
        ("killed", 1200),
    ],
)
def test_learning_goes_on_from_its_episodes(stored, name, taken, tmp_path, monkeypatch):
    """`taken` steps lie in its finished rounds. None is paid for again."""
    run, call = shutil.copytree(stored / name, tmp_path / "run"), call_of(stored, name)
    calls = calls_of_step(call["env"], monkeypatch)
    before, budget = episodes_in(run), call["steps"] + (0 if name == "killed" else 900)
    learned = learn_again(stored, name, run, budget - call["steps"])
    assert 200 <= len(calls) <= budget - taken
    assert taken + len(calls) <= learned["real_steps"] <= budget
    assert before < episodes_in(run)
    assert not list(run.glob("set-aside/*/collect")) + list(run.glob("set-aside/*/loop"))
    if name == "look-ahead":  # Its picture got a VAE, and is now a grid.
        kinds = [read_snapshot(x).encoder.shape.kind for x in sorted(run.glob("loop/*/step-*"))]
        assert (kinds[0], kinds[-1]) == ("vae", "standardiser")
    assert np.isfinite(wm.evaluate(run, episodes=1, debug=True)["real"]["mean"])


def test_a_sweep_is_compared_and_keeps_its_result(stored, tmp_path):
    sweep = shutil.copytree(stored / "sweep", tmp_path / "sweep")
    out, _ = command("compare", "--json", "sweep", stored / "angles", cwd=tmp_path)
    groups = json.loads(out)
    assert [group["validation"]["mean"] for group in groups] == pytest.approx(
        [-100.24, -97.69, -7.33], abs=0.01
    )
    assert [group["settings"]["agent.sigma"] for group in groups] == [0.2, 0.4, 0.4]
    before = episodes_in(sweep)
    summary = json.loads((sweep / "sweep.json").read_text())
    out, _ = command(*call_of(stored, "sweep")["arguments"], cwd=tmp_path)
    assert json.loads((sweep / "sweep.json").read_text())["real_steps"] == summary["real_steps"]
    assert "winner: sweep/trial-001" in out and "-90.69" in out
    assert episodes_in(sweep) == before
