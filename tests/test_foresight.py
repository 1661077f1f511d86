import numpy as np
import pytest
import torch
from support import LEARNS_MATCH, train

import wm
from wm.config.schema import ControllerConfig
from wm.models.actions import ActionShape
from wm.models.controller import Controllers, ControllerShape
from wm.paper import foresight
from wm.paper.foresight import constant_controllers, probed_steps, readouts, step_unit
from wm.run.snapshots import read_snapshot


@pytest.mark.parametrize(
    ("action", "held"),
    [
        (ActionShape(1, (3,)), [[0], [1], [2]]),
        (ActionShape(2, (2, 3)), [[0, 0], [1, 0], [0, 1], [0, 2]]),
        (ActionShape(2), [[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]]),
    ],
)
def test_each_holder_holds_its_action_whatever_it_sees(action, held):
    shape = ControllerShape(4, action, sample=True)
    controllers = Controllers(shape, torch.tensor(constant_controllers(shape)))
    actions, _ = controllers(torch.randn(len(held), 9, 4), torch.rand(9, action.size))
    assert actions.tolist() == [[row] * 9 for row in held]


def test_a_readout_finds_the_feature_that_predicts_a_gain_and_ignores_a_flat_gain():
    rng = np.random.default_rng(0)
    features = 3 + rng.normal(size=(5000, 6)) * [5, 5, 5, 5, 0.5, 0]
    gains = np.stack([7 * features[:, 4] + rng.normal(size=5000), np.zeros(5000)], 1)
    values = np.pad(features, ((0, 0), (0, 1)), constant_values=1) @ readouts(features, gains).T
    np.testing.assert_allclose(values[:, 0], (features[:, 4] - 3) * 2, atol=0.2)
    assert (values[:, 1] == 0).all()
    assert (values[:, -1] == 1).all()


def test_steps_grow_with_the_outputs_only_where_the_largest_wins():
    def unit(action, sample, size):
        shape = ControllerShape(1, action, sample=sample)
        return step_unit(shape, np.array([[1.0], [-1.0]]), np.array([size, -size, 0, 0]))

    choice = ActionShape(1, (2,))
    assert [unit(choice, False, size) for size in (0, 2, 8)] == [1, 1, 4]
    assert unit(choice, True, 8) == unit(ActionShape(2), False, 8) == 1


@pytest.mark.parametrize(
    ("stops", "options"),
    [([5], {}), ([8, 11], {"controller.foresight_follow": 2, "controller.foresight_every": 4})],
)
def test_a_search_with_foresight_learns_and_extends_exactly(
    match_run, tmp_path, monkeypatch, stops, options
):
    monkeypatch.setattr("wm.paper.foresight._DREAMS_IN_A_BATCH", 300)

    def evolve(name, generations):
        settings = {"controller.foresight": [1, 2], "controller.max_generations": generations}
        return train(tmp_path / name, LEARNS_MATCH | settings | options, from_run=match_run)

    for stop in stops:
        evolve("extended", stop)
    extended, direct = evolve("extended", 20), evolve("direct", 20)
    assert extended["controller_sha256"] == direct["controller_sha256"]
    assert direct["real"]["mean"] >= 18  # Of 20. Rounding decides the last mistakes.


def test_the_probes_are_counted_as_they_are_dreamt(match_run, tmp_path, monkeypatch):
    dreamt, held_returns = [], foresight.held_returns

    def counting(dreamer, *arguments):
        returns = held_returns(dreamer, *arguments)
        dreamt.append(returns.size * dreamer.settings.time_limit)
        return returns

    monkeypatch.setattr(foresight, "held_returns", counting)
    monkeypatch.setattr("wm.paper.foresight._DREAMS_IN_A_BATCH", 20)
    options = {"foresight": [1, 3], "foresight_follow": 2, "foresight_every": 2}
    settings = {f"controller.{key}": v for key, v in (options | {"max_generations": 3}).items()}
    train(tmp_path, LEARNS_MATCH | settings, from_run=match_run)
    shape = read_snapshot(tmp_path).controller
    assert sum(dreamt) == probed_steps(ControllerConfig(**options), shape, 3) > 0


def test_a_resumed_search_keeps_its_directions(match_run, tmp_path, monkeypatch):
    monkeypatch.setattr("wm.paper.foresight._DREAMS_IN_A_BATCH", 20)
    settings = LEARNS_MATCH | {"controller.foresight": [1], "controller.max_generations": 1}
    train(tmp_path, settings, from_run=match_run)
    monkeypatch.delattr("wm.paper.foresight.Foresight._probe")
    assert (
        train(tmp_path, settings | {"controller.max_generations": 2}, from_run=match_run)[
            "generations"
        ]
        == 2
    )


def test_foresight_refuses_a_hidden_layer(tmp_path):
    with pytest.raises(wm.BadInput, match=r"controller\.foresight: needs a linear"):
        train(tmp_path, {"controller.foresight": [2], "controller.hidden_size": 3})


@pytest.mark.parametrize("key", ["controller.foresight_follow", "controller.foresight_every"])
def test_its_options_are_refused_without_foresight(tmp_path, key):
    with pytest.raises(wm.BadInput, match=f"{key}: needs controller.foresight"):
        train(tmp_path, {key: 2})
