"""A controller that gives NaN must never look like a working one."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from support import results, train

import wm
from wm.run.snapshots import read_snapshot, write_snapshot

ENVIRONMENTS = {
    "box": {"env.id": "Pendulum-v1"},
    "discrete": {"env.id": "CartPole-v1"},
    "listed": {"env.id": "Pendulum-v1", "env.actions": [-1, 1]},
    "pointer": {"env.id": "toy_envs:Target-v0", "rnn.pointer_grid": [4, 4]},
}


@pytest.mark.parametrize("settings", ENVIRONMENTS.values(), ids=ENVIRONMENTS)
def test_a_loaded_agent_refuses_to_act_on_nan(tmp_path, settings):
    train(tmp_path / "run", settings)
    snapshot, env = read_snapshot(tmp_path / "run"), gymnasium.make(settings["env.id"])
    observation, _ = env.reset(seed=0)
    assert env.action_space.contains(wm.load(tmp_path / "run").act(observation))
    broken = np.append(snapshot.parameters[:-1], np.float32("nan"))
    write_snapshot(tmp_path / "agent", replace(snapshot, parameters=broken))
    with pytest.raises(wm.RunFailed, match="an action is NaN"):
        wm.load(tmp_path / "agent").act(observation)
    dream = wm.DreamEnv(tmp_path / "run")
    dream.reset()
    with pytest.raises(wm.RunFailed, match="an action is NaN"):
        dream.step(np.full(env.action_space.shape, np.nan))


def test_an_evolution_that_diverged_fails_its_test_and_loses_to_a_loaded_controller(run, pixel_run):
    diverging = {"controller.optimiser": "toy_optimisers:Diverging"}
    with pytest.raises(wm.RunFailed, match="an action is NaN"):
        train(run, diverging)
    kept = train(run, diverging, load=pixel_run)
    assert kept["controller_sha256"] == results(pixel_run)["controller_sha256"]
