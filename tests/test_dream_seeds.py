"""`DreamVectorEnv` with a seed for each environment."""

import numpy as np
import pytest

import wm


def dreamt(envs, seed, actions):
    seen = [envs.reset(seed=seed)[1]["z"]]
    return np.array(seen + [envs.step(actions)[4]["z"] for _ in range(3)])


def test_each_environment_dreams_as_a_single_one_of_its_seed(match_run):
    envs, alone = wm.DreamVectorEnv(match_run, 3), wm.DreamEnv(match_run)
    batch = dreamt(envs, [5, 9, 5], [0, 0, 0])
    for row, seed in enumerate([5, 9, 5]):
        np.testing.assert_allclose(batch[:, row], dreamt(alone, seed, 0), atol=1e-4)
    assert not np.allclose(batch[:, 0], batch[:, 1])
    np.testing.assert_allclose(dreamt(envs, [None, 9, 1], [1, 0, 1])[:, 1], batch[:, 1], atol=1e-4)
    np.testing.assert_array_equal(dreamt(envs, 4, [0, 0, 0]), dreamt(envs, 4, [0, 0, 0]))
    with pytest.raises(wm.BadInput, match="one number, or 3; got 2"):
        envs.reset(seed=[1, 2])
