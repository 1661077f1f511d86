"""Pictures that get no VAE, and observations that recur."""

import numpy as np
import pytest
from support import train
from test_learn import learn

from wm.agent.controller import smooth_weights
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.run.world import World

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


def test_a_run_gets_smooth_features_for_its_picture_alone_and_levels_repeats(tmp_path):
    own = {"agent.model": "feed_forward", "agent.features": 256}
    learned = learn(tmp_path / "levelled", 1400, COUNTER, own)
    plain = learn(tmp_path / "plain", 1400, COUNTER, own | {"agent.repeated_share": 1})
    snapshot = read_snapshot(tmp_path / "levelled")
    hidden, _ = snapshot.controller.layers(snapshot.parameters)
    assert likeness(hidden[0], hidden[3]) > 0.9 and abs(likeness(hidden[-3], hidden[-2])) < 0.3
    assert learned["controller_sha256"] != plain["controller_sha256"]


def counted(folder, overrides):
    settings = {"env.id": COUNTER, "vae.form": "auto", "collect.policy": "uniform"}
    train(folder, settings | overrides, stage="vae")
    return World(Run(folder)).latents(Run(folder).config().collect, "cpu", False)


def test_each_distinct_observation_is_drawn_equally_often(tmp_path):
    """Its picture shows the step's number, and few episodes get far."""
    latents = counted(tmp_path, {"env.observation_key": "image"})
    rng = np.random.default_rng(0)
    usual = np.bincount(latents.positions(rng, 50_000)[1])
    assert usual[0] > 3 * usual[-1]
    latents.level_repeats()
    episodes, steps = latents.positions(rng, 50_000)
    assert (steps < latents.lengths[episodes]).all()
    assert np.bincount(steps) / len(steps) == pytest.approx(1 / latents.lengths.max(), rel=0.1)

    latents.priorities = np.arange(len(latents.lengths)) % 2
    latents.level_repeats()
    assert (latents.positions(rng, 1000)[0] % 2).all()


def test_observations_that_seldom_recur_are_drawn_as_before(tmp_path):
    latents = counted(tmp_path, {"env.id": "toy_envs:Slider-v0"})
    before = latents.positions(np.random.default_rng(0), 500)
    latents.level_repeats()
    np.testing.assert_array_equal(latents.positions(np.random.default_rng(0), 500), before)
