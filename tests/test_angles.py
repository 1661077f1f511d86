"""A number is an angle where `env.read` says so, and nowhere else."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import command, config_file, train
from test_learn import learn

import wm
from wm.config import EnvConfig
from wm.data.facts import facts_of
from wm.envs.reading import observation_codec
from wm.models import frozen
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.run.world import World

WHEEL = "toy_envs:Wheel-v0"
NAMED = {"env.read.observation/1": "angle"}
ROBOT = spaces.Dict(
    {
        "arms": spaces.Tuple([spaces.Box(-9, 9, (2,)), spaces.Box(-9, 9, (2, 2))]),
        "compass": spaces.Box(0, 360, (1,)),
        "eye": spaces.Box(0, 255, (8, 8, 3), np.uint8),
        "gear": spaces.Discrete(3),
        "heading": spaces.Box(-9, 9, ()),
    },
    seed=0,
)


def codec_of(read):
    return observation_codec(ROBOT, [ROBOT.sample()], EnvConfig(read=read))


@pytest.mark.parametrize(
    ("read", "angles"),
    [
        ({}, ()),
        ({"heading": "angle"}, (10,)),
        ({"arms/1": "angle", "arms/1/2": "angle"}, (2, 3, 4, 5)),
        ({"arms/1/3": "angle", "arms/0/0": "angle", "arms/0": "vector"}, (0, 5)),
        ({"heading/0": "angle", "arms/0": "ignore", "gear": "vector"}, (6,)),
    ],
)
def test_names_become_places_in_the_vector(read, angles):
    codec = codec_of(read)
    assert codec.angles == angles
    assert ("angles" in facts_of(codec)) == bool(angles)


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        ({"arms/0[1]": "angle"}, "no entry .* like arms/0/0"),
        ({"arms/0/-1": "angle"}, "no entry 'arms/0/-1'"),
        ({"arms/0/1": "ignore"}, "no entry 'arms/0/1'"),
        ({"arms/0/2": "angle"}, "has 2 number.*no arms/0/2"),
        ({"arms/0/1": "angle", "arms/0": "ignore"}, "cannot be an angle with arms/0: ignore"),
        ({"gear": "angle"}, "'gear' holds no real numbers"),
        ({"eye/0": "angle"}, "'eye' holds no real numbers"),
        ({"compass": "angle"}, "from 0 to 360, as degrees do"),
    ],
)
def test_what_cannot_be_an_angle_is_refused(read, cause):
    with pytest.raises(wm.BadInput, match=cause):
        codec_of(read)


@given(st.sampled_from(["", "arms/", "arms/1/", "heading/"]), st.text("0123/-[] ²", max_size=3))
def test_any_name_is_refused_or_means_numbers_of_its_entry(start, rest):
    try:
        angles = codec_of({start + rest: "angle"}).angles
    except wm.BadInput:
        return
    assert angles and set(angles) <= ({10} if start == "heading/" else set(range(6)))


def test_check_shows_them(tmp_path):
    config = config_file(tmp_path, {"env.id": WHEEL, "env.read": {"observation/2": "angle"}})
    out, _ = command("check", "-c", config, "--set", "env.read.observation/1=angle", cwd=tmp_path)
    assert "a vector of 3, with angles at 1, 2" in out


def test_a_wheel_has_no_angle_until_it_is_named_and_its_episodes_still_serve(tmp_path):
    settings = {"env.id": WHEEL, "vae.form": "auto", "collect.steps": 1500, "env.time_limit": 20}
    train(tmp_path / "plain", settings, stage="vae")
    reuse = {"data.sources": [str(tmp_path / "plain")]}
    train(tmp_path / "named", settings | NAMED | reuse, stage="vae")
    assert World(Run(tmp_path / "plain")).vae.shape.angles == ()
    assert World(Run(tmp_path / "named")).vae.shape.angles == (1,)


def test_a_run_with_an_angle_loses_nothing_and_dreams_and_exports(tmp_path):
    run = tmp_path / "run"
    learn(run, env=WHEEL, overrides=NAMED | {"logging.report": True})
    vae = frozen(read_snapshot(run).encoder)
    seen = torch.tensor([[3, 1, 0.1], [3, 1 + 4 * np.pi, 0.1]])
    z, _ = vae.encode({"vector": seen})
    torch.testing.assert_close(
        z[:, 3:], 2**0.5 * torch.tensor([[0.5403, 0.8415]] * 2), atol=1e-3, rtol=0
    )
    assert 0 < z[1, 1] - z[0, 1] < 0.1
    torch.testing.assert_close(vae.decode(z)["vector"], seen, atol=1e-4, rtol=0)
    dream = wm.DreamEnv(run, render_mode="rgb_array")
    turned = max(range(10), key=lambda seed: abs(np.sin(dream.reset(seed=seed)[0][1])))
    dream.reset(seed=turned)
    dreamt = dream.step([1])[0]
    pose, drawn = np.angle(np.exp(1j * dreamt[1])), (dream.render()[..., 0] == 255).sum(1)
    assert dreamt.shape == (3,) and abs(pose) > 0.2
    assert drawn[len(drawn) // 2] == pytest.approx(20 * abs(pose), abs=1.5)

    wm.export(run, tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    (action,) = session.run(["action"], {"observation": seen[1:].numpy(), "state": state})
    np.testing.assert_allclose(action[0], wm.load(run).act(seen[1].numpy()), atol=1e-4)
