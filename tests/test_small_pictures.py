"""Pictures that get no VAE."""

import numpy as np
from test_learn import learn

from wm.agent.controller import smooth_weights
from wm.run.snapshots import read_snapshot

COUNTER = "toy_envs:Counter-v0"


def likeness(weights, other):
    return np.corrcoef(weights, other)[0, 1]


def test_a_ball_looks_like_its_neighbour_and_is_not_drowned_by_a_wall():
    rng, frames = np.random.default_rng(0), np.zeros((500, 10, 12, 2))
    frames[np.arange(500), rng.integers(10, size=500), rng.integers(11, size=500), 0] = 255
    frames[:, :4, :, 1] = 255 * (rng.random((500, 4, 12)) < 0.8)
    centre, spread = frames.mean(0), np.maximum(frames.std(0), rng.uniform(20, 60, (10, 12, 2)))
    z = ((frames - centre) / spread).reshape(500, -1)
    weights = smooth_weights(centre, spread, z, 300, 3, rng)
    np.testing.assert_allclose((z @ weights).std(0), 1)
    ball = weights.reshape(10, 12, 2, -1)[:, :, 0] / spread[..., :1]
    assert likeness(ball[5, 10], ball[5, 11]) > 0.9  # It has never been in the last column.
    assert abs(likeness(ball[0, 0], ball[9, 11])) < 0.2
    assert (z[:, 1::2] @ weights[1::2]).std() < 0.2


def test_a_picture_that_never_changes_gets_finite_weights():
    blank, rng = np.zeros((1, 3, 1)), np.random.default_rng(0)
    assert np.isfinite(smooth_weights(blank, blank + 64, np.zeros((9, 3)), 4, 3, rng)).all()


def test_a_run_gets_smooth_features_for_its_picture_alone(tmp_path):
    learn(tmp_path, 1400, COUNTER, {"agent.features": 256})
    snapshot = read_snapshot(tmp_path)
    hidden = np.sign(snapshot.controller.layers(snapshot.parameters)[0])  # A few are far larger.
    *_, action, end = hidden[: snapshot.model.shape.latents]
    assert likeness(hidden[0], hidden[3]) > 0.7 and abs(likeness(action, end)) < 0.3
