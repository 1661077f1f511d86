import numpy as np
import pytest
import torch
from support import LEARNS_MATCH, train

import wm
from wm.models.actions import ActionShape
from wm.models.controller import Controllers, ControllerShape
from wm.stages.foresight import holders, readouts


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
    controllers = Controllers(shape, torch.tensor(holders(shape)))
    actions = controllers.act(torch.randn(len(held), 9, 4), torch.rand(9, action.size))
    assert actions.tolist() == [[row] * 9 for row in held]


def test_a_readout_finds_the_feature_that_predicts_a_gain_and_ignores_a_flat_gain():
    rng = np.random.default_rng(0)
    features = 3 + rng.normal(size=(5000, 6)) * [5, 5, 5, 5, 0.5, 0]
    gains = np.stack([7 * features[:, 4] + rng.normal(size=5000), np.zeros(5000)], 1)
    values = np.pad(features, ((0, 0), (0, 1)), constant_values=1) @ readouts(features, gains).T
    np.testing.assert_allclose(values[:, 0], (features[:, 4] - 3) * 2, atol=0.2)
    assert (values[:, 1] == 0).all()
    assert (values[:, -1] == 1).all()


def test_a_search_with_foresight_learns_and_extends_exactly(match_run, tmp_path, monkeypatch):
    monkeypatch.setattr("wm.stages.foresight._DREAMS_IN_A_BATCH", 300)

    def evolve(name, generations):
        settings = {"controller.foresight": [1, 2], "controller.max_generations": generations}
        return train(tmp_path / name, LEARNS_MATCH | settings, from_run=match_run)

    evolve("extended", 5)
    extended, direct = evolve("extended", 20), evolve("direct", 20)
    assert extended["controller_sha256"] == direct["controller_sha256"]
    assert direct["real"]["mean"] == 20


def test_foresight_refuses_a_hidden_layer(tmp_path):
    with pytest.raises(wm.BadInput, match=r"controller\.foresight: needs a linear"):
        train(tmp_path, {"controller.foresight": [2], "controller.hidden_size": 3})
