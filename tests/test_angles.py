"""Which numbers are angles is found from the episodes."""

import numpy as np
import onnxruntime
import pytest
import torch
from support import train
from test_learn import learn

import wm
from wm.data.episodes import EpisodeStore
from wm.extensions.feedforward.angles import find_angles
from wm.models import frozen_vae
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.run.world import World

WHEEL = "toy_envs:Wheel-v0"


@pytest.mark.parametrize(
    ("kwargs", "steps", "angles"),
    [
        ({}, 1500, (1,)),
        ({"wraps": True}, 1500, (1,)),
        ({"goal": 15}, 1500, (1,)),
        ({"weight": 0}, 1500, ()),
        ({"rope": 1}, 1500, ()),
        ({}, 100, ()),
    ],
    ids=["counted on", "wrapped", "rolling", "no pose matters", "turns matter", "too few"],
)
def test_an_angle_is_found_only_where_its_pose_matters(kwargs, steps, angles, tmp_path):
    settings = {"env.id": WHEEL, "env.kwargs": kwargs, "collect.steps": steps}
    train(tmp_path, settings | {"env.time_limit": 20}, stage="collect")
    assert find_angles(EpisodeStore(tmp_path / "collect")) == angles


def test_an_angle_that_is_shown_twice_is_found_once(tmp_path):
    settings = {"env.id": WHEEL, "env.kwargs": {"copies": 2}, "collect.steps": 1500}
    train(tmp_path, settings | {"env.time_limit": 20}, stage="collect")
    assert find_angles(EpisodeStore(tmp_path / "collect")) in [(1,), (4,)]


def test_cached_latents_are_not_taken_for_those_with_other_angles(tmp_path, monkeypatch):
    def latents(angles):
        monkeypatch.setattr("wm.assembly.find_angles", lambda _: angles)
        (tmp_path / "vae/best.safetensors").unlink(missing_ok=True)
        train(tmp_path, {"env.id": WHEEL, "vae.form": "auto"}, stage="rnn")
        run = Run(tmp_path)
        return World(run).latents(run.config().collect, "cpu", False).columns["mean"][0].tolist()

    assert len({tuple(latents(angles)) for angles in [(), (0,), (1,)]}) == 3


def test_a_run_with_an_angle_loses_nothing_and_dreams_and_exports(tmp_path):
    run = tmp_path / "run"
    learn(run, env=WHEEL, overrides={"logging.report": True, "loop.vae_updates_per_step": 0.01})
    vae = frozen_vae(read_snapshot(run).vae)
    seen = torch.tensor([[3, 1, 0.1], [3, 1 + 4 * np.pi, 0.1]])
    z, _ = vae.encode({"vector": seen})
    torch.testing.assert_close(
        z[:, 3:], 2**0.5 * torch.tensor([[0.5403, 0.8415]] * 2), atol=1e-3, rtol=0
    )
    assert 0 < z[1, 1] - z[0, 1] < 0.1
    torch.testing.assert_close(vae.decode(z)["vector"], seen, atol=1e-4, rtol=0)
    dream = wm.DreamEnv(run, render_mode="rgb_array")
    dream.reset(seed=0)
    dreamt = dream.step([1])[0]
    pose, drawn = np.angle(np.exp(1j * dreamt[1])), (dream.render()[..., 0] == 255).sum(1)
    assert dreamt.shape == (3,) and abs(pose) > 0.2
    assert drawn[len(drawn) // 2] == pytest.approx(20 * abs(pose), abs=1.5)

    wm.export(run, tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    (action,) = session.run(["action"], {"observation": seen[1:].numpy(), "state": state})
    np.testing.assert_allclose(action[0], wm.load(run).act(seen[1].numpy()), atol=1e-4)
